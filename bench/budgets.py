"""Under random budgets, each answer is the unlimited one or fails by name, within the budget."""

import argparse
import json
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import machine
from bench.console import run, verdict
from bench.program import Batch, Row
from bench.store import MIB, scratch_folder

FIXED_FOOTPRINT = 48 * MIB  # as docs/planning.md gives it, for one rank on a CPU
VOCABULARY = range(10, 250)

# A child's peak starts at its parent's size, so the parent must be small.
MEASURE = (
    "import resource, subprocess, sys; status = subprocess.run(sys.argv[1:]).returncode;"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


@dataclass(frozen=True)
class Outcome:
    status: int
    log: str
    rows: list[Row]
    peak: int


def run_rows(model: Path | str, batch: Batch, *options: object) -> Outcome:
    batch.output.unlink(missing_ok=True)
    command = [sys.executable, "-c", MEASURE, *batch.command(model, "--dtype", "float32", *options)]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = batch.output.read_bytes().splitlines() if batch.output.exists() else []
    rows = [json.loads(line) for line in lines]
    return Outcome(done.returncode, done.stderr, rows, 1024 * int(done.stdout))


def random_row(draw: random.Random, scale: int) -> Row:
    prompt = draw.choices(VOCABULARY, k=draw.choice([1, 20, 150]) * scale)
    row: Row = {"prompt": prompt, "return_token_ids": True, "seed": draw.getrandbits(32)}
    width = draw.choice([1, 1, 4, 32])
    if draw.random() < 0.4:
        row |= {"num_beams": min(width, 8), "n": draw.randint(1, min(width, 8))}
    else:
        row |= {"temperature": 1, "n": width}
    if width > 4 or draw.random() < 0.7:
        row["max_tokens"] = draw.choice([1, 10, 40]) * scale
    if draw.random() < 0.3:
        row["logprobs"] = draw.choice([0, 5, 20])
    return row


@dataclass
class Tally:
    equal: int = 0
    failed_by_name: int = 0
    refused_jobs: int = 0
    wrong: int = 0
    worst_excess: int = -sys.maxsize  # of a peak over its budget


def try_budgets(model: Path | str, seed: int, scale: int, scratch: Path, tally: Tally) -> None:
    """`model` must be tiny, for a few MiB to limit it, with a context length of 500 * `scale`."""
    draw = random.Random(seed)
    batch = Batch([random_row(draw, scale) for _ in range(24)], scratch)
    unlimited = run_rows(model, batch)
    if unlimited.status != 0:
        raise RuntimeError(f"the rows fail without a budget: {unlimited.log}")
    for _ in range(4):
        budget = int(MIB * (2.4 + scale * 2 ** draw.uniform(-2, 5)))
        limited = run_rows(model, batch, "--max-memory", f"cpu={budget}", "--threads", 1)
        tally.worst_excess = max(tally.worst_excess, limited.peak - budget)
        if limited.status == 2 and "does not fit" in limited.log:
            tally.refused_jobs += 1
            continue
        for row, expected in zip(limited.rows, unlimited.rows, strict=True):
            if row == expected:
                tally.equal += 1
            elif limited.status == 3 and "--max-memory" in row.get("error", {}).get("message", ""):
                tally.failed_by_name += 1
            else:
                tally.wrong += 1


def main() -> bool:
    parser = argparse.ArgumentParser("./dev bench budgets", description=__doc__)
    parser.add_argument("model", help="a tiny one, with a context length of 500 times the scale")
    parser.add_argument("--scale", type=int, default=10, help="of lengths and budgets")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(machine.describe(), flush=True)
    tally = Tally()
    with scratch_folder() as scratch:
        for seed in range(options.seeds):
            try_budgets(options.model, seed, options.scale, scratch, tally)
    print(
        f"{tally.equal} rows equal, {tally.failed_by_name} failed by name, {tally.wrong} wrong; "
        f"{tally.refused_jobs} jobs refused; peaks at most {tally.worst_excess / MIB:.1f} MiB "
        "over the budget"
    )
    return all(
        [
            verdict("no budget changes an answer", tally.wrong == 0),
            verdict("peaks stay within the fixed footprint", tally.worst_excess <= FIXED_FOOTPRINT),
        ]
    )


if __name__ == "__main__":
    run(main)
