"""Runs one case: every contender on the same cores, inputs and real memory."""

import contextlib
from dataclasses import dataclass, replace

from bench import checkpoints, memory
from bench.cases import Case
from bench.console import BenchError, say
from bench.contenders import Contender, Launch, Trial
from bench.machine import Bystanders, Ceilings, disk_speed
from bench.results import Contest, Result
from bench.store import GIB, scratch_folder
from bench.timing import time_command
from bench.work import floor_of


@dataclass(frozen=True)
class Rules:
    hold_memory: bool
    repeats: int  # of each launch; the fastest counts
    time_limit: float  # of each launch, in seconds


def _checkpoint_of(case: Case) -> checkpoints.Checkpoint:
    if isinstance(case.model, str):
        return checkpoints.from_hub(case.model)
    write = checkpoints.random_pickle if case.pickled else checkpoints.random_safetensors
    return write(case.model)


def _run(case: Case, trial: Trial, name: str, launch: Launch, limit: float) -> Result:
    trial.output.unlink(missing_ok=True)
    launch.reset()
    (memory.evict if case.budget else memory.preload)(launch.weight_files)
    bystanders = Bystanders()
    try:
        timing = time_command(launch.command, trial.output, limit)
        if launch.writes_answers:
            trial.check_answers()
    except BenchError as error:
        return Result(name, launch.variant, error=str(error))
    seconds = timing.working + (timing.loading if case.from_launch else 0)
    say(f"{case.name}: {', '.join(filter(None, [name, launch.variant]))}: {seconds:.2f} s")
    result = Result(name, launch.variant, seconds, timing.loading, timing.peak_memory)
    if launch.memory_allowed and timing.peak_memory > launch.memory_allowed:
        return replace(result, error=f"over its {launch.memory_allowed / GIB:.2f} GiB of memory")
    return replace(result, warning=bystanders.warning())


def _best(case: Case, trial: Trial, contender: Contender, rules: Rules) -> Result:
    try:
        launches = contender.launches(trial) * rules.repeats
    except BenchError as error:
        return Result(contender.name, error=str(error))
    with contextlib.ExitStack() as held:
        if case.budget and rules.hold_memory:
            held.enter_context(memory.only_available(case.budget))
        results = [_run(case, trial, contender.name, each, rules.time_limit) for each in launches]
    return min(results, key=lambda result: result.seconds or float("inf"))


def run_case(case: Case, contenders: list[Contender], ceilings: Ceilings, rules: Rules) -> Contest:
    checkpoint = _checkpoint_of(case)
    if case.budget:
        ceilings = replace(ceilings, disk=disk_speed(checkpoint.weight_files()))
    with scratch_folder() as scratch:
        trial = Trial(checkpoint, case.work, case.budget, scratch)
        results = [_best(case, trial, contender, rules) for contender in contenders]
    floor, int8_floor = (
        floor_of(checkpoint, case.work, case.budget, ceilings, int8) for int8 in (False, True)
    )
    return Contest(case.name, case.heading(), ceilings, floor, int8_floor, results)
