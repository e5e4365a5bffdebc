"""How the benchmarks call Spillway."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bench.console import BenchError
from bench.store import REPOSITORY
from bench.timing import Timing, time_command

BINARY = Path(os.environ.get("SPILLWAY_BINARY", REPOSITORY / "build" / "spillway"))
# Open MPI 4 asks for a remote shell even on one host, which may have no ssh.
MPIRUN = (
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--mca",
    "plm_rsh_agent",
    "/bin/false",
)

Row = dict[str, Any]


def spillway(*words: object, ranks: int = 1) -> list[str]:
    """Several ranks form a pipeline of equal stages."""
    command = [BINARY, *words]
    if ranks > 1:
        command = [*MPIRUN, "-np", ranks, *command, "--device-map", "balanced"]
    return [str(word) for word in command]


def flags(fields: Mapping[str, object]) -> list[object]:
    """Request fields, spelled for the command line."""
    return [
        word for name, value in fields.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


def read_answers(output: Path) -> list[Row]:
    rows = [json.loads(line) for line in output.read_bytes().splitlines()]
    if failed := next((row for row in rows if "output" not in row), None):
        raise BenchError(f"a row failed: {failed}")
    return [row["output"] for row in rows]


def read_stages(trace: Path) -> list[Row]:
    """The events of a `--trace` file in which a stage ran. Times are in microseconds."""
    return [it for it in json.loads(trace.read_text()) if it["ph"] == "X" and it["tid"] == 1]


class Batch:
    """Rows in a file, for `spillway batch` to answer any number of times."""

    def __init__(self, rows: Iterable[Row], scratch: Path) -> None:
        self.input, self.output = scratch / "in.jsonl", scratch / "out.jsonl"
        with self.input.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def command(self, model: Path | str, *options: object, ranks: int = 1) -> list[str]:
        files = ("--input", self.input, "--output", self.output, "--overwrite")
        return spillway("batch", model, *files, *options, ranks=ranks)

    def run(self, model: Path | str, *options: object, ranks: int = 1) -> tuple[list[Row], Timing]:
        timing = time_command(self.command(model, *options, ranks=ranks), self.output)
        return read_answers(self.output), timing
