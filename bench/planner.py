"""Checks the planner against real runs: budgets, predictions, and its edge over simple splits."""

import argparse
import json
import os
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from bench.checkpoints import random_safetensors
from bench.console import BenchError, chosen, markdown, run, verdict
from bench.contenders import Spillway, Trial
from bench.shapes import LLAMA_13B, M2M100_418M, QWEN_05B, Shape
from bench.store import MIB, root, scratch_folder
from bench.timing import time_command
from bench.work import Work

TOLERANCE = 0.2

WIDE = LLAMA_13B.with_layers(8)
BALANCED = Spillway(shares=(1, 1), options=("--device-map", "balanced"))


@dataclass(frozen=True)
class SetUp:
    name: str
    shape: Shape
    work: Work
    budget: int
    spillway: Spillway = Spillway()


SET_UPS = [
    SetUp("resident-one", QWEN_05B, Work(1, 128, 96), 2048 * MIB),
    SetUp("resident-many", QWEN_05B, Work(32, 96, 32), 2048 * MIB),
    SetUp("resident-beams", M2M100_418M, Work(32, 25, 25, beams=5), 2048 * MIB),
    SetUp("paged-one", QWEN_05B, Work(1, 32, 24), 400 * MIB),
    SetUp("paged-many", M2M100_418M, Work(128, 25, 25), 600 * MIB),
    SetUp("paged-wide", WIDE, Work(16, 24, 5), 2048 * MIB),
    SetUp("small-cache", QWEN_05B, Work(48, 64, 24), 1100 * MIB),
    SetUp("two-ranks", M2M100_418M, Work(96, 25, 25), 2048 * MIB, BALANCED),
]

# Ranks with different budgets do not share them.
UNEQUAL = SetUp("planner", WIDE, Work(2, 8, 16), 5200 * MIB, Spillway(shares=(3 / 4, 1 / 4)))


@dataclass(frozen=True)
class Outcome:
    set_up: SetUp
    predicted: float  # seconds
    measured: float
    peak: int
    allowed: int

    @property
    def error(self) -> float:
        return self.measured / self.predicted - 1

    def row(self) -> list[str]:
        times = (f"{seconds:.2f} s" for seconds in (self.predicted, self.measured))
        sizes = (f"{size // MIB} MiB" for size in (self.set_up.budget, self.peak))
        return [self.set_up.name, *times, f"{self.error:+.0%}", *sizes]


def predicted_seconds(trial: Trial, spillway: Spillway) -> float:
    """From `batch --dry-run`, which plans exactly as the job will."""
    (launch,) = replace(spillway, options=(*spillway.options, "--dry-run")).launches(trial)
    done = subprocess.run(launch.command, capture_output=True, text=True)
    found = re.search(r"predicted ([\d.]+) tokens/s", done.stdout)
    if not found:
        raise BenchError(done.stderr)
    return trial.work.requests * trial.work.answer_tokens / float(found[1])


def measure(set_up: SetUp, scratch: Path) -> Outcome:
    trial = Trial(random_safetensors(set_up.shape), set_up.work, set_up.budget, scratch)
    (launch,) = set_up.spillway.launches(trial)
    # Speeds that were cached while the machine was busy would spoil the prediction.
    os.environ["XDG_CACHE_HOME"] = str(scratch / set_up.name)
    predicted = predicted_seconds(trial, set_up.spillway)
    timing = time_command(launch.command, trial.output)
    trial.check_answers()
    assert launch.memory_allowed
    return Outcome(set_up, predicted, timing.working, timing.peak_memory, launch.memory_allowed)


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
    outcomes = [measure(set_up, scratch) for set_up in set_ups]
    columns = ["set-up", "predicted", "measured", "error", "budget", "peak, with libraries"]
    print(markdown(columns, (outcome.row() for outcome in outcomes)), end="\n\n")
    return outcomes


def predicts(set_ups: list[SetUp], scratch: Path) -> bool:
    outcomes = table(set_ups, scratch)
    close = all(abs(outcome.error) <= TOLERANCE for outcome in outcomes)
    inside = all(outcome.peak <= outcome.allowed for outcome in outcomes)
    verdict(f"every prediction is within {TOLERANCE:.0%}", close)
    return verdict("every run is within its budget", inside) and close


def beats_simple_splits(scratch: Path) -> bool:
    planned, *simple = table([UNEQUAL, *simple_splits(scratch)], scratch)
    even, sequential = (outcome.measured / planned.measured for outcome in simple)
    claim = (
        f"the plan is faster: {even:.2f} times the even split, {sequential:.2f} times sequential"
    )
    return verdict(claim, min(even, sequential) > 1)


def main() -> bool:
    known = {set_up.name: set_up for set_up in SET_UPS} | {"unequal": UNEQUAL}
    parser = argparse.ArgumentParser("./dev bench planner", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(known)}")
    set_ups = chosen(known, parser.parse_args().names)
    equal = [set_up for set_up in set_ups if set_up is not UNEQUAL]
    os.environ["SPILLWAY_CACHE"] = str(root().parent)  # which stays when XDG_CACHE_HOME moves
    with scratch_folder() as scratch:
        predicted = not equal or predicts(equal, scratch)
        return (UNEQUAL not in set_ups or beats_simple_splits(scratch)) and predicted


if __name__ == "__main__":
    run(main)
