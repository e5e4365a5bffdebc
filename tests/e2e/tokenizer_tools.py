"""Varied text, and a way to put questions to Spillway's tokenizer."""

import argparse
import functools
import json
import random
import subprocess
import unicodedata
from pathlib import Path

from harness import SPILLWAY
from huggingface_hub import snapshot_download
from tiny_tokenizers import SENTENCES

TOKENIZE = SPILLWAY.parent / "tests" / "tokenize"

# Latin, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, Hangul, kana, Han, full width, emoji.
SCRIPTS = (
    (0x21, 0x7E), (0xA1, 0x24F), (0x370, 0x3FF), (0x400, 0x4FF), (0x591, 0x5F4), (0x600, 0x6FF),
    (0x900, 0x97F), (0xE01, 0xE5B), (0x1100, 0x11FF), (0xAC00, 0xD7A3), (0x3041, 0x30FF),
    (0x4E00, 0x9FFF), (0xFF01, 0xFFEE), (0x1F300, 0x1FAFF),
)  # fmt: skip
SPACES = (
    *[" "] * 20, *[""] * 4, "  ", "   ", " " * 9, "\t", "\n", "\n\n", "\r\n", " \n ", "\r", "\v",
    "\xa0", "\x85", "\x1c", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff",
)  # fmt: skip
ODDITIES = (
    "done.</s>", "a<s>b", "<unk>", "<pad>", "<mask>", "<|endoftext|>", "<|im_start|>", "<|im_",
    "<extra_id_7>", "<0x41>", "__fr__", "fra_Latn", "de_DE", ">>fra<<", "▁", "▁x", "Ġ", "\0",
    "\x7f", "\ufffd", "e\u0301", "a\u0323\u0307", "ﬁ", "½", "²", "Ⅷ", "ﷺ", "ｶﾞ", "İ", "ſ", "'ſ",
    "👨‍👩‍👧", "🇫🇷", "👍🏽", "❤️", "don't", "I'LL", "it 's", "n't", "'", ".", ",", "?", "...",
    "3.50", "1234567", "http://example.com/a?b=c&d=%20", "a" * 40,
)  # fmt: skip


def ask(folder, questions):
    """One answer for each question; see tests/tools/tokenize.cpp."""
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    done = subprocess.run([TOKENIZE, folder], input=lines.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def hub_tokenizer(name):
    wanted = ["config.json", "tokenizer*", "special_tokens*", "vocab.json", "merges.txt", "*.model"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))


@functools.cache
def letters(first, last):
    """Characters of Unicode 3.2, or emoji: what each library's tables agree on."""
    tables = unicodedata if first >= 0x1F300 else unicodedata.ucd_3_2_0
    every = map(chr, range(first, last + 1))
    return [letter for letter in every if tables.category(letter) not in ("Cn", "Cs")]


@functools.cache
def varied_lines(count):
    rng = random.Random(0)
    words = " ".join(SENTENCES).split()
    code = Path(argparse.__file__).read_text().splitlines()

    def part():
        kind = rng.random()
        if kind < 0.5:
            return rng.choice(words)
        if kind < 0.65:
            return rng.choice(ODDITIES)
        if kind < 0.72:
            return rng.choice(code)
        span = rng.choice(SCRIPTS) if kind < 0.97 else (0, 0xFFFF)
        return "".join(rng.choices(letters(*span), k=rng.randint(1, 8)))

    def line():
        start = rng.choice(SPACES) if rng.random() < 0.2 else ""
        return start + "".join(part() + rng.choice(SPACES) for _ in range(rng.randint(0, 14)))

    return [line() for _ in range(count)]
