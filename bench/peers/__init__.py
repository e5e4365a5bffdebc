"""Each peer is a program: `run JOB.json`, and `convert FROM TO` if it has a format of its own."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Batch = list[list[int]]


@dataclass(frozen=True)
class Job:
    model: str
    prompts: Batch  # longest first, so that batches need little padding
    answer_tokens: int
    beams: int
    batch_size: int
    mode: str
    threads: int
    weight_budget: int | None  # None if the model is to be in memory
    output: str


# Answers each prompt of a batch with that many tokens.
Generate = Callable[[Batch, int], Batch]


def main(
    load: Callable[[Job], Generate], convert: Callable[[Path, Path], None] | None = None
) -> None:
    verb, *paths = sys.argv[1:]
    if verb == "convert" and convert:
        return convert(*map(Path, paths))
    job = Job(**json.loads(Path(paths[0]).read_text()))
    generate = load(job)
    if job.weight_budget is None and job.answer_tokens > 1:
        generate([job.prompts[0][:8]], 2)  # lazy loading and set-up do not count as work
    print("peer: loaded", file=sys.stderr, flush=True)
    with open(job.output, "w") as output:
        for first in range(0, len(job.prompts), job.batch_size):
            for tokens in generate(job.prompts[first : first + job.batch_size], job.answer_tokens):
                answer = {"token_ids": tokens, "usage": {"completion_tokens": len(tokens)}}
                print(json.dumps({"output": answer}), file=output)
