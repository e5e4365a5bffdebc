"""The commands that run to their end."""

import contextlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spillway._launch import PathLike
from spillway._process import Process
from spillway._rows import Rows, items_of, rows_of, to_json


def batch(
    model: PathLike,
    input: PathLike | Rows,
    output: PathLike,
    *,
    ranks: int = 1,
    mpirun_options: Sequence[str] = (),
    progress: bool = True,
    **flags: Any,
) -> Path:
    """Runs `spillway batch`, and returns `output`. Call it again to resume the job.

    `input` is a file, or a list or table of prompts or rows. Other keywords are the flags.
    """
    # Unnamed files leave nothing behind, however this process ends.
    with tempfile.TemporaryFile() as rows, tempfile.TemporaryFile() as printed:
        if not isinstance(input, str | os.PathLike):
            rows.writelines(to_json(row) + b"\n" for row in rows_of(items_of(input), "prompt"))
            rows.seek(0)
            input = "-"
        process = Process(
            "batch",
            model,
            {"input": input, "output": output, **flags},
            ranks=ranks,
            mpirun_options=mpirun_options,
            progress=progress,
            stdin=rows,
            stdout=printed,
        )
        try:
            with contextlib.closing(process):
                process.finish()
        finally:
            printed.seek(0)
            print(printed.read().decode(errors="replace"), end="")  # a dry run's report
    return Path(output)


def plan(
    model: PathLike, *, ranks: int = 1, mpirun_options: Sequence[str] = (), **flags: Any
) -> dict[str, Any]:
    """What `spillway plan --json` prints. `LLM` and `batch` take it as `plan=`."""
    with tempfile.TemporaryFile() as printed:
        process = Process(
            "plan",
            model,
            {**flags, "json": True},
            ranks=ranks,
            mpirun_options=mpirun_options,
            progress=False,
            stdout=printed,
        )
        with contextlib.closing(process):
            process.finish()
        printed.seek(0)
        return json.load(printed)
