"""Whether batch jobs scale and survive: a million rows against 100,000, and 100 kills."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import memory
from bench.checkpoints import random_safetensors
from bench.console import BenchError, run, verdict
from bench.program import Batch, Row
from bench.shapes import Shape
from bench.store import MIB, REPOSITORY, scratch_folder

# So small that the time is the job's own: reading, scheduling, committing and writing.
SMALLEST = Shape(
    "llama-smallest", "llama", layers=1, width=8, feed_forward=8, heads=1, vocabulary=32
)


@dataclass(frozen=True)
class Measurement:
    rows: int
    seconds: float
    peak: int
    # While rows run. The planner's probes set the peak above, which would hide a slow leak.
    running: int

    def __str__(self) -> str:
        return (
            f"{self.rows:>9,} rows: {self.seconds:5.1f} s, {self.rows / self.seconds:7,.0f} rows/s,"
            f" peak memory {self.peak / MIB:.1f} MiB"
            f" ({self.running / MIB:.1f} while rows run)"
        )


def short_rows(count: int) -> Iterator[Row]:
    draw = random.Random(0)
    for number in range(count):
        prompt = draw.choices(range(3, SMALLEST.vocabulary), k=draw.randint(2, 8))
        yield {"id": number, "prompt": prompt, "max_tokens": 1}


def check_output(path: Path, rows: int) -> None:
    with path.open() as file:
        ids = [row["id"] for row in map(json.loads, file) if "output" in row]
    if ids != list(range(rows)):
        raise BenchError(f"the output does not answer each of the {rows} rows once, in order")


def measure(model: Path, rows: int) -> Measurement:
    with scratch_folder() as scratch:
        batch = Batch(short_rows(rows), scratch)
        start, peak, running = time.monotonic(), 0, 0
        with subprocess.Popen(batch.command(model)) as job:
            while job.poll() is None:
                peak = max(peak, memory.field(f"/proc/{job.pid}/status", "VmHWM"))
                if batch.output.exists():
                    running = max(running, memory.field(f"/proc/{job.pid}/status", "VmRSS"))
                time.sleep(0.02)
        seconds = time.monotonic() - start
        if job.returncode != 0:
            raise BenchError(f"spillway batch exited with status {job.returncode}")
        check_output(batch.output, rows)
    return Measurement(rows, seconds, peak, running)


def scales(rows: int) -> bool:
    model = random_safetensors(SMALLEST).folder
    small, large = measure(model, rows // 10), measure(model, rows)
    print(small, large, sep="\n")
    peak, duration = large.peak / small.peak, large.seconds / small.seconds
    running = large.running / small.running
    speed = large.rows / large.seconds
    return all(
        [
            verdict(f"peak memory {peak:.3f} times (target: at most 1.1)", peak <= 1.1),
            verdict(f"while rows run {running:.3f} times (target: at most 1.1)", running <= 1.1),
            verdict(f"time {duration:.1f} times (target: at most 11)", duration <= 11),
            verdict(f"{speed:,.0f} rows/s (target: at least 20,000)", speed >= 20_000),
        ]
    )


def survives(kills: int) -> bool:
    test = "tests/e2e/test_batch_failures.py::test_kills_at_random_moments_change_nothing"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--capture=no", test],
        cwd=REPOSITORY,
        env={**os.environ, "SPILLWAY_KILLS": str(kills)},
    )
    return verdict(f"the same output after {kills} kills", done.returncode == 0)


def main() -> bool:
    parser = argparse.ArgumentParser("./dev bench jobs", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 leaves the comparison out")
    parser.add_argument("--kills", type=int, default=100, help="0 leaves the kills out")
    options = parser.parse_args()
    scaled = options.rows == 0 or scales(options.rows)
    return (options.kills == 0 or survives(options.kills)) and scaled


if __name__ == "__main__":
    run(main)
