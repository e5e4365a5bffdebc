"""A budget covers requests and replies. It may delay or refuse an answer, never change it."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    batch,
    need_true_memory,
    peak_memory,
    plan,
    read_jsonl,
    spillway,
    write_json,
    write_jsonl,
)
from serving import serve

from bench.budgets import FIXED_FOOTPRINT, Tally, run_rows, try_budgets
from bench.memory import field
from bench.program import Batch
from bench.server import wait_for
from bench.store import MIB

FLOAT32 = ("--dtype", "float32")
ENDLESS = {"prompt": [5] * 20, "ignore_eos": True, "return_token_ids": True}


@pytest.fixture
def with_context(tiny_model, tmp_path):
    """A copy of a tiny model whose positions are computed, with another context length."""

    def copy(name, positions):
        folder = shutil.copytree(tiny_model(name), tmp_path / name)
        config = json.loads((folder / "config.json").read_text())
        config["max_position_embeddings"] = positions
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return copy


@pytest.mark.parametrize("name", ["llama", "m2m100"])
def test_an_answer_is_the_unlimited_one_or_fails_by_name_within_the_budget(
    name, with_context, tmp_path
):
    need_true_memory()
    model = with_context(name, 500)
    for file in model.glob("*token*"):  # so that rows of ids need no languages
        file.unlink()
    for file in [*model.glob("*.model"), *model.glob("vocab.json")]:
        file.unlink()
    tally = Tally()
    for seed in range(2):
        try_budgets(model, seed, 1, tmp_path, tally)
    assert tally.wrong == 0 and tally.equal > 48
    assert tally.worst_excess <= FIXED_FOOTPRINT


def test_a_row_that_outgrows_the_kv_cache_fails_and_a_retry_finishes_it(with_context, tmp_path):
    model = with_context("llama", 3000)
    rows = [{"prompt": [5] * 20, "logit_bias": {"7": 100}, "return_token_ids": True}]
    rows += [ENDLESS | {"max_tokens": 3}]
    whole = batch(model, rows, tmp_path, *FLOAT32)
    assert len(whole[0]["token_ids"]) == 2980

    tight = ("--threads", 1, "--max-memory", "cpu=3.5MiB")
    failed, answered = batch(model, rows, tmp_path, *FLOAT32, *tight, status=3)
    assert "KV cache" in failed["message"] and "--max-memory" in failed["message"]
    assert answered == whole[1]

    files = ("--input", tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl")
    spillway("batch", model, *files, *FLOAT32, "--retry-failed", "--max-memory", "cpu=12MiB")
    assert [row["output"] for row in read_jsonl(tmp_path / "out.jsonl")] == whole


def test_truncation_does_not_depend_on_the_budget(with_context, tmp_path):
    model = with_context("llama", 1000)
    rows = [{"prompt": list(range(10, 210)) * 6, "max_tokens": 4, "return_token_ids": True}]
    whole = batch(model, rows, tmp_path, *FLOAT32, "--truncate")
    tight = ("--threads", 1, "--max-memory", "cpu=3.6MiB")
    assert batch(model, rows, tmp_path, *FLOAT32, "--truncate", *tight) == whole


def test_a_server_with_a_small_kv_cache_refuses_by_name_and_gives_its_length(
    with_context, tmp_path
):
    model = with_context("llama", 8000)
    options = ("--threads", 1, "--max-memory", "cpu=4MiB")
    with serve(model, tmp_path / "state", *options, ranks=1) as server:
        held = server.get("/v1/models")["data"][0]["max_model_len"]
        assert held < 8000 and server.get("/info")["max_total_tokens"] == held

        def usage_or_code(**fields):
            reply = server.post("/v1/completions", {"prompt": [5] * 20, **fields})
            return reply["error"]["code"] if "error" in reply else reply["usage"]["total_tokens"]

        assert usage_or_code(max_tokens=held - 20, ignore_eos=True) == held
        for fields in [
            {"max_tokens": held},
            {"logit_bias": {"7": 100}},
            {"prompt": [5] * (held - 9), "max_tokens": 9, "num_beams": 8, "ignore_eos": True},
            {"prompt": [5] * (held + 1), "max_tokens": 1},
        ]:
            assert usage_or_code(**fields) == "context_length_exceeded", fields


@pytest.mark.parametrize("n", [32, 128])
def test_many_samples_of_long_prompts_stay_inside_the_budget(n, with_context, tmp_path):
    model = with_context("llama", 2000)
    rows = [{"prompt": [5] * 999 + [10 + row % 200], "n": n} for row in range(12_800 // n)]
    files = ("--input", write_jsonl(tmp_path / "in.jsonl", rows), "--output", tmp_path / "o.jsonl")
    options = ("--max-tokens", 1, "--temperature", 1, "--max-memory", "cpu=30MiB")
    assert peak_memory("batch", model, *files, *options) <= 30 * MIB + FIXED_FOOTPRINT
    assert [len(row["output"]) for row in read_jsonl(tmp_path / "o.jsonl")] == [n] * len(rows)


def test_many_sentences_stay_inside_the_budget(tiny_model, tmp_path):
    draw = random.Random(0)
    words = ["house", "river", "small", "went", "over", "there"]
    sentences = [f"The {' '.join(draw.choices(words, k=2))}." for _ in range(40_000)]
    lines = [" ".join(sentences[start : start + 40]) for start in range(0, len(sentences), 40)]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    files = ("--input", tmp_path / "in.txt", "--output", tmp_path / "out.txt")
    options = ("--from", "en", "--to", "fr", "--max-tokens", 2, "--max-memory", "cpu=12MiB")
    peak = peak_memory("batch", tiny_model("m2m100"), *files, *options)
    assert peak <= 12 * MIB + FIXED_FOOTPRINT
    assert (tmp_path / "out.txt").read_bytes().count(b"\n") == len(lines)


def test_a_reply_too_large_for_the_budget_is_refused_and_smaller_ones_wait(with_context, tmp_path):
    need_true_memory()
    model = with_context("llama", 4000)
    with serve(model, tmp_path / "state", "--max-memory", "cpu=100MiB", ranks=1) as server:
        body = {"prompt": [5] * 3000, "max_tokens": 1, "temperature": 1, "echo": True}
        refusal = server.post("/v1/completions", body | {"n": 128, "logprobs": 5})
        assert "--max-memory" in refusal["error"]["message"]
        for _ in range(3):
            assert len(server.post("/v1/completions", body | {"n": 16})["choices"]) == 16
        peak = field(f"/proc/{server.process.pid}/status", "VmHWM")
        assert peak <= 100 * MIB + FIXED_FOOTPRINT


def test_a_line_too_long_for_the_budget_fails_unparsed(tiny_model, tmp_path):
    need_true_memory()
    rows = [{"prompt": "a", "notes": [[]] * 1_000_000}, {"prompt": "a"}]
    options = ("--max-tokens", 1, "--max-memory", "cpu=12MiB")
    done = run_rows(tiny_model("llama"), Batch(rows, tmp_path), *options)
    assert "--max-memory" in done.rows[0]["error"]["message"] and "output" in done.rows[1]
    assert done.peak <= 12 * MIB + FIXED_FOOTPRINT


def test_a_saved_plan_of_an_earlier_release_has_memory_for_long_rows(tiny_model, tmp_path):
    saved = plan(tiny_model("llama"), *FLOAT32)
    del saved["request_memory"]
    rows = [{"prompt": "a", "notes": "x" * 1_000_000, "max_tokens": 1}]
    options = ("--plan", write_json(tmp_path / "plan.json", saved))
    assert "text" in batch(tiny_model("llama"), rows, tmp_path, *options)[0]


def test_a_short_call_overtakes_a_batch_that_fills_the_memory_for_requests(with_context, tmp_path):
    model = with_context("llama", 100_000)
    with serve(model, tmp_path / "state", "--max-memory", "cpu=400MiB", ranks=1) as server:
        running = server.start_batch([ENDLESS | {"max_tokens": 20_000}] * 20)
        wait_for(lambda: server.get("/status")["running"])
        server.complete([5], max_tokens=2)
        assert server.openai.batches.retrieve(running.id).request_counts.completed == 0


def test_a_short_call_overtakes_a_translation_that_fills_the_memory_for_requests(
    tiny_model, tmp_path
):
    options = ("--from", "en", "--to", "fr", "--max-memory", "cpu=200MiB")
    long = {"prompt": "The small river went over there. " * 1500, "logit_bias": {"7": 100}}
    with (
        ThreadPoolExecutor(1) as background,
        serve(tiny_model("m2m100"), tmp_path / "state", *options, ranks=1) as server,
    ):
        background.submit(server.post, "/v1/completions", long)
        wait_for(lambda: server.get("/status")["running"])
        server.complete("Hello.", max_tokens=2)
        assert server.get("/status")["running"] == 1
