"""Turns keywords into a command line."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spillway._errors import Refused
from spillway._rows import to_json

PathLike = str | os.PathLike[str]

BUNDLED = Path(__file__).parent / "program" / "bin" / "spillway"
# These flags name a JSON file, so an object that is given for one is written to a file.
JSON_FILES = {"cluster", "device_map", "json_schema", "plan"}


def find_program() -> str:
    name = os.environ.get("SPILLWAY_BINARY") or (str(BUNDLED) if BUNDLED.exists() else "spillway")
    if found := shutil.which(name):
        return os.path.abspath(found)
    raise Refused(f"cannot find the program {name}; install the wheel, or set SPILLWAY_BINARY")


def launcher(ranks: int, options: Sequence[str], variables: Sequence[str]) -> list[str]:
    """What goes in front of the program. `variables` are passed on to other hosts."""
    if ranks < 1:
        raise Refused(f"ranks must be 1 or more, not {ranks}")
    if isinstance(options, str):
        raise TypeError("mpirun_options must be a list of words")
    if ranks == 1 and not options:
        return []
    mpirun = shutil.which("mpirun")
    if not mpirun:
        raise Refused("several ranks need Open MPI 4 or 5, and there is no mpirun on the PATH")
    words = [mpirun, "-np", str(ranks), "--oversubscribe"]
    if os.geteuid() == 0:
        words.append("--allow-run-as-root")
    if not options and not shutil.which("ssh"):
        words += ["--mca", "plm_rsh_agent", "/bin/false"]  # Open MPI 4 wants one even on one host
    for name in variables:
        words += ["-x", name]
    return [*words, *map(str, options)]


def _values(name: str, value: Any, folder: Path) -> list[str]:
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    if name == "max_memory" and isinstance(value, Mapping):
        return [",".join(f"{tier}={size}" for tier, size in value.items())] if value else []
    if name in JSON_FILES:
        file = folder / f"{name}.json"
        file.write_bytes(to_json(value))
        return [str(file)]
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return list(value)
    return [to_json(value).decode()]


def flag_words(flags: Mapping[str, Any], folder: Path) -> list[str]:
    """A value is joined to its flag, or it could be read as another flag or as mpirun's `:`."""
    words = []
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        for text in _values(name, value, folder) if value is not None else ():
            words += [f"{flag}={text}"] if text else [flag, ""]
    return words
