"""Checks the planner against real runs: budgets, predictions, and its edge over simple splits."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from bench.checkpoints import random_safetensors
from bench.console import BenchError
from bench.contenders import Spillway, Trial
from bench.shapes import SHAPES, Shape
from bench.store import root
from bench.timing import time_command
from bench.work import Work

MIB = 1 << 20
TOLERANCE = 0.2

M2M100, QWEN = SHAPES["m2m100-418m"], SHAPES["qwen1.5-0.5b"]
WIDE = SHAPES["llama-13b"].with_layers(8)
BALANCED = Spillway(shares=(1, 1), options=("--device-map", "balanced"))


@dataclass(frozen=True)
class SetUp:
    name: str
    shape: Shape
    work: Work
    budget: int
    spillway: Spillway = Spillway()


SET_UPS = [
    SetUp("resident-one", QWEN, Work(1, 128, 96), 2048 * MIB),
    SetUp("resident-many", QWEN, Work(32, 96, 32), 2048 * MIB),
    SetUp("resident-beams", M2M100, Work(32, 25, 25, beams=5), 2048 * MIB),
    SetUp("paged-one", QWEN, Work(1, 32, 24), 400 * MIB),
    SetUp("paged-many", M2M100, Work(128, 25, 25), 600 * MIB),
    SetUp("paged-wide", WIDE, Work(16, 24, 5), 2048 * MIB),
    SetUp("small-cache", QWEN, Work(48, 64, 24), 1100 * MIB),
    SetUp("two-ranks", M2M100, Work(96, 25, 25), 2048 * MIB, BALANCED),
]

# Ranks with different budgets do not share them.
UNEQUAL = SetUp("planner", WIDE, Work(2, 8, 16), 5200 * MIB, Spillway(shares=(3 / 4, 1 / 4)))


@dataclass(frozen=True)
class Outcome:
    predicted: float  # seconds
    measured: float
    peak: int
    allowed: int

    def row(self, set_up: SetUp) -> str:
        error = self.measured / self.predicted - 1
        return (
            f"| {set_up.name} | {self.predicted:.2f} s | {self.measured:.2f} s | {error:+.0%} "
            f"| {set_up.budget // MIB} MiB | {self.peak // MIB} MiB |"
        )


def predicted_seconds(launch: list[str], work: Work) -> float:
    """From `batch --dry-run`, which plans exactly as the job will."""
    dry = [
        part
        for word in launch
        for part in ([word, "--dry-run"] if word == "--overwrite" else [word])
    ]
    done = subprocess.run(dry, capture_output=True, text=True)
    found = re.search(r"predicted ([\d.]+) tokens/s", done.stdout)
    if not found:
        raise BenchError(done.stderr)
    return work.requests * work.answer_tokens / float(found[1])


def run(set_up: SetUp, scratch: Path) -> Outcome:
    trial = Trial(random_safetensors(set_up.shape), set_up.work, set_up.budget, scratch)
    (launch,) = set_up.spillway.launches(trial)
    # Speeds that were cached while the machine was busy would spoil the prediction.
    os.environ["XDG_CACHE_HOME"] = str(scratch / set_up.name)
    predicted = predicted_seconds(launch.command, set_up.work)
    timing = time_command(launch.command, trial.output)
    trial.check_answers()
    assert launch.memory_allowed
    return Outcome(predicted, timing.working, timing.peak_memory, launch.memory_allowed)


def simple_splits(scratch: Path) -> list[SetUp]:
    """Half the layers each, and one rank filled after the other."""
    second_half = range(WIDE.layers // 2, WIDE.layers)
    names = [*(f"model.layers.{layer}" for layer in second_half), "model.norm", "lm_head"]
    even = scratch / "even.json"
    even.write_text(json.dumps({"": "0/auto"} | dict.fromkeys(names, "1/auto")))
    return [
        replace(
            UNEQUAL, name=name, spillway=replace(UNEQUAL.spillway, options=("--device-map", rule))
        )
        for name, rule in (("even split", str(even)), ("sequential", "sequential"))
    ]


def table(set_ups: list[SetUp], scratch: Path) -> list[Outcome]:
    print("| set-up | predicted | measured | error | budget | peak, with libraries |")
    print("| --- " * 6 + "|")
    outcomes = []
    for set_up in set_ups:
        outcomes.append(run(set_up, scratch))
        print(outcomes[-1].row(set_up), flush=True)
    print()
    return outcomes


def main() -> int:
    known = [*(set_up.name for set_up in SET_UPS), "unequal"]
    parser = argparse.ArgumentParser("python -m bench.planner", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"no set-up is called {', '.join(sorted(unknown))}")

    misses = []
    with tempfile.TemporaryDirectory(dir=root(), prefix="scratch-") as folder:
        scratch = Path(folder)
        os.environ["SPILLWAY_CACHE"] = str(root().parent)
        chosen = [set_up for set_up in SET_UPS if set_up.name in names]
        for set_up, outcome in zip(chosen, table(chosen, scratch), strict=True):
            if abs(outcome.measured / outcome.predicted - 1) > TOLERANCE:
                misses.append(f"{set_up.name}: the prediction is off by more than {TOLERANCE:.0%}")
            if outcome.peak > outcome.allowed:
                misses.append(f"{set_up.name}: over its budget")
        if "unequal" in names:
            planned, *simple = table([UNEQUAL, *simple_splits(scratch)], scratch)
            gains = [outcome.measured / planned.measured for outcome in simple]
            print(
                f"The plan is {gains[0]:.2f} times the even split, {gains[1]:.2f} times sequential."
            )
            if min(gains) <= 1:
                misses.append("unequal: a simple split is as fast as the plan")
    print("\n".join(misses) or "Every check holds.")
    return 1 if misses else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
