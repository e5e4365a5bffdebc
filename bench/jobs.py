"""Whether batch jobs scale and survive: a million rows against 100,000, and 100 kills."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.checkpoints import random_safetensors
from bench.console import BenchError
from bench.shapes import Shape
from bench.store import root

REPOSITORY = Path(__file__).resolve().parents[1]
SPILLWAY = os.environ.get("SPILLWAY_BINARY", str(REPOSITORY / "build" / "spillway"))

# So small that the time is the job's own: reading, scheduling, committing and writing.
SMALLEST = Shape(
    "llama-smallest", "llama", layers=1, width=8, feed_forward=8, heads=1, vocabulary=32
)


@dataclass(frozen=True)
class Measurement:
    rows: int
    seconds: float
    peak_kib: int
    # While rows run. The planner's probes set the peak above, which would hide a slow leak.
    running_kib: int

    def __str__(self) -> str:
        return (
            f"{self.rows:>9,} rows: {self.seconds:5.1f} s, {self.rows / self.seconds:7,.0f} rows/s,"
            f" peak memory {self.peak_kib / 1024:.1f} MiB"
            f" ({self.running_kib / 1024:.1f} while rows run)"
        )


def write_rows(path: Path, rows: int) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        for number in range(rows):
            prompt = draw.choices(range(3, SMALLEST.vocabulary), k=draw.randint(2, 8))
            file.write(json.dumps({"id": number, "prompt": prompt, "max_tokens": 1}) + "\n")


def memory_of(pid: int) -> dict[str, int]:
    fields = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {field[0].rstrip(":"): int(field[1]) for field in fields if field[-1] == "kB"}


def check_output(path: Path, rows: int) -> None:
    with path.open() as file:
        ids = [row["id"] for row in map(json.loads, file) if "output" in row]
    if ids != list(range(rows)):
        raise BenchError(f"the output does not answer each of the {rows} rows once, in order")


def measure(model: Path, rows: int) -> Measurement:
    with tempfile.TemporaryDirectory(dir=root()) as folder:
        source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        write_rows(source, rows)
        command = [SPILLWAY, "batch", str(model), "--input", str(source), "--output", str(output)]
        start, peak, running = time.monotonic(), 0, 0
        with subprocess.Popen(command) as job:
            while job.poll() is None:
                memory = memory_of(job.pid)
                peak = max(peak, memory.get("VmHWM", 0))
                if output.exists():
                    running = max(running, memory.get("VmRSS", 0))
                time.sleep(0.02)
        seconds = time.monotonic() - start
        if job.returncode != 0:
            raise BenchError(f"spillway batch exited with status {job.returncode}")
        check_output(output, rows)
    return Measurement(rows, seconds, peak, running)


def verdict(claim: str, holds: bool) -> bool:
    print(f"{'met   ' if holds else 'MISSED'} {claim}")
    return holds


def scales(rows: int) -> bool:
    model = random_safetensors(SMALLEST).folder
    small, large = measure(model, rows // 10), measure(model, rows)
    print(small, large, sep="\n")
    memory, duration = large.peak_kib / small.peak_kib, large.seconds / small.seconds
    running = large.running_kib / small.running_kib
    speed = large.rows / large.seconds
    return all(
        [
            verdict(f"peak memory {memory:.3f} times (target: at most 1.1)", memory <= 1.1),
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


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.jobs", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 leaves the comparison out")
    parser.add_argument("--kills", type=int, default=100, help="0 leaves the kills out")
    options = parser.parse_args()
    try:
        met = [
            options.rows == 0 or scales(options.rows),
            options.kills == 0 or survives(options.kills),
        ]
    except BenchError as error:
        sys.exit(f"bench: {error}")
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
