"""Times encoding on one thread against the `tokenizers` library, and its growth with length."""

import argparse
import os
import random
import shutil
import string
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer

from bench.console import markdown, run
from bench.store import REPOSITORY, scratch_folder

# The tests' own varied text and small tokenizers.
sys.path.append(str(REPOSITORY / "tests" / "e2e"))
from tiny_tokenizers import write_tokenizer
from tokenizer_tools import ask, hub_tokenizer, varied_lines

COLUMNS = [
    "tokenizer",
    "MB/s",
    "peer MB/s",
    "load ms",
    "peer load ms",
    "0.1 MB",
    "1 MB",
    "1 MB of a",
]

# A name with a slash is on the Hub; the others are trained on the spot.
TOKENIZERS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "qwen2",
    "llama-bpe",
    "nllb",
]
SENTENCEPIECE_TOO = ["google-t5/t5-small", "llama-bpe", "nllb"]


def peer_seconds(folder: Path, lines: list[str]) -> tuple[float, float]:
    """To load, and to encode through the library's fastest call, which skips offsets."""
    start = time.process_time()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    loaded = time.process_time()
    tokenizer.encode_batch_fast(lines)
    return loaded - start, time.process_time() - loaded


def row(name: str, folder: Path, lines: list[str], peer: tuple[float, float]) -> list[str]:
    word = "".join(random.Random(0).choices(string.ascii_lowercase, k=1_000_000))
    jobs = [lines, [word[:100_000]], [word], ["a" * len(word)]]
    load, varied, *words = ask(folder, [{"load": True}, *({"time": texts} for texts in jobs)])
    megabytes = sum(len(line.encode()) for line in lines) / 1e6
    return [
        name,
        f"{megabytes / varied:.1f}",
        f"{megabytes / peer[1]:.1f}",
        *(f"{1000 * seconds:.0f}" for seconds in (load, peer[0], *words)),
    ]


def main() -> None:
    argparse.ArgumentParser("./dev bench tokenizing", description=__doc__).parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    lines = varied_lines(10_000)
    rows = []
    for name in TOKENIZERS:
        with scratch_folder() as folder:
            if "/" in name:
                shutil.copytree(hub_tokenizer(name), folder, dirs_exist_ok=True)
            else:
                write_tokenizer(name, folder)
            peer = peer_seconds(folder, lines)
            rows.append(row(name, folder, lines, peer))
            if name in SENTENCEPIECE_TOO:
                (folder / "tokenizer.json").unlink()
                rows.append(row(f"{name}, sentencepiece", folder, lines, peer))
    print(markdown(COLUMNS, rows))


if __name__ == "__main__":
    run(main)
