"""The template engine against jinja2, set up as transformers does it."""

import random

import pytest
from tokenizer_tools import ask
from transformers.utils.chat_template_utils import _compile_jinja_template

CALL = {"name": "weather", "arguments": {"city": 'Zü"rich\n', "days": 2, "at": [1.5, None, True]}}
MESSAGES = [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": "Où est la gare ? 😀"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nLà-bas."},
    {"role": "user", "content": "And the weather?"},
    {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": "it's 3°C"},
]
VARIABLES = {"messages": MESSAGES, "bos_token": "<s>", "tools": None, "call": CALL, "s": " a,é b "}

# Written here, in the idioms of the templates that Llama, Mistral and Qwen come with.
TEMPLATES = [
    """{% if messages[0]['role'] == 'system' %}{% set rest = messages[1:3] %}
    {% set system = messages[0]['content'] %}{% else %}{% set system = false %}{% endif %}
    {% for m in rest %}{% if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}
    {{ raise_exception('Roles must take turns') }}{% endif %}
    {% if loop.first and system != false %}{{ bos_token + '<SYS>\\n' + system.strip() }}{% endif %}
    {{ '[INST] ' + m['content'] | trim + ' [/INST]' }}{% endfor %}
""",
    """{%- set ns = namespace(searching=true, last_question=messages|length - 1) %}
{%- for m in messages[::-1] %}
    {%- if ns.searching and m.role == "user" and m.content is string
        and not(m.content.startswith('<tool>') and m.content.endswith('</tool>')) %}
        {%- set ns.searching = false %}
        {%- set ns.last_question = (messages|length - 1) - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- for m in messages %}
    {%- set content = m.content if m.content is string else '' %}
    {%- if '</think>' in content and loop.index0 < ns.last_question %}
        {%- set content = content.split('</think>')[-1].lstrip('\\n') %}
    {%- endif %}
    {{- '<|im_start|>' ~ m.role ~ '\\n' + content }}
    {%- for call in m.tool_calls %}
        {%- if call.function is defined %}{%- set call = call.function %}{%- endif %}
        {{- '{"name": "' + call.name + '", "arguments": ' }}{{- call.arguments | tojson }}{{- '}' }}
    {%- endfor %}
    {%- if loop.last or messages[loop.index0 + 1].role != "tool" %}{{- '<|im_end|>' }}{%- endif %}
{%- endfor %}
{%- if thinking is defined and thinking is false %}never{% endif %}""",
    """{#- A comment -#}
{%- if not today is defined %}
    {%- if strftime_now is defined %}{%- set today = strftime_now("%%") %}{%- endif %}
{%- endif %}
{%- if tools is not none and not tools is undefined %}never{% endif %}
{{- today }} {{ call | tojson(indent=4) }}
{%- set asked = messages | selectattr("role", "equalto", "user") | list %}
{%- for m in messages if m.content is not none %}
    {% if m == asked[-1] %}last {% endif %}{{ loop.index }}/{{ loop.length }}
    {% if m.content is mapping or m.content is iterable %}{{ m.content | tojson }}{% endif %}
    {{ loop.previtem.role if not loop.first }} {{ loop.nextitem is defined }} {{ loop.revindex }}
{% endfor %}""",
    """{% macro show(value, depth=0, mark=bos_token) -%}
  {% if value is mapping %}{% for key, item in value.items() %}{{ mark * depth }}{{ key }}:
{{ show(item, depth + 1) }}{% endfor %}{% else %}{{ value }};{% endif %}
{%- endmacro %}
{{ show(call) }}{{ show(call, mark='-', depth=2) | upper }}
{% set block %}  kept {{ 1 + 1 }}
{% endset %}{{ block | length }}{% generation %}{{ block }}{% endgeneration %}""",
    """{% set x = 1 %}{% for i in range(9) %}{% if i is odd %}{% continue %}{% endif %}
{{ x }}{% set x = x + i %}{% if i > 5 %}{% break %}{% endif %}{{ x }}{% else %}never{% endfor %}
{{ x }}{% for i in [] %}never{% else %}empty{% endfor %}{% set a, b = [1, 2] %}{{ b }}
{% if x == 2 %}two{% elif x == 1 %}one{% else %}other{% endif %}\r\n""",
]

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, -7 // 2, -7 % 3, 7 % -3, 7.5 // 2, 2 * 1.0, 1e20, 1e-5, - -1, true + 1, 1 ~ 2 * 3
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'b', [1] == [1], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
none == false, missing == none, '' or 'x', 0 and 1, not [], 'a' if none else 'b' if 1 else 'c'
'é' in s, 'name' in call, 3 not in [1], 'a' in missing, 'a' in ('a', 'b'), 'x' 'y', "\u00e9\x41\d\""
s[3], s[-2:], s[1:-1:2], s[::-1], s[9:], s[-99:99], [1, 2, 3][2:0:-1]
[1][5] is defined, [[1, 2]].0.1
call, "it's", 'both \' and "', '\t\x01\u200b😀', {1: {2: none}}, '-' * 3, 2 * [0], [1] + [2]
s.strip(), s.rstrip(' b'), s.lstrip(), s.split(), s.split(None, 1), s.split(','), s.split(' ', 1)
s.replace(' ', '_'), s.replace(' ', '', 1), s.upper(), 'ÉA'.lower(), 'straße'.upper(), s.title()
s.startswith((' a', 'z')), s.endswith('b'), s.find('b'), s.find('z'), s.count(' '), '-'.join('abc')
call.get('name'), call.get('z'), call.get('z', 1), call.keys() | list, call.values() | list | length
s | trim, s | length, s | title, "it's a-b" | title, 'hELLO' | capitalize, s | replace('a', 'b')
missing | default('d'), '' | default('d'), '' | d('d', true), missing | length, missing | list
[1, 2] | join(', '), messages | join('/', attribute='role'), [] | first is defined, s | last
messages | map(attribute='role') | unique | list, ['a'] | map('upper') | list, '' ~ 1 | safe
messages | rejectattr('content') | list | length, [0, 1, 2] | select | list, 'ab' | reverse
[1, 2, 3] | reject('in', [2]) | list, messages | selectattr('tool_calls', 'defined') | list
messages | map(attribute='tool_calls', default=0) | first
[call] | map(attribute='arguments.days') | list
['b', 'C', 'a'] | sort, [2, 1, 3] | sort(reverse=true), call | dictsort | map('first') | list
call | items | map('first') | list, '3' | int, '3.7' | int, 'x' | int(5), 2.9 | int, '2' | float
'a\n\nb' | indent, 'a\nb' | indent(2, true), range(5, 0, -2) | list, dict(b=1, a=2)
call | tojson(ensure_ascii=true), '😀\x7f\b' | tojson(true), {'a': [], 'b': {}} | tojson(indent=1)
call | tojson(separators=(',', ':'), sort_keys=true), 6 is divisibleby 3, 6 is divisibleby(4)
1 is number, true is integer, 1.0 is float, true is boolean, s is sequence, none is iterable
2 is even, 1 is eq 1, 1 is in [1], 2 is gt 1 and true, none.x is undefined, 1 is true
""".strip().splitlines()


def reference(template):
    try:
        return _compile_jinja_template(template).render(VARIABLES)
    except Exception as error:
        return error


def render(templates):
    return ask(".", [{"template": template, "with": VARIABLES} for template in templates])


def assert_as_jinja(templates, least_rendered):
    expected = [reference(template) for template in templates]
    for template, got, wanted in zip(templates, render(templates), expected, strict=True):
        if isinstance(wanted, str):
            assert got == wanted, template
        else:
            assert isinstance(got, dict), f"{template} gave {got!r}, not {wanted!r}"
    assert sum(isinstance(wanted, str) for wanted in expected) >= least_rendered


def test_templates_render_as_in_jinja():
    assert_as_jinja(TEMPLATES, len(TEMPLATES))


def test_expressions_evaluate_as_in_jinja():
    assert_as_jinja([f"{{{{ [{line}] }}}}" for line in EXPRESSIONS], len(EXPRESSIONS))


def test_a_long_conversation_is_within_the_limits():
    turns = [{"role": "user", "content": "é" * 500_000}, *MESSAGES[2:4] * 2000]
    template = (
        TEMPLATES[1] + "{% for m in messages %}{{ m.content[:6] ~ m.content[-6:] }}{% endfor %}"
    )
    expected = _compile_jinja_template(template).render(messages=turns)
    assert ask(".", [{"template": template, "with": {"messages": turns}}]) == [expected]


def test_white_space_around_tags_is_kept_as_in_jinja():
    rng = random.Random(0)

    def part():
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = ["{%% set x = 1 %%}", "{#% note %#}", "{{% 1 %}}"]
        tag = rng.choice(tags)
        marked = tag[:2] + left + tag[3:-3] + right + tag[-2:]
        return rng.choice([marked, marked, "\n", "\n", " ", "\t", "a", "\r\n", "\xa0", "}}"])

    assert_as_jinja(["".join(part() for _ in range(8)) for _ in range(600)], 400)


def test_random_expressions_evaluate_or_fail_as_in_jinja():
    rng = random.Random(0)
    atoms = ["0", "2", "-3", "1.5", "true", "none", "missing", "s", "'a'", "[2, 'a']", "call.name"]
    operators = ["+", "-", "*", "//", "~", "==", "!=", "<", "and", "or", "in", "if"]
    forms = ["({})", "(not {})", "{} | length", "{} | string", "({} is string)", "({})[0]"]

    def expression(depth):
        if depth == 0:
            return rng.choice(atoms)
        if rng.random() < 0.3:
            return rng.choice(forms).format(expression(depth - 1))
        return f"{expression(depth - 1)} {rng.choice(operators)} {expression(depth - 1)}"

    assert_as_jinja([f"{{{{ {expression(rng.randint(1, 2))} }}}}" for _ in range(1500)], 500)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ raise_exception('Roles must take turns') }}", "Roles must take turns"),
        ("a\n{% include 'other' %}", "line 2: the tag `include` is not supported"),
        ("{{ s | wordwrap }}", "the filter `wordwrap` is not supported"),
        ("{{ s.__class__.mro() }}", "has no method `mro`"),
        ("{% if s %}", "it ends where `endif` should come"),
        ("{{ " + "(" * 100 + "1" + ")" * 100 + " }}", "nests deeper than 64"),
        ("{% if s %}" * 100, "nests deeper than 64"),
        ("{{ " + "1 + " * 5000 + "1 }}", "over 2000 words"),
        ("a" * (2**20 + 1), "over 1.00 MiB"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests deeper than 600"),
        ("{{ 'a' * 10000000000 }}", "more work"),
        ("{% for a in range(99999) %}" * 2 + "{% endfor %}" * 2, "more work"),
        ("{% set x = [s] %}" + "{% set x = [x, x] %}" * 60 + "{{ x }}", "more work"),
        ("{% set x = 1 %}" + "{% set x = [x] %}" * 100, "nests deeper than 80"),
        ("{{ 9223372036854775807 + 1 }}", "past 64 bits"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_unknown_or_excessive_is_refused_by_name(template, reason):
    assert reason in render([template])[0]["error"]
