"""Each peer is a program that takes one file: a pickled Job, or a pickled Conversion."""

import json
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.checkpoints import Checkpoint

Batch = list[list[int]]


@dataclass(frozen=True)
class Job:
    model: Path
    prompts: Batch  # longest first, so that batches need little padding
    answer_tokens: int
    threads: int
    output: Path
    beams: int = 1
    batch_size: int = 1
    mode: str = ""
    weight_budget: int | None = None  # None if the model is to be in memory
    quantized: bool = False


@dataclass(frozen=True)
class Conversion:
    checkpoint: Checkpoint
    folder: Path
    quantized: bool


# Answers each prompt of a batch with that many tokens.
Generate = Callable[[Batch, int], Batch]


def main(
    load: Callable[[Job], Generate], convert: Callable[[Conversion], None] | None = None
) -> None:
    job = pickle.loads(Path(sys.argv[1]).read_bytes())
    if isinstance(job, Conversion) and convert:
        return convert(job)
    generate = load(job)
    if job.answer_tokens > 1:
        generate([job.prompts[0][:8]], 2)  # lazy loading and set-up do not count as work
    print("peer: loaded", file=sys.stderr, flush=True)
    with job.output.open("w") as output:
        for first in range(0, len(job.prompts), job.batch_size):
            for tokens in generate(job.prompts[first : first + job.batch_size], job.answer_tokens):
                answer = {"token_ids": tokens, "usage": {"completion_tokens": len(tokens)}}
                print(json.dumps({"output": answer}), file=output)
