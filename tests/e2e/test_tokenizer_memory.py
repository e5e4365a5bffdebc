"""The bounds that --max-memory's account assumes for tokenizers."""

import json
import random

import pytest
from test_chat_templates import TEMPLATES
from test_tokenizers import prepare
from tiny_tokenizers import SENTENCES
from tokenizer_tools import ask

MIB = 2**20
SIZE = MIB // 2
SENTENCEPIECE_ALONE = " alone"


def prepare_files(name, folder):
    prepare(name.removesuffix(SENTENCEPIECE_ALONE), folder)
    if name.endswith(SENTENCEPIECE_ALONE):
        (folder / "tokenizer.json").unlink()
    return folder


def filled(unit):
    return unit * (SIZE // len(unit.encode()))


@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "google-t5/t5-small",
        "google-t5/t5-small alone",
        "qwen2",
        "llama-bpe",
        "llama-bpe alone",
        "llama-unigram",
        "m2m100",
        "tekken",
    ],
)
def test_encoding_holds_at_most_16_bytes_for_each_byte(name, tmp_path):
    letters = "".join(random.Random(0).choices("chocolate", k=SIZE))
    units = [" ".join(SENTENCES), "m", " ", "a\t", "生活", "1234567890", "🦜"]
    texts = [letters, *map(filled, units), "a" * (SIZE - 300) + "ﷺ" * 100]
    growing = [filled("ﷺ"), filled("ﷺ" * 500 + "</s>"), filled("\U0001d160")]
    questions = [{"memory": {"encode": text}} for text in [*texts, *growing]]
    answers = ask(prepare_files(name, tmp_path), questions)
    for text, answer in zip([*texts, *growing], answers, strict=True):
        # Without the fixed 1 MiB, so that the bound holds for longer texts too.
        assert answer["peak"] <= 16 * SIZE, text[:10]
        assert "error" not in answer or (text in growing and "a quarter longer" in answer["error"])


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("openai-community/gpt2", 50257),
        ("google-t5/t5-small", 32100),
        ("google-t5/t5-small alone", 32100),
        ("FacebookAI/xlm-roberta-base", 250002),
        ("m2m100", 600),
        ("tekken", 600),
    ],
)
def test_a_tokenizer_holds_at_most_192_bytes_for_each_token(name, tokens, tmp_path):
    [answer] = ask(prepare_files(name, tmp_path), [{"memory": {"load": True}}])
    assert answer["held"] <= 192 * tokens + MIB
    assert answer["peak"] <= 256 * tokens + 2 * MIB


@pytest.mark.parametrize(
    ("template", "fits"),
    [
        (TEMPLATES[1], True),
        ("{{ text[0] ~ text[::-1] ~ text.replace(' ', '_') ~ text.count(' ') }}", True),
        ("{{ text | tojson }}", True),
        ("{{ text.split(' ') | length }}", False),
        ("{% for letter in text %}{% endfor %}", False),
    ],
    ids=["chat", "strings", "json", "split", "letters"],
)
def test_rendering_a_template_takes_memory_in_proportion_to_its_input(template, fits):
    text = "a \n" * (MIB // 3)
    variables = {"text": text} if template != TEMPLATES[1] else {}
    variables["messages"] = [] if variables else [{"role": "user", "content": text}]
    [answer] = ask(".", [{"memory": {"template": template, "with": variables}}])
    assert ("error" not in answer) == fits, answer
    assert answer["peak"] <= 20 * len(json.dumps(variables)) + 4 * MIB
