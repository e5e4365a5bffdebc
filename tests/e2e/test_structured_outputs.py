"""Constrained answers are valid, as judged by the jsonschema package and Python's re."""

import enum
import json
import re
import shutil
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from harness import batch, spillway, write_json
from oracle import EXHAUSTIVE, spread_map
from serving import serve

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT_TEXT = {"type": "string", "maxLength": 6}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def formatted(*names):
    return record(**{name: {"type": "string", "format": name} for name in names})


def number(**bounds):
    return {"type": "number", **bounds}


def integer(**bounds):
    return {"type": "integer", **bounds}


SCHEMAS = {
    "nested": record(
        name=SHORT_TEXT,
        home=record(city={"enum": ["Zürich", "東京", 'a "b"\n']}, zip={"pattern": r"^\d{5}$"}),
        tags={"type": "array", "items": SHORT_TEXT, "minItems": 1, "maxItems": 3},
    ),
    "recursive": {
        "$defs": {"a/b": record(é={"anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]})},
        "$ref": "#/$defs/a~1b",
    },
    "integers": record(
        a=integer(minimum=-17, maximum=1203),
        b=integer(exclusiveMinimum=2.5, exclusiveMaximum=5),
        c=integer(maximum=-98),
        d=integer(minimum=3, maximum=90, multipleOf=7),
        e=integer(),
    ),
    "fractions": record(
        a=number(exclusiveMinimum=0, exclusiveMaximum=1),
        b=number(minimum=-2.75, maximum=-2.7499),
        c=number(minimum=0.1234567, maximum=19.99),
        d=number(minimum=0, maximum=2, multipleOf=0.25),
        e=number(exclusiveMinimum=99.5),
        f=number(),
    ),
    "strings": record(
        a={"type": "string", "minLength": 3, "maxLength": 12},
        d={"type": "string", "pattern": r"^(a|bc){2,3}[^a-z]{1,2}(x|y)+$"},
        b={"type": "string", "pattern": r'^[é-ü"\\\n]{2,4}(x|\t)?.$'},
        c={"type": "string", "pattern": r"^id-[a-f]+$", "minLength": 5, "maxLength": 7},
    ),
    "times": formatted("date", "time", "date-time"),
    "addresses": formatted("ipv4", "ipv6", "uuid"),
    "names": formatted("email", "hostname", "duration"),
    "keywords beside a reference": {
        "$defs": {"base": {"properties": {"a": integer(minimum=0)}, "required": ["a"]}},
        "allOf": [{"$ref": "#/$defs/base"}, {"properties": {"a": {"maximum": 3}}}],
        "properties": {"b": {"enum": [1, "x", 50, None], "type": "integer", "maximum": 9}},
        "required": ["b", "unlisted"],
        "additionalProperties": {"type": ["boolean", "integer"]},
    },
    "optional": {
        "type": "object",
        "properties": {key: {"type": "boolean"} for key in "abcde"} | {"never": False},
        "required": ["d"],
        "minProperties": 2,
        "maxProperties": 3,
    },
    "union": {
        "oneOf": [
            record(kind={"const": "cat"}, lives=integer(minimum=1, maximum=9)),
            record(kind={"const": "dog"}),
            {"type": "array", "prefixItems": [{"type": "null"}, SHORT_TEXT], "items": False},
        ]
    },
    "map": {
        "type": "object",
        "propertyNames": {"pattern": "^[a-c]{1,2}$"},
        "additionalProperties": {"const": {"x": [1, None]}},
        "minProperties": 1,
        "maxProperties": 2,
    },
    "link": formatted("uri"),
    "free text": record(text={"type": "string"}, more={"type": "string", "minLength": 2}),
    "any object": {"type": "object"},
}

FORM = record(
    customer_satisfaction_level={"enum": ["high", "low"]},
    would_recommend_to_a_friend={"type": "boolean"},
    number_of_stars=integer(minimum=1, maximum=5),
)
REGEX = r"(yes|no), \d{2}[à-ÿ]?( [^\W\d]){1,3}"

REFUSED = [
    ({"not": {"type": "null"}}, "`not`"),
    (record(a={"type": "string", "maxLenght": 3}), "did you mean 'maxLength'"),
    ({"type": "array", "uniqueItems": True}, "`uniqueItems`"),
    ({"type": "text"}, "`type`"),
    ({"minimum": "1"}, "`minimum`"),
    ({"format": "colour"}, "`format`"),
    ({"pattern": r"(?=a)\w"}, "`pattern`.*lookahead"),
    ({"pattern": "^a+b+$", "maxLength": 5}, "`maxLength`"),
    (number(multipleOf=0.1), "`multipleOf`"),
    ({"oneOf": [integer(), number()]}, "`oneOf`"),
    ({"$ref": "other.json"}, "`.ref`"),
    ({"$ref": "#/$defs/missing"}, "`.ref`"),
    ({"anyOf": [{"$ref": "#"}]}, "`.ref`"),
    (record(next={"$ref": "#"}), "no value fits.*`.ref`"),
    (record(a=integer(minimum=3, maximum=2)), "no value fits.*`minimum`"),
    ({"type": "string", "enum": [1]}, "no value fits.*`enum`"),
    ({"required": ["a"], "additionalProperties": False}, "no value fits.*`required`"),
    ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, "`anyOf`"),
    ({"description": "x" * 300_000}, "at most 256"),
]
REFUSED_FIELDS = [
    ({"guided_regex": r"a\b"}, r"`\\b`"),
    ({"guided_regex": "a{0,999}" * 999}, "too large"),
    ({"guided_regex": "a", "guided_choice": ["a"]}, "not both"),
    ({"guided_regex": "a", "stop": "b"}, "`stop`"),
    ({"structured_outputs": {"choice": []}}, "`structured_outputs.choice`"),
    ({"structured_outputs": {"regex": "a", "whitespace_pattern": " "}}, "whitespace_pattern"),
    ({"structured_outputs": {"grammar": "root ::= missing"}}, "missing"),
    ({"structured_outputs": {"grammar": 'root ::= Regex("a")'}}, "`Regex`"),
    ({"structured_outputs": {"grammar": 'root ::= root "a"'}}, "cannot be met"),
    ({"response_format": {"type": "json_schema"}}, "`response_format.json_schema`"),
]


def validate(text, schema):
    validator = jsonschema.Draft202012Validator
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(json.loads(text))


def sample_every_schema(model, folder, prompt, samples, **fields):
    """Checks the answers, and returns how many of each schema's ended."""
    fields = {"temperature": 1, "max_tokens": 200, **prompt, **fields}
    rows = [
        {"structured_outputs": {"json": schema}, "seed": seed, **fields}
        for schema in SCHEMAS.values()
        for seed in range(samples)
    ]
    ended = dict.fromkeys(SCHEMAS, 0)
    for index, output in enumerate(batch(model, rows, folder)):
        name = list(SCHEMAS)[index // samples]
        if output["finish_reason"] != "length":
            validate(output["text"], SCHEMAS[name])
            ended[name] += 1
    return ended


@pytest.mark.parametrize("name", ["qwen2", "llama"])
def test_a_random_model_writes_only_valid_json(name, tiny_model, tmp_path):
    ended = sample_every_schema(tiny_model(name), tmp_path, {"prompt": "A"}, 30, temperature=5)
    assert all(ended[name] for name in list(SCHEMAS)[:-3]), ended


def test_a_real_model_writes_only_valid_json(tmp_path):
    chat = {"messages": [{"role": "user", "content": "Describe a pet in short JSON."}]}
    samples = 72 if EXHAUSTIVE else 1
    ended = sample_every_schema(SMOL, tmp_path, chat, samples, max_tokens=120)
    assert sum(ended.values()) > len(SCHEMAS) * samples / 2, ended


@pytest.mark.parametrize("name", ["gpt2", "llama", "bart", "t5"])
def test_choices_expressions_and_grammars_hold_in_every_search(name, tiny_model, tmp_path):
    constraints = [
        ({"choice": ["no", "no way", " a , b "]}, "no|no way| a , b "),
        ({"regex": "(the|a)( [a-e]{1,3}){2}"}, "(the|a)( [a-e]{1,3}){2}"),
        ({"grammar": 'root ::= "a" root "e" | "o"'}, "a*oe*"),
    ]
    searches = [{}, {"num_beams": 3, "n": 2}, {"temperature": 3, "n": 8, "seed": 1, "top_k": 5}]
    cases = [(*constraint, search) for constraint in constraints for search in searches]
    rows = [{"prompt": "One. Two.", "structured_outputs": c, **search} for c, _, search in cases]
    outputs = batch(tiny_model(name), rows, tmp_path, "--max-tokens", 40)
    for (constraint, expected, _), output in zip(cases, outputs, strict=True):
        for answer in output if isinstance(output, list) else [output]:
            if "grammar" not in constraint or answer["finish_reason"] == "stop":
                assert re.fullmatch(expected, answer["text"]), (constraint, answer)


def test_greedy_choices_equal_transformers_under_the_same_masks(tiny_model, tmp_path):
    import torch
    import transformers
    from tiny_models import load_reference

    folder = tiny_model("gpt2")
    model, tokenizer = load_reference(folder), transformers.AutoTokenizer.from_pretrained(folder)
    choices = ["the first one", "the other", "another one", "an"]
    texts = {id: tokenizer.decode([id]) for id in range(len(tokenizer))}
    prompts = [[5, 6, 7], [40, 41], [90], [100, 3, 77, 12]]
    rows = [{"prompt": prompt, "guided_choice": choices} for prompt in prompts]
    outputs = batch(folder, rows, tmp_path, "--dtype", "float32", "--return-token-ids")
    for prompt, output in zip(prompts, outputs, strict=True):

        def allowed(_, ids, start=len(prompt)):  # noqa: B008
            text = tokenizer.decode(ids[start:])
            fits = [i for i, t in texts.items() if any(c.startswith(text + t) for c in choices)]
            return fits + [tokenizer.eos_token_id] * (text in choices)

        expected = model.generate(
            torch.tensor([prompt]),
            prefix_allowed_tokens_fn=allowed,
            max_new_tokens=20,
            eos_token_id=tokenizer.eos_token_id,
        )
        assert output["token_ids"] == expected[0, len(prompt) :].tolist()


def test_answers_do_not_depend_on_ranks_batches_or_speculation(tiny_model, tmp_path):
    model = tiny_model("qwen2")
    constraints = [{"json": FORM}, {"json": SCHEMAS["nested"]}, {"regex": REGEX}]
    searches = [{}, {"temperature": 1, "seed": 2, "logprobs": 1}]
    rows = [{"prompt": "Hi", "structured_outputs": c, **s} for c in constraints for s in searches]
    args = ("--max-tokens", 150, "--return-token-ids", "--dtype", "float32")
    expected = batch(model, rows, tmp_path, *args, "--speculate", "off")
    assert re.fullmatch(REGEX, expected[-1]["text"])
    assert batch(model, rows, tmp_path, *args, "--draft", model) == expected
    assert batch(model, rows[:1], tmp_path, *args) == expected[:1]
    spread = ("--device-map", write_json(tmp_path / "map.json", spread_map(model, 2, "cpu")))
    *outputs, _ = batch(model, [*rows, {"prompt": "A"}], tmp_path, *args, *spread, ranks=2)
    assert outputs == expected


def test_forced_text_takes_fewer_steps_than_tokens(tiny_model, tmp_path):
    text, trace = "".join(map(chr, range(0x4E00, 0x4E10))), tmp_path / "trace.json"
    rows = [{"prompt": "A", "guided_choice": [text], "return_token_ids": True}]
    [output] = batch(tiny_model("gpt2"), rows, tmp_path, "--trace", trace)
    events = json.loads(trace.read_text())
    steps = {event["args"]["step"] for event in events if "step" in event.get("args", {})}
    assert output["text"] == text
    assert len(steps) < len(output["token_ids"]) - 8  # the first drafts precede any timing


def test_a_constraint_that_forces_endless_text_stops_at_max_tokens(tiny_model):
    done = spillway("run", tiny_model("gpt2"), "--regex", "q{999999999}", "--max-tokens", 9, "A")
    assert re.fullmatch("q{9,}\n", done.stdout)


def test_what_cannot_be_enforced_fails_its_row_by_name(tiny_model, tmp_path):
    cases = [({"guided_json": schema}, reason) for schema, reason in REFUSED] + REFUSED_FIELDS
    rows = [{"prompt": "A", **fields} for fields, _ in cases]
    rows.append({"prompt": "A", "guided_choice": ["fine"]})
    *errors, last = batch(tiny_model("gpt2"), rows, tmp_path, status=3)
    for (_, reason), error in zip(cases, errors, strict=True):
        assert re.search(reason, error["message"]), (reason, error)
    assert last["text"] == "fine"


def test_flags_constrain_a_run_and_a_row_overrides_them(tiny_model, tmp_path):
    model = tiny_model("gpt2")
    assert spillway("run", model, "--choice", "x", "--choice", "y", "A").stdout in ("x\n", "y\n")
    assert re.fullmatch(r"\d{3}\n", spillway("run", model, "--regex", r"\d{3}", "A").stdout)
    rows = [{"prompt": "A", "choice": "data"}, {"prompt": "A", "guided_regex": "z"}]
    schema = write_json(tmp_path / "schema.json", FORM)
    first, second = batch(model, rows, tmp_path, "--json-schema", schema)
    validate(first["text"], FORM)
    assert second["text"] == "z"


def test_the_constraint_begins_after_the_reasoning(tiny_model, tmp_path):
    import transformers

    model = tmp_path / "model"
    shutil.copytree(tiny_model("qwen2"), model, copy_function=shutil.copyfile)
    # Two special tokens become the marks.
    for file in model.glob("*.json"):
        text = file.read_text().replace("<|im_start|>", "<think>")
        file.write_text(text.replace("<|im_end|>", "</think>"))
    template = "{{ messages[0].content }}{{ opening }}"
    (model / "chat_template.jinja").write_text(template)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    opens, closes = tokenizer.convert_tokens_to_ids(["<think>", "</think>"])

    def row(opening, bias):
        fields = {"chat_template_kwargs": {"opening": opening}, "logit_bias": bias}
        return {"messages": [{"role": "user", "content": "Hi"}], **fields}

    rows = [
        row("<think>\n", {closes: 100}),
        row("", {opens: 90, closes: 100}),
        row("<think>\n</think>\n", {opens: 100, closes: 100}),
        row("<think>\n", {closes: -100, tokenizer.eos_token_id: 100}),
    ]
    args = ("--choice", "yes", "--max-tokens", 12, "--return-token-ids")
    opened, begun, closed, endless = batch(model, rows, tmp_path, *args)
    assert opened["text"] == begun["text"] == closed["text"] == "yes"
    assert opened["token_ids"][0] == closes and begun["token_ids"][:2] == [opens, closes]
    assert not {opens, closes} & set(closed["token_ids"])
    assert (endless["text"], endless["finish_reason"]) == ("", "length")


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


class Author(pydantic.BaseModel):
    country: Literal["France", "España"] | None


class Review(pydantic.BaseModel):
    mood: Mood = pydantic.Field(description="How the author feels")
    stars: int = pydantic.Field(ge=1, le=5)
    authors: list[Author] = pydantic.Field(max_length=2)


def test_clients_get_structured_answers_unchanged(tiny_model, tmp_path):
    with serve(tiny_model("qwen2"), tmp_path) as server:
        chats = server.openai.chat.completions
        request = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}
        parsed = chats.parse(**request, response_format=Review).choices[0].message.parsed
        assert isinstance(parsed, Review)
        with chats.stream(**request, response_format=Review) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == parsed

        any_object = chats.create(**request, response_format={"type": "json_object"}, max_tokens=4)
        assert any_object.choices[0].message.content.startswith("{")
        with pytest.raises(openai.BadRequestError, match="`not`"):
            chats.create(**request, extra_body={"structured_outputs": {"json": {"not": {}}}})

        parameters = {"grammar": {"type": "json", "value": FORM}, "max_new_tokens": 200}
        reply = server.http.post("/generate", json={"inputs": "A", "parameters": parameters})
        validate(reply.json()["generated_text"], FORM)
