"""Runs one command, and times it from outside."""

import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bench.memory import TreePeak
from bench.store import REPOSITORY, BenchError

# What Spillway and the peers print once their weights are in place.
LOADED = re.compile(r"^\w+: loaded\b")


@dataclass(frozen=True)
class Timing:
    loading: float  # seconds from the launch
    working: float  # from then until the last write to the output
    peak_memory: int


def _follow(log: IO[str]) -> tuple[float | None, list[str]]:
    loaded, lines = None, []
    for line in log:
        lines.append(line)
        if LOADED.match(line):
            loaded = time.time()
    return loaded, lines


def time_command(command: list[str], output: Path) -> Timing:
    start = time.time()
    process = subprocess.Popen(
        ["choom", "-n", "1000", "--", *command],  # if memory runs out, this goes, not the ballast
        cwd=REPOSITORY,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert process.stdout
    peak = TreePeak(process.pid)
    with process, ThreadPoolExecutor(1) as reader:
        following = reader.submit(_follow, process.stdout)
        try:
            while process.poll() is None:
                peak.sample()
                time.sleep(0.05 if time.time() < start + 5 else 0.25)
        finally:
            process.terminate()
        loaded, lines = following.result()
    if process.returncode == -signal.SIGKILL:
        raise BenchError("killed, most likely for lack of memory")
    if process.returncode != 0:
        raise BenchError(f"exit status {process.returncode}\n{''.join(lines[-15:])}")
    loaded = loaded or start
    # A file's time comes from a clock that lags by up to one tick of the kernel.
    finished = max(output.stat().st_mtime, loaded) + 0.004
    return Timing(loaded - start, finished - loaded, peak.total())
