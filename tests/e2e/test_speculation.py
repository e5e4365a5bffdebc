"""Speculation saves steps and changes no answer."""

import json
import re

import pytest
import torch
from harness import batch, spillway
from oracle import EXHAUSTIVE, random_prompts, spread_map, variant
from safetensors.torch import load_file, save_file
from tiny_models import TINY_MODELS

TOKENS = 60
SEARCHES = [
    {},
    {"temperature": 0.8, "top_p": 0.9, "seed": 3},
    {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3, "logprobs": 2},
]


def run(folder, rows, scratch, *args, **options):
    """The answers, and the steps that took the weights themselves."""
    trace = scratch / "trace.json"
    args = ("--max-tokens", TOKENS, "--ignore-eos", "--return-token-ids", "--trace", trace, *args)
    outputs = batch(folder, rows, scratch, "--offload-dir", scratch / "offload", *args, **options)
    return outputs, count_steps(trace)


def count_steps(trace):
    events = json.loads(trace.read_text())
    return len({event["args"]["step"] for event in events if "step" in event.get("args", {})})


def paged(folder, scratch, ranks):
    (scratch / "map.json").write_text(json.dumps(spread_map(folder, ranks, "disk")))
    return ("--device-map", scratch / "map.json")


def with_noise(folder, target):
    """A second model that mostly agrees with the first."""
    torch.manual_seed(0)
    file = variant(folder, target) / "model.safetensors"
    weights = {name: x * (1 + 0.02 * torch.randn_like(x)) for name, x in load_file(file).items()}
    file.unlink()
    save_file(weights, file, {"format": "pt"})
    return target


def test_repeats_are_guessed(tiny_model, tmp_path):
    rows = [{"prompt": [5, 6, 7], "logit_bias": {9: 100}}]
    plain, plain_steps = run(tiny_model("gpt2"), rows, tmp_path, "--speculate", "off")
    guessed, steps = run(tiny_model("gpt2"), rows, tmp_path)
    assert guessed == plain
    assert steps < plain_steps == TOKENS


@pytest.mark.parametrize("name", TINY_MODELS if EXHAUSTIVE else ["m2m100", "t5-odd", "mistral"])
def test_drafts_change_no_answer(name, tiny_model, tmp_path):
    folder = variant(tiny_model(name), tmp_path / "model", tokenizer=False)
    rows = [{"prompt": random_prompts([11])[0], **search} for search in SEARCHES]
    placement = paged(folder, tmp_path, 1)
    expected, _ = run(folder, rows, tmp_path, *placement, "--speculate", "off")

    draft = ("--draft", with_noise(folder, tmp_path / "draft"))
    together, steps = run(folder, rows, tmp_path, *placement, *draft)
    assert together == expected
    assert steps < TOKENS  # whatever the clock says: the first guesses precede any timing
    spread = paged(folder, tmp_path, 2)
    assert run(folder, rows[:1], tmp_path, *spread, *draft, ranks=2)[0] == expected[:1]

    # No tiny model is worth 4-bit copies, so a saved plan has to ask for them.
    plan = json.loads(spillway("plan", folder, "--json", *spread, ranks=2).stdout)
    for rank in plan["ranks"]:
        paged_names = rank["offloaded"]["disk"]
        rank["stand_ins"] = [name for name in paged_names if re.search("fc|mlp|Dense", name)]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    for row, answer in zip(rows[:2], expected, strict=False):
        assert run(folder, [row], tmp_path, "--plan", tmp_path / "plan.json", ranks=2)[0] == [
            answer
        ]


def test_the_plan_names_the_memory_of_a_draft(tiny_model):
    text = spillway("plan", tiny_model("gpt2"), "--draft", tiny_model("gpt2")).stdout
    assert re.search(r"^draft .* drafts in [\d.]+ MiB more on rank 0$", text, re.MULTILINE)


def test_a_draft_with_other_token_ids_is_refused(tiny_model):
    done = spillway("run", tiny_model("gpt2"), "Hi", "--draft", tiny_model("llama"), status=2)
    assert "token ids" in done.stderr
