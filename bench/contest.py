"""Runs one case: every contender on the same cores, inputs and real memory."""

import contextlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from bench import checkpoints, memory
from bench.cases import Case
from bench.contenders import Contender, Launch, Trial
from bench.machine import Bystanders, Ceilings, disk_speed
from bench.store import GIB, BenchError, root, say
from bench.timing import Timing, time_command
from bench.work import Floor, floor_of

# Beyond the budget, for libraries and the system.
HEADROOM = GIB


@dataclass(frozen=True)
class Result:
    contender: str
    variant: str = ""
    timing: Timing | None = None
    seconds: float | None = None  # the part of the timing that the case is about
    error: str = ""
    warning: str = ""


@dataclass(frozen=True)
class Contest:
    case: Case
    ceilings: Ceilings
    floor: Floor
    results: list[Result]


def _checkpoint_of(case: Case) -> checkpoints.Checkpoint:
    if isinstance(case.model, str):
        return checkpoints.from_hub(case.model)
    write = checkpoints.random_pickle if case.pickled else checkpoints.random_safetensors
    return write(case.model)


def _run(case: Case, trial: Trial, name: str, launch: Launch) -> Result:
    say(f"{case.name}: {name} {launch.variant}".strip())
    trial.output.unlink(missing_ok=True)
    (memory.evict if case.budget else memory.preload)(launch.weight_files)
    bystanders = Bystanders()
    try:
        timing = time_command(launch.command, trial.output)
        if launch.writes_answers:
            trial.check_answers()
    except BenchError as error:
        return Result(name, launch.variant, error=str(error))
    seconds = timing.working + (timing.loading if case.from_launch else 0)
    result = Result(name, launch.variant, timing, seconds, warning=bystanders.warning())
    if launch.memory_allowed and timing.peak_memory > launch.memory_allowed:
        return replace(result, error=f"over its {launch.memory_allowed / GIB:.2f} GiB of memory")
    return result


def _best(case: Case, trial: Trial, contender: Contender, hold_memory: bool) -> Result:
    try:
        launches = contender.launches(trial)
    except BenchError as error:
        return Result(contender.name, error=str(error))
    with contextlib.ExitStack() as held:
        if case.budget and hold_memory:
            held.enter_context(memory.only_available(case.budget + HEADROOM))
        results = [_run(case, trial, contender.name, launch) for launch in launches]
    return min(results, key=lambda result: result.seconds or float("inf"))


def run_case(
    case: Case, contenders: list[Contender], ceilings: Ceilings, hold_memory: bool
) -> Contest:
    checkpoint = _checkpoint_of(case)
    if case.budget:
        ceilings = replace(ceilings, disk=disk_speed(checkpoint.weight_files()))
    with tempfile.TemporaryDirectory(dir=root(), prefix="scratch-") as scratch:
        trial = Trial(checkpoint, case.work, case.budget, Path(scratch))
        results = [_best(case, trial, contender, hold_memory) for contender in contenders]
    return Contest(case, ceilings, floor_of(checkpoint, case.work, case.budget, ceilings), results)
