"""Less common Jinja in chat templates, against jinja2."""

import pytest
from test_chat_templates import assert_as_jinja, render

EXPRESSIONS = r"""
none | selectattr('role') | list, tools | rejectattr('a', 'eq', 1) | list, 0 | select | list
none | map(attribute='a') | list, false | reject | list, missing | map('upper') | join
[namespace(a=1)][0].a, {'k': namespace(a=[2])}.k.a, namespace(inner=namespace(a=3)).inner.a
namespace({'a': 1}, b=2).a, dict(call, name=1).name, dict([('a', 1)]), call.copy() == call
dict({'a': 1}, **{'a': 2, s: 3}), range(*[1, 3]) | list, 'aa'.replace('a', *['b', 1])
2 ** 10, 2 ** -1, -2 ** 2, 2 * 3 ** 2, 1.5 ** 2, -3 | abs, 2.5 | abs, 2.675 | round(2), 2.5 | round
[3, 1, 2] | min, ['a', 'B'] | max, [] | max is defined, [1, 2.5] | sum, [[1]] | sum(start=[0])
messages | max(attribute='role'), [{'n': 1}, {'n': 2}] | sum(attribute='n'), '' ~ '<a"&' | e
{'b': 1, 'A': 2, 'C': 0} | dictsort(true) | map('first') | list
{'b': 1, 'a': 2} | dictsort(by='value', reverse=true) | map('first') | list
s.rsplit(' ', 1), s.rsplit(), 'aaa'.rsplit('aa'), s.rsplit(None, 1), s.rfind(' '), s.rfind('z')
'a\r\nb\n\nc\u2028'.splitlines(), 'a\r\nb'.splitlines(true), ''.splitlines(), 'aaa'.count('aa')
s.partition(',') | list, s.rpartition(' ') | list, s.partition('z') | list, s.rpartition('z') | list
s.removeprefix(' a'), s.removesuffix('b '), s.removeprefix('z'), 'aa'.replace('a', 'b', 0)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), ' \n'.isspace(), 'a1'.islower(), '1'.isupper()
'{} {{{}}}'.format(1, 'a'), '{1}{0}{x}'.format('a', 'b', x=none)
[1, 2, 1].count(1), [1, 2].index(2)
none is sameas none, 1 is sameas true, false is sameas false, 'a' is lower, s is callable
s[0], s[-1], s[7] is defined, s[-8] is defined, s[5:1:-2], s | first, '' | last is defined
""".strip().splitlines()

TEMPLATES = [
    """{% set ns = namespace(calls=[]) %}{% for m in messages %}
    {% set ns.calls = ns.calls + [namespace(role=m.role, seen=false)] %}{% endfor %}
    {% set last = ns.calls[-1] %}{% set last.seen = true %}
    {{ ns.calls | selectattr('seen') | map(attribute='role') | join }}""",
    "{% set ns = namespace(n=1) %}{% set ns.self = [ns] %}{{ ns.self[0].self[0].n }}",
    "{% set ns = namespace() %}{% for m in 'ab' %}{% set ns.at = [loop][0].index %}{% endfor %}"
    "{{ ns.at }}",
    "{% set a, b = 1, 'x' %}{{ b * a }}{% set text | trim | upper %} a {% endset %}{{ text }}",
    "a {% raw %}\n{{ s }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
]


def test_expressions_evaluate_as_in_jinja():
    assert_as_jinja([f"{{{{ [{line}] }}}}" for line in EXPRESSIONS], len(EXPRESSIONS))


def test_templates_render_as_in_jinja():
    assert_as_jinja(TEMPLATES, len(TEMPLATES))


def test_a_long_chain_of_namespaces_is_freed():
    link = "{% set new = namespace() %}{% set new.next = ns.head %}{% set ns.head = new %}"
    template = "{% set ns = namespace(head=0) %}{% for _ in range(15000) %}" + link + "{% endfor %}"
    assert render([template + "done"]) == ["done"]


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ 'a' * 100000000 }}", "more working memory"),
        ("{% for _ in range(9999) %}{{ 'a' * 9999 }}{% endfor %}", "more working memory"),
        ("{{ '{:>3}'.format(1) }}", "format field `{:>3}`"),
        ("{% raw %}", "`raw` block is not closed"),
        ("{{ 3 ** 99 }}", "past 64 bits"),
    ],
)
def test_what_is_excessive_or_unknown_is_refused_by_name(template, reason):
    assert reason in render([template])[0]["error"]
