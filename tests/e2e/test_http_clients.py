"""Other people's clients against a server on two ranks."""

import libretranslatepy
import openai
import pytest
from harness import batch
from huggingface_hub import InferenceClient
from huggingface_hub.errors import ValidationError
from oracle import variant
from prometheus_client.parser import text_string_to_metric_families
from serving import serve
from tiny_models import load_reference

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's own /v1/completions

KEY = "a-test-key"
PROMPT = "The train is late, naïve 你好"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with serve(tiny_model("qwen2"), state, env={"SPILLWAY_API_KEY": KEY}) as server:
        yield server


@pytest.fixture(scope="module")
def translator(tiny_model, tmp_path_factory):
    state, env = tmp_path_factory.mktemp("state"), {"SPILLWAY_API_KEY": KEY}
    with serve(tiny_model("m2m100"), state, "--max-tokens", 8, env=env) as server:
        yield server


@pytest.fixture(scope="module")
def reference(tiny_model):
    import transformers

    folder = tiny_model("qwen2")
    return load_reference(folder), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def tgi(server):
    return InferenceClient(base_url=server.url, api_key=KEY, provider="hf-inference")


def continuation(reference, ids, count):
    import torch

    model, tokenizer = reference
    tokens = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0]
    return tokenizer.decode(tokens[len(ids) :], skip_special_tokens=True)


def metrics(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_both_ranks_serve_the_model(server, tiny_model):
    assert {stage["rank"] for stage in server.get("/plan")["stages"]} == {0, 1}
    assert [rank["status"] for rank in server.get("/health")["ranks"]] == ["ready", "ready"]
    [model] = server.openai.models.list()
    assert model.id == str(tiny_model("qwen2")) == server.openai.models.retrieve(model.id).id


def test_completions_equal_transformers(server, reference):
    prompts = [PROMPT, "A"]
    ids = reference[1](prompts).input_ids
    expected = [continuation(reference, each, 12) for each in ids]
    for given in (prompts, ids):
        reply = server.openai.completions.create(model="any", prompt=given, max_tokens=12)
        assert [(c.index, c.text) for c in reply.choices] == list(enumerate(expected))
        assert {choice.finish_reason for choice in reply.choices} == {"length"}
        assert reply.usage.total_tokens == sum(map(len, ids)) + 24


def test_echo_scores_a_prompt_as_transformers_does(server, reference):
    import torch

    ids = reference[1](PROMPT).input_ids
    scores = reference[0](torch.tensor([ids])).logits[0].log_softmax(-1)
    [choice] = server.openai.completions.create(
        model="any", prompt=PROMPT, max_tokens=0, echo=True, logprobs=1
    ).choices
    assert choice.text == PROMPT
    assert choice.logprobs.token_logprobs[0] is None
    expected = [scores[i, token].item() for i, token in enumerate(ids[1:])]
    assert choice.logprobs.token_logprobs[1:] == pytest.approx(expected, abs=1e-3)
    best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
    assert best == pytest.approx(scores[:-1].max(-1).values.tolist(), abs=1e-3)


@pytest.mark.parametrize(
    "fields",
    [
        dict(n=2, temperature=1, seed=5, logprobs=2),
        dict(echo=True, logprobs=0),
        dict(stop=["e", "t "], logprobs=1),
        dict(extra_body={"num_beams": 3}),
    ],
)
def test_a_stream_joins_to_the_whole_answer(server, fields):
    request = dict(model="any", prompt=[PROMPT, "A"], max_tokens=30, **fields)
    whole = server.openai.completions.create(**request)
    *chunks, last = server.openai.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text
        assert [piece.finish_reason for piece in pieces if piece.finish_reason] == [
            choice.finish_reason
        ]
        for name, values in choice.logprobs or ():
            assert [v for piece in pieces for v in getattr(piece.logprobs, name)] == values


def test_a_stream_has_as_many_answers_as_the_checkpoint_asks_for(tiny_model, tmp_path):
    two = {"num_return_sequences": 2, "num_beams": 2}
    model = variant(tiny_model("qwen2"), tmp_path / "model", generation=two)
    request = dict(model="any", prompt=[PROMPT, "A"], max_tokens=5)
    with serve(model, tmp_path / "state", ranks=1) as server:
        whole = server.openai.completions.create(**request).choices
        chunks = server.openai.completions.create(**request, stream=True)
        streamed = sorted((chunk.choices[0] for chunk in chunks), key=lambda choice: choice.index)
    assert len(whole) == 4 and streamed == whole


def test_chat_equals_transformers(server, reference, tgi):
    ids = reference[1].apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    expected = continuation(reference, ids, 10)
    assert server.http.post("/tokenize", json={"messages": CHAT}).json()["tokens"] == ids

    request = dict(model="any", max_completion_tokens=10, logprobs=True, top_logprobs=2)
    [choice] = server.openai.chat.completions.create(messages=CHAT, **request).choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected)
    assert [len(token.top_logprobs) for token in choice.logprobs.content] == [2] * 10
    spelt = b"".join(bytes(token.bytes) for token in choice.logprobs.content)
    assert spelt.decode(errors="replace") == expected

    newer = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    ]
    with server.openai.chat.completions.stream(messages=newer, **request) as stream:
        [streamed] = stream.until_done().current_completion_snapshot.choices
    assert (streamed.message.role, streamed.message.content) == ("assistant", expected)
    assert streamed.logprobs == choice.logprobs

    chunks = tgi.chat_completion(CHAT, max_tokens=10, stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected
    # An answer goes back into the next turn as the client received it.
    again = [*CHAT, choice.message, CHAT[1]]
    assert server.openai.chat.completions.create(messages=again, **request).choices


@pytest.mark.parametrize(
    "name, value",
    [
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("tool_choice", "required"),
        ("response_format", {"type": "yaml"}),
        ("reasoning_effort", "enormous"),
        ("temprature", 1),
        ("top_logprobs", 2),
        ("max_tokens", "ten"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(server, name, value):
    with pytest.raises(openai.BadRequestError, match=name):
        server.openai.chat.completions.create(model="any", messages=CHAT, extra_body={name: value})


def test_fields_that_change_nothing_are_accepted(server):
    harmless = dict(user="u", best_of=1, suffix="", logit_bias={}, stop=None, unknown=None)
    assert server.complete("A", max_tokens=5, **harmless) == server.complete("A", max_tokens=5)


def test_the_key_is_required(server):
    with pytest.raises(openai.AuthenticationError):
        server.openai.with_options(api_key="wrong").models.list()
    is_open = {"/", "/health", "/openapi.json", "/languages"}
    for path, methods in server.get("/openapi.json")["paths"].items():
        for method in methods:
            reply = server.http.request(method, path, json={}, headers={"Authorization": "no"})
            is_free = path == "/ping" or (path in is_open and method == "get")
            assert reply.status_code == (200 if is_free else 401), path


def test_text_generation_inference_client(server, reference, tgi):
    ids = reference[1](PROMPT).input_ids
    expected = continuation(reference, ids, 20)
    assert tgi.text_generation(PROMPT, max_new_tokens=20) == expected
    assert tgi.text_generation(PROMPT, max_new_tokens=20, return_full_text=True) == (
        PROMPT + expected
    )
    assert tgi.text_generation(PROMPT, max_new_tokens=5, truncate=3) == (
        continuation(reference, ids[-3:], 5)
    )

    request = dict(max_new_tokens=20, details=True, top_n_tokens=2)
    whole = tgi.text_generation(PROMPT, decoder_input_details=True, **request)
    assert (whole.generated_text, whole.details.finish_reason) == (expected, "length")
    assert [token.id for token in whole.details.prefill] == ids
    assert len(whole.details.top_tokens) == 20

    events = list(tgi.text_generation(PROMPT, stream=True, **request))
    assert [event.token.id for event in events] == [token.id for token in whole.details.tokens]
    assert "".join(event.token.text for event in events) == events[-1].generated_text == expected
    assert events[-1].details.generated_tokens == 20

    sampled = tgi.text_generation(PROMPT, max_new_tokens=20, do_sample=True, seed=1)
    assert expected != sampled == server.complete(PROMPT, max_tokens=20, temperature=1, seed=1)
    with pytest.raises(ValidationError, match="watermark"):
        tgi.text_generation(PROMPT, watermark=True)
    assert tgi.get_endpoint_info()["max_total_tokens"] == 256
    assert tgi.health_check()


@pytest.mark.parametrize(
    "parameters, samples",
    [
        (dict(do_sample=False, temperature=1.0), False),
        (dict(temperature=1.0, top_k=0, top_p=1.0), False),
        (dict(do_sample=False, temperature=1.5), True),
        (dict(do_sample=False, top_k=100), True),
        (dict(top_p=0.99), True),
    ],
)
def test_tgi_samples_only_if_a_setting_reshapes_the_distribution(tgi, parameters, samples):
    text = tgi.text_generation(PROMPT, max_new_tokens=20, seed=1, **parameters)
    assert (text != tgi.text_generation(PROMPT, max_new_tokens=20)) == samples


def test_tgi_truncation_keeps_bos_as_the_tokenizer_does(tiny_model, tmp_path):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_model("llama") / "tokenizer.json"))
    with serve(tiny_model("llama"), tmp_path, ranks=1) as server:
        client = InferenceClient(base_url=server.url, api_key="none", provider="hf-inference")
        for count in (2, 5, 500):
            tokenizer.enable_truncation(count, direction="left")
            reply = client.text_generation(
                PROMPT, max_new_tokens=1, truncate=count, details=True, decoder_input_details=True
            )
            assert [token.id for token in reply.details.prefill] == tokenizer.encode(PROMPT).ids


def test_the_translation_and_summarization_clients_get_the_text(tiny_model, tmp_path):
    limits = ("--max-tokens", 8, "--max-context", 64)
    with serve(tiny_model("t5"), tmp_path, *limits, ranks=1) as server:
        client = InferenceClient(base_url=server.url, api_key="none", provider="hf-inference")
        text = server.complete("Hi Sam.")
        assert text and client.translation("Hi Sam.").translation_text == text
        assert client.summarization("Hi Sam.").summary_text == text
        summary = client.summarization(
            "Hi Sam. " * 300,
            truncation="longest_first",
            clean_up_tokenization_spaces=True,
            generate_parameters={"max_new_tokens": 2},
        )
        assert summary["prompt_truncated"] and summary.summary_text


def test_each_generate_route_has_its_own_shape(server):
    body = {"inputs": "A", "parameters": {"max_new_tokens": 4}}
    answer = {"generated_text": server.complete("A", max_tokens=4)}
    assert server.http.post("/generate", json=body).json() == answer
    assert server.http.post("/generate_stream", json=body).text.count("data: {") == 4
    assert server.http.post("/invocations", json=body).json() == [answer]
    assert server.http.post("/", json=body | {"inputs": ["A", "A"]}).json() == [answer] * 2
    chat = server.http.post("/invocations", json={"messages": CHAT, "max_tokens": 1})
    assert chat.json()["object"] == "chat.completion"


def test_tokenize_and_detokenize(server, reference):
    tokens = server.http.post("/tokenize", json={"prompt": PROMPT}).json()["tokens"]
    assert tokens == reference[1](PROMPT).input_ids
    assert server.http.post("/detokenize", json={"tokens": tokens}).json() == {"prompt": PROMPT}
    assert server.http.post("/detokenize", json={"tokens": [2**32]}).status_code == 400


def test_a_shared_prefix_is_computed_once_and_changes_no_answer(server, reference):
    prefix = list(range(20, 220))
    server.complete([*prefix, 1], max_tokens=1)
    before = metrics(server)
    assert server.complete([*prefix, 2], max_tokens=8) == continuation(reference, [*prefix, 2], 8)
    grown = {name: value - before.get(name, 0) for name, value in metrics(server).items()}
    assert 150 <= grown["spillway_reused_prompt_tokens_total",] <= 200
    assert grown["spillway_generated_tokens_total",] == 8
    assert grown["spillway_request_seconds_count",] == 1
    assert grown["spillway_http_requests_total", "/v1/completions", "200"] == 1
    assert all(grown["spillway_rank_compute_seconds_total", rank] > 0 for rank in "01")


def test_libretranslate_client_gets_what_batch_writes(translator, tiny_model, tmp_path):
    texts = ["Hi Sam. The train is late.", "", "a & b = 100% ü"]
    flags = ("--from", "en", "--to", "fr", "--max-tokens", 8, "--dtype", "float32")
    rows = batch(tiny_model("m2m100"), [{"prompt": text} for text in texts], tmp_path, *flags)
    expected = [row["text"] for row in rows]

    client = libretranslatepy.LibreTranslateAPI(translator.url, KEY)
    assert [client.translate(text, "en", "fr") for text in texts] == expected
    body = {"q": texts, "source": "en", "target": "fr"}
    for encoding in (dict(json=body), dict(data=body), dict(data=body, files={"format": b"text"})):
        reply = translator.http.post("/translate", **encoding).json()
        assert reply == {"translatedText": expected, "finish_reason": "length"}
    french = next(language for language in client.languages() if language["code"] == "fr")
    assert french["name"] == "French" and "en" in french["targets"]


@pytest.mark.parametrize(
    "change, named",
    [({"source": "auto"}, "source"), ({"target": "fra"}, "fr"), ({"format": "html"}, "format")],
)
def test_translate_refuses_what_it_cannot_do(translator, change, named):
    reply = translator.http.post(
        "/translate", json={"q": "Hi", "source": "en", "target": "fr"} | change
    )
    assert reply.status_code == 400 and named in reply.json()["error"]


def test_a_model_with_one_language_pair_translates_only_that(tiny_model, tmp_path):
    with serve(tiny_model("marian"), tmp_path, ranks=1) as server:
        client = libretranslatepy.LibreTranslateAPI(server.url)
        [(source, [target])] = [
            (x["code"], x["targets"]) for x in client.languages() if x["targets"]
        ]
        assert client.translate("Hi Sam.", source, target) == server.complete("Hi Sam.")
        backwards = {"q": "Hi Sam.", "source": target, "target": source}
        assert server.http.post("/translate", json=backwards).status_code == 400


def test_a_real_model_holds_a_chat(tmp_path):
    with serve("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path) as server:
        question = [{"role": "user", "content": "What is the capital of France?"}]
        chunks = server.openai.chat.completions.create(model="any", messages=question, stream=True)
        pieces = [chunk.choices[0] for chunk in chunks]
        assert "".join(p.delta.content for p in pieces).startswith("The capital of France is Paris")
        assert pieces[-1].finish_reason == "stop"
