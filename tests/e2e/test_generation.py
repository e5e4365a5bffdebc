"""Request fields, checkpoints' generation settings and translation, against transformers."""

import collections
import itertools
import random

import pytest
import torch
import transformers
from harness import batch, spillway
from oracle import (
    EXHAUSTIVE,
    config_of,
    generate,
    listed,
    logprobs,
    random_prompts,
    reference,
    token_ids,
    variant,
)
from safetensors.torch import load_file, save_file
from tiny_models import CONTEXT

EXACT = ("--dtype", "float32", "--return-token-ids")


def run(folder, rows, scratch, *args, **options):
    return batch(folder, rows, scratch, *EXACT, *args, **options)


def tokenizer_of(folder, **options):
    return transformers.AutoTokenizer.from_pretrained(folder, **options)


def random_search(rng, end_token):
    choices = {
        "max_tokens": [1, 2, 7, 15],
        "num_beams": [1, 2, 3, 5],
        "length_penalty": [None, 0, -1, 0.6, 2],
        "early_stopping": [None, True, False, "never"],
        "repetition_penalty": [None, None, 0.7, 1.5],
        "no_repeat_ngram_size": [None, None, 1, 2],
        "logit_bias": [None, {end_token: 4}, {end_token: 7, 9: 5, 10: 5.5}],
    }
    row = {name: value for name in choices if (value := rng.choice(choices[name])) is not None}
    row["n"] = rng.randint(1, row["num_beams"])
    return row | ({"min_tokens": 4} if row["max_tokens"] > 4 and rng.random() < 0.3 else {})


@pytest.mark.parametrize("name", ["mt5", "opt"])
def test_searches_with_random_settings_equal_transformers(name, tiny_model, tmp_path):
    folder = variant(tiny_model(name), tmp_path / "model", tokenizer=False)
    rng, end_token = random.Random(0), config_of(folder)["eos_token_id"]
    prompts = random_prompts([rng.randint(1, 12) for _ in range(600 if EXHAUSTIVE else 50)])
    rows = [{"prompt": prompt, **random_search(rng, end_token)} for prompt in prompts]
    for row, output in zip(rows, run(folder, rows, tmp_path), strict=True):
        assert token_ids(output) == generate(folder, row["prompt"], row), row


BART_SEARCH = {
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 2,
    "num_beams": 3,
    "length_penalty": 2.0,
    "min_length": 8,
    "no_repeat_ngram_size": 2,
    "early_stopping": True,
}


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_the_checkpoints_search_applies_from_either_file(file, tiny_model, tmp_path):
    places = {"config": BART_SEARCH, "generation": False}
    places = places if file == "config.json" else {"generation": BART_SEARCH}
    folder = variant(tiny_model("bart"), tmp_path / "model", **places)
    searches = [{}, {"logit_bias": {2: 30}}, {"num_beams": 1}, {"logprobs": 1}, {"max_tokens": 1}]
    rows = [{"prompt": [0, 20, 30, 2], "max_tokens": 12, **search} for search in searches]
    outputs = run(folder, rows, tmp_path)
    for row, output in zip(rows, outputs, strict=True):
        assert token_ids(output) == generate(tiny_model("bart"), row["prompt"], row, **BART_SEARCH)
    assert [output["finish_reason"] for output in outputs[:2]] == ["length", "stop"]


def test_the_checkpoints_bans_and_biases_apply(tiny_model, tmp_path):
    prompt, plain = [7, 8, 9], tiny_model("llama")
    first = generate(plain, prompt, {"max_tokens": 6})[0]
    settings = [
        {"begin_suppress_tokens": first[:1]},
        {"bad_words_ids": [first[1:3], [2]], "suppress_tokens": [11], "renormalize_logits": True},
        {"sequence_bias": [[[first[0], 12], 30.0], [[13], 3.0]], "eos_token_id": [2, 12, 13]},
    ]
    rows = [{"prompt": prompt, "max_tokens": 8, "num_beams": beams} for beams in (1, 3)]
    for index, generation in enumerate(settings):
        folder = variant(plain, tmp_path / str(index), generation=generation)
        expected = [generate(folder, prompt, row) for row in rows]
        assert expected[0][0][:6] != first
        assert [token_ids(output) for output in run(folder, rows, tmp_path)] == expected


def test_a_generation_setting_that_is_not_implemented_is_refused(tiny_model, tmp_path):
    folder = variant(tiny_model("gpt2"), tmp_path / "model", generation={"penalty_alpha": 0.6})
    assert "penalty_alpha" in spillway("run", folder, "Hi", status=2).stderr


def test_a_row_beats_the_command_line_which_beats_the_checkpoint(tiny_model, tmp_path):
    folder = variant(tiny_model("gpt2"), tmp_path / "model", generation={"min_new_tokens": 9})
    ends_at_once = {"prompt": "Hi", "logit_bias": {config_of(folder)["eos_token_id"]: 100}}

    def lengths(rows, *args):
        return [len(output["token_ids"]) for output in run(folder, rows, tmp_path, *args)]

    assert lengths([ends_at_once]) == [10]
    assert lengths([ends_at_once, ends_at_once | {"min_tokens": 2}], "--min-tokens", 5) == [6, 3]


def test_samples_follow_the_distribution_that_transformers_draws_from(tiny_model, tmp_path):
    folder, prompt = tiny_model("llama"), [1, 40, 41]
    settings = {"temperature": 2.0, "top_k": 30, "top_p": 0.8, "min_p": 0.05}
    rows = [
        {"prompt": prompt, "max_tokens": 1, "n": 100, "seed": seed, **settings}
        for seed in range(50)
    ]
    drawn = [ids[0] for output in run(folder, rows, tmp_path) for ids in token_ids(output)]
    report = {"output_scores": True, "return_dict_in_generate": True}
    theirs = reference(folder).generate(
        torch.tensor([prompt]), do_sample=True, max_new_tokens=1, **settings, **report
    )
    expected = theirs.scores[0][0].softmax(-1) * len(drawn)
    counts = torch.bincount(torch.tensor(drawn), minlength=len(expected))
    assert (expected > 0).sum() > 3
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()


@pytest.mark.parametrize("name", ["qwen2", "t5"])
def test_answers_do_not_depend_on_their_neighbours(name, tiny_model, tmp_path):
    searches = [{}, {"num_beams": 3}, {"temperature": 1.5, "seed": 7, "n": 2}]
    short, long = random_prompts([2, 40])
    prompts = [{"prompt": short, "repetition_penalty": 1.3}, {"prompt": long}]
    rows = [{"max_tokens": 10, **a, **b} for a, b in itertools.product(prompts, searches)]
    together = run(tiny_model(name), rows, tmp_path)
    assert run(tiny_model(name), rows[::-1], tmp_path) == together[::-1]
    for index in (0, 2, 4):
        assert run(tiny_model(name), [rows[index]], tmp_path) == [together[index]]
    assert len({str(ids) for ids in token_ids(together[2])}) == 2


def test_presence_and_frequency_penalties_count_the_answer_so_far(tiny_model, tmp_path):
    folder, prompt = tiny_model("gpt2"), [9, 9, 10]
    biases = {9: 14, 10: 13, 11: 12}
    penalties = {"presence_penalty": 1.5, "frequency_penalty": 0.7}
    row = {"prompt": prompt, "max_tokens": 30, "logit_bias": biases, **penalties}
    (answer,) = token_ids(run(folder, [row], tmp_path)[0])
    for at, scores in enumerate(logprobs(reference(folder), prompt, answer)):
        for token, bias in biases.items():
            scores[token] += bias
        for token, count in collections.Counter(answer[:at]).items():
            scores[token] -= 1.5 + 0.7 * count
        assert scores.argmax() == answer[at]


def test_echo_scores_the_prompt_and_every_answer(tiny_model, tmp_path):
    folder, text = tiny_model("gpt2"), "The train is late, and the tea is cold."
    searches = [{"max_tokens": 0}, {"num_beams": 3, "n": 2}, {"temperature": 2, "n": 2, "seed": 1}]
    rows = [{"prompt": text, "echo": True, "logprobs": 2, "max_tokens": 5, **s} for s in searches]
    outputs = run(folder, rows, tmp_path)
    assert (outputs[0]["text"], outputs[0]["token_ids"]) == (text, [])
    for answer in itertools.chain.from_iterable(map(listed, outputs)):
        first, *rest = answer["prompt_token_ids"] + answer["token_ids"]
        expected = logprobs(reference(folder), [first], rest)[range(len(rest)), rest].tolist()
        assert answer["text"].startswith(text)
        assert answer["logprobs"]["token_logprobs"] == pytest.approx([None, *expected], abs=1e-3)


@pytest.mark.parametrize("beams", [1, 3])
def test_an_answer_ends_before_a_stop_string(beams, tiny_model, tmp_path):
    folder = tiny_model("polylm")
    row = {"prompt": "The train", "max_tokens": 20, "num_beams": beams, "length_penalty": 0}
    text = run(folder, [row], tmp_path)[0]["text"]
    stop = text[12:18]
    (output,) = run(folder, [row | {"stop": ["never said", stop]}], tmp_path)
    assert (output["text"], output["finish_reason"]) == (text[: text.index(stop)], "stop")
    assert len(output["token_ids"]) < 20


def test_a_continuation_keeps_its_first_space(tiny_model, tmp_path):
    folder = tiny_model("llama")
    word = next(id for piece, id in tokenizer_of(folder).get_vocab().items() if piece == "▁the")
    row = {"prompt": "one", "max_tokens": 1, "logit_bias": {word: 100}, "echo": True}
    assert run(folder, [row], tmp_path)[0]["text"] == "one the"


def test_an_id_without_a_token_gives_no_text_and_one_without_a_row_fails_alone(
    tiny_model, tmp_path
):
    rows = config_of(tiny_model("opt"))["vocab_size"]
    spare = {"prompt": "Hi", "max_tokens": 2, "logit_bias": {rows - 1: 100}, "logprobs": 1}
    picked, missing = run(tiny_model("opt"), [spare, {"prompt": [5, rows]}], tmp_path, status=3)
    assert (picked["text"], picked["token_ids"]) == ("", [rows - 1] * 2)
    assert str(rows) in missing["message"]


def test_a_nan_fails_only_the_requests_that_meet_it(tiny_model, tmp_path):
    folder = variant(tiny_model("llama"), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][77, 3] = float("nan")
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    rows = [{"prompt": [5, 77]}, {"prompt": [77, 6], "num_beams": 2}, {"prompt": [5, 6]}]
    *failed, fine = run(folder, rows, tmp_path, "--max-tokens", 3, status=3)
    assert all("NaN" in error["message"] for error in failed)
    assert token_ids(fine) == generate(tiny_model("llama"), [5, 6], {"max_tokens": 3})


@pytest.mark.parametrize(("name", "longest"), [("gpt2", CONTEXT - 1), ("bart", CONTEXT)])
def test_prompts_that_do_not_fit_fail_alone_unless_cut(name, longest, tiny_model, tmp_path):
    lengths = [CONTEXT - 1, CONTEXT, CONTEXT + 1, 5000]
    rows = [{"prompt": prompt, "max_tokens": 3} for prompt in random_prompts(lengths)]
    outputs = run(tiny_model(name), rows, tmp_path, status=3)
    for length, output in zip(lengths, outputs, strict=True):
        if length <= longest:
            assert output["finish_reason"] == "length"
        else:
            assert f"{length} tokens" in output["message"]
            assert f"context length is {CONTEXT}" in output["message"]
    cut = run(
        tiny_model(name), [{"prompt": "tea " * 900}], tmp_path, "--truncate", "--max-tokens", 3
    )
    if name == "bart":
        expected = tokenizer_of(tiny_model(name))("tea " * 900, truncation=True, max_length=CONTEXT)
        assert cut[0]["prompt_token_ids"] == expected["input_ids"]
    assert len(cut[0]["token_ids"]) == 3


PAIRS = {
    "m2m100": [("fr", "en"), ("en", "zh")],
    "nllb": [("fra_Latn", "eng_Latn"), ("eng_Latn", "zho_Hans")],
    "mbart": [("fr_XX", "en_XX"), ("en_XX", "ro_RO")],
}


@pytest.mark.parametrize("name", PAIRS)
def test_each_row_has_its_own_languages(name, tiny_model, tmp_path):
    folder, text = tiny_model(name), "La vie est comme une boîte de chocolat."
    rows = [
        {"prompt": text, "source_lang": source, "target_lang": target, "num_beams": beams}
        for (source, target), beams in itertools.product(PAIRS[name], (1, 3))
    ]
    for row, output in zip(rows, run(folder, rows, tmp_path, "--max-tokens", 9), strict=True):
        tokenizer = tokenizer_of(folder, src_lang=row["source_lang"])
        code = f"__{row['target_lang']}__" if name == "m2m100" else row["target_lang"]
        place = "decoder_start_token_id" if name == "mbart" else "forced_bos_token_id"
        target = {place: tokenizer.convert_tokens_to_ids(code)}
        prompt = tokenizer(text)["input_ids"]
        (expected,) = generate(folder, prompt, row | {"max_tokens": 9}, **target)
        assert (output["prompt_token_ids"], output["token_ids"]) == (prompt, expected)
        assert code not in output["text"]


def test_unknown_and_missing_languages_are_refused_with_suggestions(tiny_model, tmp_path):
    targets = ["fra_Latn", "xxx", None]
    rows = [{"prompt": "Hi", "source_lang": "en", "target_lang": target} for target in targets]
    rows.append({"prompt": "Hi", "target_lang": "fr"})
    errors = [error["message"] for error in run(tiny_model("m2m100"), rows, tmp_path, status=3)]
    assert "fra_Latn" in errors[0] and "fr" in errors[0].replace("fra_Latn", "")
    assert "xxx" in errors[1] and "target_lang" in errors[2] and "source_lang" in errors[3]
    for name in ("marian", "gpt2"):
        assert (
            "target_lang" in spillway("run", tiny_model(name), "Hi", "--to", "zu", status=2).stderr
        )


def test_the_checkpoints_maximum_length_does_not_cut_a_translation(tiny_model, tmp_path):
    folder = variant(tiny_model("m2m100"), tmp_path / "model", generation={"max_length": 20})
    row = {"prompt": "Hi", "source_lang": "en", "target_lang": "fr", "logit_bias": {2: 100}}
    whole, cut = run(folder, [row | {"min_tokens": 249}, row | {"logit_bias": {2: -100}}], tmp_path)
    assert (len(whole["token_ids"]), whole["finish_reason"]) == (250, "stop")
    assert (len(cut["token_ids"]), cut["finish_reason"]) == (CONTEXT - 1, "length")


@pytest.mark.parametrize(
    ("language", "sentences", "breaks"),
    [
        ("en", ["Hi Sam.", "The train is late.", "Dr. Lee paid 3.50 for tea."], ["  ", "\n\n"]),
        ("zh", ["生活就像一盒巧克力。", "火车晚点了。", "世界。"], ["", "\n"]),
    ],
)
def test_sentences_are_translated_apart_and_joined(
    language, sentences, breaks, tiny_model, tmp_path
):
    def join(parts, breaks):
        return "".join(part + gap for part, gap in zip(parts, [*breaks, ""], strict=True))

    folder = tiny_model("m2m100")
    options = ("--from", language, "--to", "fr", "--min-tokens", 6, "--logit-bias", '{"2": 100}')
    rows = [{"prompt": text} for text in (join(sentences, breaks), *sentences, "", " ", "\t")]
    whole, *parts = run(folder, [rows[0] | {"min_tokens": 18}, *rows[1:]], tmp_path, *options)
    texts = [part["text"] for part in parts[:3]]
    spaced = [gap or " " * texts[0][-1].isascii() for gap in breaks]
    assert whole["text"] == join(texts, spaced)
    assert whole["token_ids"] == [id for part in parts[:3] for id in part["token_ids"]]
    assert [(blank["text"], blank["token_ids"]) for blank in parts[3:]] == [("", [])] * 3
    (unsplit,) = run(folder, rows[:1], tmp_path, *options, "--no-sentence-split")
    assert len(unsplit["token_ids"]) == 7


def test_a_text_is_not_split_for_an_answer_in_its_own_language(tiny_model, tmp_path):
    folder, text = tiny_model("mbart"), "Hi Sam. The train is late."
    row = {"prompt": text, "source_lang": "en_XX", "target_lang": "en_XX", "max_tokens": 2}
    (output,) = run(folder, [row], tmp_path)
    assert output["prompt_token_ids"] == tokenizer_of(folder, src_lang="en_XX")(text)["input_ids"]


def test_a_checkpoint_that_samples_with_beams_needs_a_choice(tiny_model, tmp_path):
    both = {"do_sample": True, "num_beams": 3}
    folder = variant(tiny_model("gpt2"), tmp_path / "model", generation=both)
    message = spillway("run", folder, "Hi", status=2).stderr
    assert "checkpoint" in message and "--num-beams" in message
    rows = [{"prompt": "Hi", "num_beams": 3}, {"prompt": "Hi", "temperature": 1}]
    assert len(run(folder, rows, tmp_path, "--max-tokens", 2)) == 2


def test_run_says_when_an_answer_is_cut_short_of_max_tokens(tiny_model):
    def warns(max_tokens):
        args = ("run", tiny_model("gpt2"), "Hi", "--ignore-eos", "--max-tokens", max_tokens)
        return "cut" in spillway(*args).stderr.split("loaded")[-1]

    assert warns(CONTEXT + 1) and not warns(5)
