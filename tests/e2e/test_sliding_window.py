"""A windowed layer holds only its window in the KV cache, and no answer changes."""

import pytest
import torch
import transformers
from harness import batch, peak_memory, plan, read_jsonl, write_json, write_jsonl
from oracle import generate, random_prompts, spread_map, token_ids, variant
from serving import serve
from test_speculation import TOKENS, run, with_noise

WINDOW = 64
WINDOW_SLOTS = 400


def test_16000_positions_take_under_a_quarter_of_the_full_kv_cache(tmp_path):
    positions, answer_tokens, layers = 16_000, 40, 4
    shape = dict(hidden_size=64, intermediate_size=64, num_hidden_layers=layers, vocab_size=200)
    shape |= dict(num_attention_heads=8, num_key_value_heads=8, head_dim=128)
    torch.manual_seed(0)
    config = transformers.MistralConfig(**shape, sliding_window=WINDOW, initializer_range=0.15)
    model = transformers.MistralForCausalLM(config).eval()
    model.save_pretrained(tmp_path / "model")
    full_cache = positions * layers * 2 * 8 * 128 * 4

    (prompt,) = random_prompts([positions - answer_tokens])
    row = {"prompt": prompt, "max_tokens": answer_tokens, "ignore_eos": True, "logprobs": 0}
    files = ["--input", write_jsonl(tmp_path / "in.jsonl", [row]), "--output", tmp_path / "o.jsonl"]
    options = ["--dtype", "float32", "--return-token-ids", "--max-memory", "cpu=64MiB"]
    peak = peak_memory("batch", tmp_path / "model", *files, *options)
    print(f"peak memory {peak >> 20} MiB; the full KV cache takes {full_cache >> 20} MiB")
    assert peak < full_cache / 4

    # No token further back than a window for each layer can reach the answer.
    output = read_jsonl(tmp_path / "o.jsonl")[0]["output"]
    tail = prompt[-layers * WINDOW :] + output["token_ids"][:-1]
    places = torch.arange(positions - 1)[None, -len(tail) :]
    with torch.no_grad():
        logits = model(torch.tensor([tail]), position_ids=places).logits[0, -answer_tokens:]
    best = logits.log_softmax(-1).max(-1)
    assert output["token_ids"] == best.indices.tolist()
    assert output["logprobs"]["token_logprobs"] == pytest.approx(best.values.tolist(), abs=1e-3)


@pytest.fixture(params=["mistral", "gemma3-text"])
def folder(request, tiny_model, tmp_path):
    config = {"sliding_window": WINDOW, "max_position_embeddings": 8192}
    return variant(tiny_model(request.param), tmp_path / "model", config=config)


def saved_plan(folder, scratch, *args, window_slots=WINDOW_SLOTS, self_drafts=False, ranks=1):
    """Every prompt below is longer than WINDOW_SLOTS, so it must reuse them."""
    saved = plan(folder, "--dtype", "float32", *args, ranks=ranks)
    saved["pipelines"][0] |= {"cache_slots": 8192, "window_slots": window_slots, "step_tokens": 96}
    for rank in saved["ranks"] if self_drafts else ():
        rank["stand_ins"] = [name for name in rank["offloaded"]["disk"] if "_proj" in name]
    return "--plan", write_json(scratch / "plan.json", saved)


def test_beams_give_transformers_tokens_while_slots_are_reused(folder, tmp_path):
    searches = [{"num_beams": 4, "max_tokens": 120}, {"num_beams": 2, "max_tokens": 20}]
    rows = [
        {"prompt": prompt, "min_tokens": search["max_tokens"], **search}
        for prompt, search in zip(random_prompts([500, 450]), searches, strict=True)
    ]
    placement = saved_plan(folder, tmp_path, "--device-map", "balanced", ranks=2)
    outputs = batch(folder, rows, tmp_path, *placement, "--return-token-ids", ranks=2)
    assert list(map(token_ids, outputs)) == [generate(folder, row["prompt"], row) for row in rows]


def test_a_prefix_is_reused_only_while_its_window_is_still_held(folder, tmp_path):
    start, turn = random_prompts([1500, 30])
    prompts = [start, start + turn, start[:700] + turn, start[:700] + turn + turn]

    def converse(window_slots):
        placement = saved_plan(folder, tmp_path, window_slots=window_slots)
        choices, reused = [], []
        with serve(folder, tmp_path / f"state-{window_slots}", *placement, ranks=1) as server:
            for prompt in prompts:
                body = {"prompt": prompt, "max_tokens": 8, "temperature": 0, "logprobs": 2}
                choices.append(server.http.post("/v1/completions", json=body).json()["choices"])
                metrics = server.http.get("/metrics").text
                total = metrics.split("\nspillway_reused_prompt_tokens_total ")[1].split()[0]
                reused.append(int(total) - sum(reused))
        return choices, reused

    (windowed, reused), (full, all_reused) = converse(WINDOW_SLOTS), converse(8192)
    assert windowed == full
    assert (reused, all_reused) == ([0, 1500, 0, 730], [0, 1500, 700, 730])


def paged(folder, scratch):
    return "--device-map", write_json(scratch / "map.json", spread_map(folder, 1, "disk"))


def test_self_drafts_change_no_answer_while_slots_are_reused(folder, tmp_path):
    rows = [{"prompt": random_prompts([420])[0], "logprobs": 1}]
    full = saved_plan(folder, tmp_path, *paged(folder, tmp_path), window_slots=8192)
    expected, plain_steps = run(folder, rows, tmp_path, *full, "--speculate", "off")
    tight = saved_plan(
        folder, tmp_path, *paged(folder, tmp_path), window_slots=100, self_drafts=True
    )
    outputs, steps = run(folder, rows, tmp_path, *tight)
    assert outputs == expected
    assert steps != plain_steps


def test_a_draft_model_changes_no_answer_while_slots_are_reused(folder, tmp_path):
    length = 6000
    rows = [{"prompt": random_prompts([length])[0], "logprobs": 1}]
    placement = (*paged(folder, tmp_path), "--dtype", "float32")
    expected, _ = run(folder, rows, tmp_path, *placement, "--speculate", "off")
    placement += ("--draft", with_noise(folder, tmp_path / "draft"))
    planned = plan(folder, *placement, "--requests", 1, "--prompt-tokens", length)["pipelines"][0]
    assert planned["window_slots"] < length
    outputs, steps = run(folder, rows, tmp_path, *placement)
    assert outputs == expected
    assert steps < TOKENS + length // planned["step_tokens"] - 1
