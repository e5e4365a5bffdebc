"""A request means the same as flags, as a row and over HTTP."""

import json
import re
import shutil

import pytest
from harness import batch, read_jsonl, spillway
from serving import serve

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"

# Like Qwen3's, it passes over the roles that it does not know.
TEMPLATE = (
    "{% if reasoning_effort is defined %}effort {{ reasoning_effort }}\n{% endif %}"
    "{% for m in messages if m.role in ['system', 'user', 'assistant'] %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}
BEGUN = {"role": "assistant", "content": "Well, "}
SHORT = {"max_tokens": 6, "return_token_ids": True}

# A request's fields, and what they change in the arguments of apply_chat_template.
CHATS = [
    ({"messages": [SYSTEM | {"role": "developer"}, USER]}, {"conversation": [SYSTEM, USER]}),
    (
        {"messages": [USER, BEGUN | {"content": None, "tool_calls": []}, USER]},
        {"conversation": [USER, BEGUN | {"content": ""}, USER]},
    ),
    ({"chat_template_kwargs": {}, "stop_token_ids": [], "skip_special_tokens": True}, {}),
    ({"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}),
    ({"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
    ({"reasoning_effort": "none"}, {"reasoning_effort": "none", "enable_thinking": False}),
    ({"add_generation_prompt": False}, {"add_generation_prompt": False}),
    (
        {"messages": [USER, BEGUN], "continue_final_message": True},
        {"continue_final_message": True, "add_generation_prompt": False},
    ),
]

REFUSED = [
    ({"response_format": {"type": "yaml"}}, "response_format"),
    ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
    ({"structured_outputs": {"choice": "a"}}, "structured_outputs"),
    ({"structural_tag": "{}"}, "structural_tag"),
    ({"suffix": "end"}, "suffix"),
    ({"best_of": 3}, "best_of"),
    ({"top_logprobs": 2}, "top_logprobs"),
    ({"stop_token_ids": [10**6]}, "stop_token_ids"),
    ({"chat_template_kwargs": {"messages": []}}, "cannot set `messages`"),
    ({"continue_final_message": True, "add_generation_prompt": True}, "cannot both"),
    ({"prompt": "Hello", "chat_template_kwargs": {"a": 1}}, "is for `messages`"),
    ({"messages": [USER, {"role": "tool", "content": "Hello"}]}, "would drop message 2"),
    ({"messages": [USER | {"images": ["a.png"]}]}, "`images`"),
    ({"messages": [USER | {"content": None}]}, "needs a `content`"),
]


def with_template(source, target, template):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    (target / "chat_template.jinja").write_text(template)
    return target


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    return with_template(tiny_model("qwen2"), tmp_path_factory.mktemp("chat") / "model", TEMPLATE)


@pytest.fixture(scope="module")
def tokenizer(model):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(model)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with serve(model, tmp_path_factory.mktemp("state"), "--truncate", ranks=1) as server:
        yield server


def completed(fields):
    return fields if "prompt" in fields else {"messages": [USER]} | fields


def post(server, body):
    route = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
    return server.http.post(route, json=body)


def flags(fields):
    words = {name: x if isinstance(x, str) else json.dumps(x) for name, x in fields.items()}
    return [f"--{name.replace('_', '-')}={word}" for name, word in words.items()]


def run(model, *args):
    return json.loads(spillway("run", model, "--dtype", "float32", *args).stdout)["output"]


def rows_answered(model, rows, folder, *args, **options):
    return batch(model, rows, folder, "--dtype", "float32", *args, **options)


def test_a_chat_gets_the_prompt_of_transformers_by_every_door(model, tokenizer, server, tmp_path):
    requests = [completed(fields) | SHORT for fields, _ in CHATS]
    rows = rows_answered(model, requests, tmp_path)
    for request, row, (_, changes) in zip(requests, rows, CHATS, strict=True):
        arguments = {"conversation": request["messages"], "add_generation_prompt": True} | changes
        ids = tokenizer.apply_chat_template(**arguments, return_dict=False)
        assert row["prompt_token_ids"] == ids, request
        assert run(model, *flags(request)) == row
        [choice] = post(server, request).json()["choices"]
        assert (choice["prompt_token_ids"], choice["message"]["content"]) == (ids, row["text"])
        assert server.http.post("/tokenize", json=request).json()["tokens"] == ids


def test_what_http_refuses_fails_a_row_for_the_same_reason(model, server, tmp_path):
    requests = [completed(fields) | SHORT for fields, _ in REFUSED]
    rows = rows_answered(model, requests, tmp_path, status=3)
    for request, row, (_, cause) in zip(requests, rows, REFUSED, strict=True):
        reply = post(server, request)
        assert reply.status_code == 400 and reply.json()["error"]["message"] == row["message"]
        assert cause in row["message"]


def test_a_row_honours_other_names_and_keeps_its_own_data(model, tmp_path):
    off = {"tools": [], "response_format": {"type": "text"}, "best_of": 1, "suffix": ""}
    rows = [
        {"prompt": "A", "max_tokens": 3, "logprobs": 2},
        {"prompt": "A", "max_completion_tokens": 3, "logprobs": True, "top_logprobs": 2} | off,
        {"prompt": "A", "max_new_tokens": 3, "logprobs": 2, "do_sample": False, "label": "x"},
    ]
    first, *others = rows_answered(model, rows, tmp_path)
    assert first["usage"]["completion_tokens"] == 3 and others == [first, first]
    assert read_jsonl(tmp_path / "out.jsonl")[2]["label"] == "x"


@pytest.mark.parametrize("beams", [1, 3])
def test_an_answer_stops_at_a_special_token(tokenizer, server, beams):
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")

    def answer(bias, **fields):
        body = {"prompt": "Hello", "max_tokens": 40, "num_beams": beams, "return_token_ids": True}
        body |= {"logit_bias": {end: bias}, "repetition_penalty": 2}
        [choice] = post(server, body | fields).json()["choices"]
        return choice

    # The least bias that puts the token inside an answer, with text before and after it.
    bias = next(bias for bias in range(40) if end in answer(bias)["token_ids"][1:-3])
    whole = answer(bias)
    by_text, by_id = answer(bias, stop="<|im_end|>"), answer(bias, stop_token_ids=[end])
    for stopped in (by_text, by_id):
        ids = stopped["token_ids"]
        assert stopped["finish_reason"] == "stop" and ids.index(end) == len(ids) - 1
        assert stopped["text"] == tokenizer.decode(ids[:-1])
    assert answer(bias, stop="im_end") == whole
    shown = answer(bias, skip_special_tokens=False)
    assert shown["text"] == tokenizer.decode(whole["token_ids"]) != whole["text"]
    assert end not in answer(100, stop_token_ids=[end], min_tokens=5)["token_ids"][:5]
    if beams == 1:
        after = tokenizer.decode(whole["token_ids"][len(by_id["token_ids"]) :])
        assert answer(bias, stop="<|im_end|>" + after[:1])["text"] == by_text["text"]
        assert answer(bias, stop="<|im_end|>never this") == whole


@pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's own /v1/completions
def test_a_reply_says_that_its_prompt_was_cut(server):
    for prompt, cut in (("Hello", None), ("Hello there. " * 300, True)):
        request = {"model": "any", "prompt": prompt, "max_tokens": 3}
        assert post(server, request).json()["choices"][0].get("prompt_truncated") is cut
        *_, last = server.openai.completions.create(**request, stream=True)
        assert last.choices[0].to_dict().get("prompt_truncated") is cut
        body = {"inputs": prompt, "parameters": {"max_new_tokens": 3}}
        assert server.http.post("/generate", json=body).json().get("prompt_truncated") is cut
        events = server.http.post("/generate_stream", json=body).text
        assert ("prompt_truncated" in events) == bool(cut)


def test_the_api_description_lists_every_field_that_has_a_flag(server):
    section = spillway("run", "--help").stdout.split("Requests (")[1].split("--truncate")[0]
    names = re.findall(r"^ +(?:--[\w-]+, ?)?--([\w-]+)", section, re.MULTILINE)
    schemas = server.get("/openapi.json")["components"]["schemas"]
    parts = ("Settings", "ChatSettings", "CompletionRequest", "ChatRequest")
    described = {name for part in parts for name in schemas[part]["properties"]}
    assert {name.replace("-", "_") for name in names} == described


@pytest.mark.parametrize(
    "template, is_instruct",
    [
        (TEMPLATE, False),
        (TEMPLATE.replace("<|im_end|>", "<|endoftext|>"), True),
        ("{% for m in messages %}{{ eos_token + m.content }}{% endfor %}", True),
    ],
)
def test_text_is_a_message_if_the_template_ends_turns_with_an_end_token(
    tiny_model, tokenizer, tmp_path, template, is_instruct
):
    model = with_template(tiny_model("qwen2"), tmp_path / "model", template)

    def prompt(*args):
        return run(model, "Hello", *flags(SHORT), *args)["prompt_token_ids"]

    def chat(*messages):
        options = {"chat_template": template, "add_generation_prompt": True, "return_dict": False}
        return tokenizer.apply_chat_template(list(messages), **options)

    assert prompt() == (chat(USER) if is_instruct else tokenizer.encode("Hello"))
    assert prompt("--chat") == chat(USER) and prompt("--raw") == tokenizer.encode("Hello")
    assert prompt("--system", SYSTEM["content"]) == chat(SYSTEM, USER)


def test_a_template_that_cannot_be_used_is_not_passed_over(tiny_model, tmp_path):
    model = with_template(tiny_model("qwen2"), tmp_path / "model", "{% include eos_token %}")
    assert "--raw" in spillway("run", model, "Hello", status=2).stderr
    spillway("run", model, "Hello", "--raw", "--max-tokens", 1)


def test_a_system_flag_opens_chats_that_have_none_and_leaves_prompts_raw(model, tmp_path):
    own = [SYSTEM | {"content": "Be slow."}, USER]
    rows = [{"messages": [USER]}, {"messages": own}, {"prompt": "Hello"}]
    given = rows_answered(model, rows, tmp_path, *flags(SHORT), "--system", SYSTEM["content"])
    rows[0] = {"messages": [SYSTEM, USER]}
    assert given == rows_answered(model, rows, tmp_path, *flags(SHORT))


def test_a_text_job_answers_as_run_does_and_keeps_its_system_message(tiny_model, tmp_path):
    model, target = tiny_model("llama"), tmp_path / "out.jsonl"
    options = (*flags(SHORT), "--system", "Be brief.")
    job = ("batch", model, "--input", "-", "--output", target, "--dtype", "float32", *options)
    spillway(*job, stdin="Hello\n")
    assert read_jsonl(target)[0]["output"] == run(model, "Hello", *options)
    assert "--system was" in spillway(*job[:-1], "Be slow.", stdin="Hello\n", status=2).stderr


def test_a_real_instruct_model_answers_plain_text(tmp_path):
    assert "Paris" in spillway("run", SMOL, QUESTION, "--max-tokens", 12).stdout
    source, target = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text(QUESTION + "\n")
    spillway("batch", SMOL, "--input", source, "--output", target, "--max-tokens", 12)
    assert "Paris" in target.read_text()


def test_unknown_tokens_are_counted(tiny_model, tmp_path):
    import transformers

    model = tiny_model("t5")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    fields = SHORT | {"logit_bias": {tokenizer.unk_token_id: 100}, "repetition_penalty": 100}
    rows = [{"prompt": "Hello"} | fields, {"prompt": "Hello", "max_tokens": 0}]
    lossy, clean = rows_answered(model, rows, tmp_path)
    assert lossy["text"] == tokenizer.decode(lossy["token_ids"], skip_special_tokens=True)
    assert lossy["unknown_tokens"] == lossy["token_ids"].count(tokenizer.unk_token_id) > 0
    assert "unknown_tokens" not in clean
    assert "unknown tokens" in spillway("run", model, "Hello", *flags(fields)).stderr
    text_job = ("batch", model, "--input", "-", "--output", tmp_path / "text.jsonl", *flags(fields))
    assert "unknown token" in spillway(*text_job, stdin="Hello\n").stderr
