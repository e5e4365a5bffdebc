"""Runs the GPU tests and benchmarks from their bundle, and prints a table."""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("kernels", "link", "sanitizer", "models", "bench")


@dataclass(frozen=True)
class Check:
    part: str
    name: str
    command: list[str]


def checks(simulated: bool) -> list[Check]:
    kernels = ["gpu_test", "--gtest_filter=Gpu*"]
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "3"]
    mpirun += ["--mca", "plm_rsh_agent", "/bin/false"]  # the host may have no ssh
    # The simulation would hold the largest payload four times over.
    link = [*mpirun, "gpu_test", f"--gtest_filter=Link.*{'-*Gibibytes' if simulated else ''}"]
    sanitizer = ["compute-sanitizer", "--target-processes", "all", "--error-exitcode", "1"]
    sanitized = ["env", "SPILLWAY_TEST_SEEDS=4", "gpu_test", "--gtest_filter=GpuKernels.*"]
    # Races are looked for only in the hand-written kernels.
    tools = {"memcheck": [], "racecheck": ["--kernel-name", "kns=spillway"]}
    pytest = [sys.executable, "-m", "pytest", "tests/e2e/test_gpus.py"]
    bench = [sys.executable, "-m", "bench.gpu", *(["--tiny"] if simulated else [])]
    return [
        Check("kernels", "kernels, sampling and queues against the CPU", kernels),
        Check("link", "the transport's tests over NCCL", link),
        *(
            Check("sanitizer", tool, [*sanitizer, "--tool", tool, *options, *sanitized])
            for tool, options in tools.items()
        ),
        Check(
            "sanitizer",
            "memcheck of whole runs, from every tier",
            [*sanitizer, *pytest, "-k", "hardware and every_tier"],
        ),
        Check(
            "models",
            "answers against transformers",
            [*pytest, "-k", "simulated" if simulated else "hardware"],
        ),
        Check("bench", "benchmarks ran; their table is above", bench),
    ]


def has_gpu() -> bool:
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe]).returncode == 0


@functools.cache
def can_sanitize() -> bool:
    """Some sandboxes give the GPU to a program but not to compute-sanitizer."""
    probe = [sys.executable, "-c", "import torch; torch.ones(1, device='cuda').item()"]
    tool = shutil.which("compute-sanitizer")
    return tool is not None and subprocess.run([tool, *probe]).returncode == 0


def outcome(check: Check, simulated: bool) -> str:
    if check.part == "sanitizer" and (simulated or not can_sanitize()):
        return "skipped: needs a GPU that compute-sanitizer can use"
    start = time.monotonic()
    # A GPU that PyTorch sees and Spillway does not must fail the tests, not skip them.
    status = subprocess.run(check.command, env=os.environ | {"SPILLWAY_TEST_GPU": "1"}).returncode
    return f"{'FAILED' if status else 'passed'} in {time.monotonic() - start:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all if none")
    parts = parser.parse_args().parts or PARTS
    if not set(parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")

    simulated = not has_gpu()
    if simulated:
        os.environ["LD_LIBRARY_PATH"] = str(ROOT / "build" / "simulated_gpu")
    rows = [(it.name, outcome(it, simulated)) for it in checks(simulated) if it.part in parts]

    where = "a SIMULATED GPU, since this machine has none" if simulated else "this machine's GPU"
    print(f"\n| check | on {where} |\n| --- | --- |")
    for name, result in rows:
        print(f"| {name} | {result} |")
    sys.exit(any(result.startswith("FAILED") for _, result in rows))


if __name__ == "__main__":
    main()
