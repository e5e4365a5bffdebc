"""Spillway's side of a point, by each way in. Each gives its seconds to load and to answer."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.program import Batch, Row, flags, read_answers, spillway
from bench.server import Server
from bench.sweep.points import Point
from bench.timing import time_command

Outcome = tuple[list[Row], float, float]  # with the answers first


def _options(point: Point) -> list[object]:
    # Random weights repeat themselves, which would flatter speculation.
    return ["--dtype", point.dtype, "--speculate", "off", *flags(point.fields())]


def _run(point: Point, rows: list[Row], folder: Path, scratch: Path) -> Outcome:
    output = scratch / "answer.json"
    command = spillway("run", folder, *flags(rows[0]), *_options(point))
    timing = time_command(["sh", "-c", 'exec "$@" >"$0"', str(output), *command], output)
    return read_answers(output), timing.loading, timing.working


def _batch(point: Point, rows: list[Row], folder: Path, scratch: Path) -> Outcome:
    answers, timing = Batch(rows, scratch).run(folder, *_options(point))
    return answers, timing.loading, timing.working


def _http(point: Point, rows: list[Row], folder: Path, scratch: Path) -> Outcome:
    command = spillway("serve", folder, "--state-dir", scratch / "state", *_options(point))
    start = time.perf_counter()
    with Server(command).wait_until_ready() as server, ThreadPoolExecutor(len(rows)) as clients:
        ready = time.perf_counter()
        answers = list(clients.map(lambda row: server.post("/v1/completions", row), rows))
        return answers, ready - start, time.perf_counter() - ready


FRONT_ENDS: dict[str, Callable[[Point, list[Row], Path, Path], Outcome]] = {
    "run": _run,
    "batch": _batch,
    "http": _http,
}


def time_spillway(point: Point, folder: Path, scratch: Path) -> tuple[float, float]:
    work = point.work()
    rows = work.rows(point.vocabulary())
    answers, loading, seconds = FRONT_ENDS[point.front_end](point, rows, folder, scratch)
    work.check(answers)
    return loading, seconds
