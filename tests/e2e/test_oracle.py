"""Token ids equal transformers' in float32, wherever the weights are and whatever shares a step."""

import functools
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from oracle import (
    EXHAUSTIVE,
    PLACEMENTS,
    generate,
    logprobs,
    random_prompts,
    reference,
    run_placed,
    token_ids,
    variant,
)
from tiny_models import ALL_MODELS, load_reference

SEARCHES = [
    {"max_tokens": 24},
    {"max_tokens": 16, "num_beams": 4},
    {"max_tokens": 12, "repetition_penalty": 1.4, "no_repeat_ngram_size": 2, "min_tokens": 6},
    {"max_tokens": 14, "num_beams": 3, "n": 3, "length_penalty": 2, "early_stopping": True},
    {"max_tokens": 8},
]
PROMPT_LENGTHS = [2, 40, 17, 1, 133]


def placements_for(turn):
    return PLACEMENTS if EXHAUSTIVE else [PLACEMENTS[turn % len(PLACEMENTS)]]


def check_placements(folder, rows, expected, scratch, turn):
    for placement in placements_for(turn):
        outputs = run_placed(folder, rows, scratch, placement)
        assert [token_ids(output) for output in outputs] == expected, placement
        if EXHAUSTIVE or placement[0] == 1:
            for row, answers in list(zip(rows, expected, strict=True))[: 2 if EXHAUSTIVE else 1]:
                (alone,) = run_placed(folder, [row], scratch, placement)
                assert token_ids(alone) == answers, placement


def greedy_and_beam_case(source, scratch):
    """A checkpoint, rows for it, and transformers' answers to them."""
    folder = variant(source, scratch / "model", tokenizer=False)
    prompts = random_prompts(PROMPT_LENGTHS)
    rows = [{"prompt": prompt, **search} for prompt, search in zip(prompts, SEARCHES, strict=True)]
    return folder, rows, [generate(folder, row["prompt"], row) for row in rows]


@pytest.mark.parametrize("name", ALL_MODELS)
def test_tiny_models_give_the_same_greedy_and_beam_tokens(name, tiny_model, tmp_path):
    folder, rows, expected = greedy_and_beam_case(tiny_model(name), tmp_path)
    check_placements(folder, rows, expected, tmp_path, ALL_MODELS.index(name))


@pytest.mark.parametrize("name", ["gemma3", "qwen3-moe"])
def test_gemma_and_experts_give_the_same_tokens_on_every_placement(name, tiny_model, tmp_path):
    folder, rows, expected = greedy_and_beam_case(tiny_model(name), tmp_path)
    for placement in PLACEMENTS:
        outputs = run_placed(folder, rows, tmp_path, placement)
        assert [token_ids(output) for output in outputs] == expected, placement


@functools.cache
def hub_folder(name):
    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def check_text(folder, rows, scratch, turn):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def encode(row):
        if "messages" in row:
            return tokenizer.apply_chat_template(row["messages"], add_generation_prompt=True)
        return tokenizer(row["prompt"])

    prompts = [encode(row)["input_ids"] for row in rows]
    expected = [generate(folder, prompt, row) for prompt, row in zip(prompts, rows, strict=True)]
    if EXHAUSTIVE:
        check_placements(folder, rows, expected, scratch, turn)
    outputs = run_placed(folder, rows, scratch, PLACEMENTS[turn])
    assert [output["prompt_token_ids"] for output in outputs] == prompts
    assert [token_ids(output) for output in outputs] == expected
    texts = [tokenizer.decode(answers[0], skip_special_tokens=True) for answers in expected]
    assert [output["text"] for output in outputs] == texts


@pytest.mark.parametrize(
    ("name", "turn"),
    [("google-t5/t5-small", 3), ("google/flan-t5-small", 4), ("openai-community/gpt2", 5)],
)
def test_real_models_give_the_same_text(name, turn, tmp_path):
    prompts = [
        "translate English to German: The house is wonderful, and the train is late again.",
        "Question: what is the capital of France? Answer:",
    ]
    searches = [{"max_tokens": 20}, {"max_tokens": 12, "num_beams": 4}]
    rows = [{"prompt": prompt, **search} for prompt in prompts for search in searches]
    check_text(hub_folder(name), rows, tmp_path, turn)


ARTICLE = (
    "The town's old dam will be rebuilt next spring, the council said on Tuesday, after engineers "
    "found cracks in its spillway. The work will take two years and cost 40 million pounds. About "
    "300 people who live below the dam will be offered other homes while the reservoir is drained. "
    "Anglers have complained that the lake's trout will be lost, and the council has promised to "
    "move the fish to a nearby river. The dam was built in 1911 and last repaired in 1968."
)


def test_bart_summarises_with_the_checkpoints_own_search(tmp_path):
    rows = [{"prompt": ARTICLE, "max_tokens": 141}]
    if EXHAUSTIVE:
        rows.append({"prompt": ARTICLE[:250], "max_tokens": 30, "min_tokens": 5})
    check_text(hub_folder("facebook/bart-large-cnn"), rows, tmp_path, 0)


def test_a_real_chat_model_gives_the_same_reply(tmp_path):
    question = {"role": "user", "content": "What is the capital of France?"}
    follow_up = [{"role": "assistant", "content": "Paris."}, {"role": "user", "content": "Spain?"}]
    rows = [{"messages": chat, "max_tokens": 16} for chat in ([question], [question, *follow_up])]
    check_text(hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), rows, tmp_path, 2)


def whole_distributions(output, vocabulary):
    """[answer tokens, vocabulary] of a checkpoint without a tokenizer."""
    positions = output["logprobs"]["top_logprobs"]
    return torch.tensor([[top[f"token_id:{id}"] for id in range(vocabulary)] for top in positions])


def scored_rows(lengths, tokens):
    fields = {"max_tokens": tokens, "ignore_eos": True, "logprobs": 1000}
    return [{"prompt": prompt, **fields} for prompt in random_prompts(lengths)]


BIT_MODELS = ALL_MODELS if EXHAUSTIVE else ["t5-odd", "gemma3-text", "qwen3-moe-mixed"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", BIT_MODELS)
def test_logits_are_the_same_to_the_bit_however_they_are_run(name, dtype, tiny_model, tmp_path):
    folder = variant(tiny_model(name), tmp_path / "model", tokenizer=False)
    rows = scored_rows([3, 150, 37], 4)
    crowd = [{"prompt": prompt, "max_tokens": 5} for prompt in random_prompts([2, 9, 30] * 25, 1)]
    crowd.append({"prompt": rows[1]["prompt"][:77], "max_tokens": 1})

    def run(rows, placement, threads):
        return run_placed(folder, rows, tmp_path, placement, "--threads", threads, dtype=dtype)

    expected = run(rows, (1, "cpu"), 1)
    assert run(rows[:1], (1, "disk"), 3) == expected[:1]
    assert run(rows[1:2], (3, "cpu"), 1) == expected[1:2]
    assert run(crowd + rows[::-1], (2, "disk"), 2)[:-4:-1] == expected


def errors(folder, scratch, dtype, lengths):
    """Errors of log-probabilities against float32: ours, and transformers' own."""
    rows = scored_rows(lengths, 12)
    outputs = run_placed(folder, rows, scratch, (1, "cpu"), dtype=dtype)
    peer = load_reference(folder, dtype=dtype)
    ours, theirs = [], []
    for row, output in zip(rows, outputs, strict=True):
        exact = logprobs(reference(folder), row["prompt"], output["token_ids"])
        ours.append(whole_distributions(output, exact.shape[1]) - exact)
        theirs.append(logprobs(peer, row["prompt"], output["token_ids"]) - exact)
    return torch.cat(ours), torch.cat(theirs)


@pytest.mark.parametrize("name", ALL_MODELS if EXHAUSTIVE else ALL_MODELS[::4])
def test_bfloat16_is_about_as_close_to_float32_as_in_transformers(name, tiny_model, tmp_path):
    folder = variant(tiny_model(name), tmp_path / "model", tokenizer=False)
    ours, theirs = errors(folder, tmp_path, "bfloat16", [5, 20, 60, 11])
    print(f"{name}: error ratio {ours.norm() / theirs.norm():.2f}")
    assert ours.norm() <= 1.5 * theirs.norm()
