"""Runs one command, and times it from outside."""

import math
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bench.console import BenchError
from bench.memory import TreePeak
from bench.store import REPOSITORY

# What Spillway and the peers print once their weights are in place.
LOADED = re.compile(r"^\w+: loaded\b")


@dataclass(frozen=True)
class Timing:
    loading: float  # seconds from the launch
    working: float  # from then until the last write to the output
    peak_memory: int
    disk_bytes: int  # that the whole machine read after the loading


def _bytes_read() -> int:
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return 1024 * int(counts["pgpgin"])


def _follow(log: IO[str], start: float) -> tuple[float, int, list[str]]:
    """When the weights were loaded, the bytes read since, and the whole log."""
    loaded, read_before, lines = start, _bytes_read(), []
    for line in log:
        lines.append(line)
        if LOADED.match(line):
            loaded, read_before = time.time(), _bytes_read()
    return loaded, _bytes_read() - read_before, lines


def time_command(command: list[str], output: Path, limit: float = math.inf) -> Timing:
    """Gives up `limit` seconds after the launch."""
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
        following = reader.submit(_follow, process.stdout, start)
        try:
            while process.poll() is None and time.time() < start + limit:
                peak.sample()
                time.sleep(0.05 if time.time() < start + 5 else 0.25)
            overdue = process.returncode is None
        finally:
            process.terminate()
        loaded, disk_bytes, lines = following.result()
    if overdue:
        raise BenchError(f"unfinished {start + limit - loaded:.0f} s after loading, and stopped")
    if process.returncode == -signal.SIGKILL:
        raise BenchError("killed, most likely for lack of memory")
    if process.returncode != 0:
        raise BenchError(f"exit status {process.returncode}\n{''.join(lines[-15:])}")
    # A file's time comes from a clock that lags by up to one tick of the kernel.
    finished = max(output.stat().st_mtime, loaded) + 0.004
    return Timing(loaded - start, finished - loaded, peak.total(), disk_bytes)
