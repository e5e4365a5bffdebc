"""Runs the built program the way its users do."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SPILLWAY = Path(os.environ.get("SPILLWAY_BINARY", ROOT / "build" / "spillway"))
SANITIZER_REPORTS = os.environ.get("SPILLWAY_SANITIZER_REPORTS")  # a folder, if it is sanitized

# Tests compute on the CPU, whose answers are exact, unless they ask for a GPU.
VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
os.environ["CUDA_VISIBLE_DEVICES"] = ""


def command(*args, ranks=1, mpi_options=()):
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", ranks]
    launcher += ["--mca", "plm_rsh_agent", "/bin/false", *mpi_options]  # some hosts have no ssh
    return [str(word) for word in (*(launcher if ranks > 1 else ()), SPILLWAY, *args)]


def spillway(*args, ranks=1, mpi_options=(), status=0, stdin="", env=None, timeout=300):
    """Runs a command to its end and checks its exit status."""
    done = subprocess.run(
        command(*args, ranks=ranks, mpi_options=mpi_options),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
    )
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stderr}"
    return done


def need_true_memory():
    if SANITIZER_REPORTS:
        pytest.skip("a sanitizer's own memory hides the program's")


def peak_memory(*args, env=None):
    """In bytes. Through a small parent, because a child's peak starts at its parent's size."""
    need_true_memory()
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-c", script, *command(*args)]
    return 1024 * int(subprocess.check_output(words, env={**os.environ, **(env or {})}))


def sanitizer_reports():
    return set(Path(SANITIZER_REPORTS).iterdir()) if SANITIZER_REPORTS else set()


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def batch(model, rows, folder, *args, **options):
    """Runs rows through `spillway batch` and returns each one's `output`, or its `error`."""
    source, target = write_jsonl(folder / "in.jsonl", rows), folder / "out.jsonl"
    spillway("batch", model, "--input", source, "--output", target, "--overwrite", *args, **options)
    return [row.get("output", row.get("error")) for row in read_jsonl(target)]


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def plan(model, *args, **options):
    return json.loads(spillway("plan", model, "--json", *args, **options).stdout)
