"""What a translation model is given, what is copied around it, and with which settings."""

import json
import math
import shutil

import pytest
import transformers
from harness import batch, plan, spillway, write_json
from oracle import generate, variant

from bench import sentences as benchmark

EXACT = ("--dtype", "float32", "--return-token-ids")
SENTENCES = [
    "The U.S. Senate passed the bill.",
    "See https://example.org/a?b=1 today.",
    "Am 3. Oktober ist Feiertag.",
]
PREFIX = "translate English to German: "
TASK = {"num_beams": 4, "early_stopping": True, "no_repeat_ngram_size": 1}
EN_TO_DE = ("--from", "en", "--to", "de")


@pytest.fixture
def t5(tiny_model, tmp_path):
    tasks = {
        "translation_en_to_de": {"prefix": PREFIX, **TASK},
        "translation_en_to_fr": {"prefix": "translate English to French: "},
    }
    return variant(tiny_model("t5"), tmp_path / "t5", config={"task_specific_params": tasks})


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("m2m100", "de", "fr"),
        ("nllb", "deu_Latn", "fra_Latn"),
        ("mbart", "de_DE", "fr_XX"),
        ("marian", None, None),
    ],
)
def test_a_doubtful_boundary_is_not_cut(name, source, target, tiny_model, tmp_path):
    fields = {"source_lang": source, "target_lang": target, "max_tokens": 1}
    rows = [{"prompt": text, **fields} for text in [*SENTENCES, " ".join(SENTENCES)]]
    *apart, paragraph = batch(tiny_model(name), rows, tmp_path, *EXACT)
    whole = batch(tiny_model(name), rows[:-1], tmp_path, *EXACT, "--no-sentence-split")
    prompts = [output["prompt_token_ids"] for output in whole]
    assert [output["prompt_token_ids"] for output in apart] == prompts
    assert paragraph["prompt_token_ids"] == [id for prompt in prompts for id in prompt]


@pytest.mark.parametrize("flags", [(), ("--no-sentence-split",)])
def test_text_without_letters_is_copied(flags, t5, tmp_path):
    lines = ["*" * 21, "```", "```python", "| --- | --- |", "  3.14", "2024-01-31 12:00"]
    source, target = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text("\n".join(lines) + "\n")
    spillway("batch", t5, "--input", source, "--output", target, *EN_TO_DE, *flags)
    assert target.read_text() == source.read_text()
    assert spillway("run", t5, lines[0], *EN_TO_DE, *flags).stdout == lines[0] + "\n"


def test_lines_without_letters_keep_their_place_in_a_text(tiny_model, tmp_path):
    layout = "*****\n# {}\n\n```python\n```\n- {} 1997.\n| --- |\n"
    sentences = ["Hi Sam", "The train is delayed."]
    fields = {"source_lang": "en", "target_lang": "fr", "logit_bias": {2: 100}}
    rows = [{"prompt": text, "min_tokens": 4, **fields} for text in sentences]
    rows.append({"prompt": layout.format(*sentences), "min_tokens": 8, **fields})
    *apart, whole = batch(tiny_model("m2m100"), rows, tmp_path, *EXACT)
    assert whole["text"] == layout.format(*(output["text"] for output in apart))


def test_a_tasks_search_settings_are_defaults_for_its_language_pair(t5, tmp_path):
    row = {"prompt": "The train is late.", "max_tokens": 12}
    prompt = transformers.AutoTokenizer.from_pretrained(t5)(PREFIX + row["prompt"]).input_ids
    pair = {"source_lang": "en", "target_lang": "de"}
    rows = [row | pair, row | pair | {"num_beams": 1}, row | {"prompt": prompt}]
    expected = [
        generate(t5, prompt, row | search)[0] for search in (TASK, TASK | {"num_beams": 1}, {})
    ]
    assert len({tuple(tokens) for tokens in expected}) == 3
    assert [output["token_ids"] for output in batch(t5, rows, tmp_path, *EXACT)] == expected
    (flagged,) = batch(t5, [row], tmp_path, *EXACT, *EN_TO_DE, "--num-beams", 1)
    assert flagged["token_ids"] == expected[1]


def test_the_plan_holds_a_tasks_beams(t5):
    assert plan(t5, *EN_TO_DE)["workload"]["sequences"] == 4
    assert plan(t5, "--from", "en", "--to", "fr")["workload"]["sequences"] == 1


@pytest.mark.parametrize(
    ("trained", "refused"),
    [("en", {"fr", "es"}), ("eng", {"fr", "es"}), ("en+es", {"fr"}), ("mul", set())],
)
def test_marian_with_target_tags_refuses_another_source(trained, refused, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("marian"), tmp_path / "model")
    vocabulary = json.loads((folder / "vocab.json").read_text())
    write_json(folder / "vocab.json", vocabulary | {">>deu<<": len(vocabulary)})
    config = folder / "tokenizer_config.json"
    write_json(config, json.loads(config.read_text()) | {"source_lang": trained})

    sources = [None, "en", "eng", "fr", "es"]
    rows = [{"prompt": "Hi", "source_lang": source, "max_tokens": 1} for source in sources]
    outputs = batch(folder, rows, tmp_path, "--to", "deu", status=3 if refused else 0)
    messages = [output.get("message", "") for output in outputs]
    named = {code for code, text in zip(sources, messages, strict=True) if "source_lang" in text}
    assert named == refused


def test_the_benchmark_counts_wrong_cuts_and_missed_boundaries(tmp_path):
    labelled = ["A heading", "It rained. Roads flooded.", "Ask Sam.", "Bob knows.", "We left."]
    treebank = tmp_path / "en_test.conllu"
    treebank.write_text("".join(f"# text = {sentence}\n\n" for sentence in labelled))
    score = benchmark.measure("en", [treebank])
    assert (score.sentences, score.boundaries) == (5, 3)
    assert [error.split("‖")[1][:3] for error in score.wrong + score.missed] == ["Roa", "Bob"]


@pytest.mark.parametrize(
    "setting", [{"length_penalty": math.nan}, {"sequence_bias": [[[5], math.inf]]}]
)
def test_a_task_setting_that_is_not_finite_is_refused_by_name(setting, tiny_model, tmp_path):
    config = {"task_specific_params": {"translation_en_to_de": {"prefix": PREFIX, **setting}}}
    folder = variant(tiny_model("t5"), tmp_path / "t5", tokenizer=False, config=config)
    (name,) = setting
    assert f"`{name}`" in spillway("run", folder, "Hi", *EN_TO_DE, status=2).stderr
