"""The folder, outside the repository, that keeps checkpoints from one run to the next."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
GIB = 1 << 30
SPARE_DISK = 10 * GIB
VERSION = 1  # of what is stored


class BenchError(Exception):
    """Shown to the user without a traceback."""


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("SPILLWAY_CACHE") or user_cache / "spillway") / f"bench-v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_space(purpose: str, size: int) -> None:
    free = shutil.disk_usage(root()).free
    if free < size + min(size, SPARE_DISK):
        raise BenchError(
            f"{purpose} needs {size / GIB:.1f} GiB and some to spare, but {root()} "
            f"has {free / GIB:.1f} GiB free; delete something there, or pass --layers"
        )


def stored(name: str, size: int, fill: Callable[[Path], None]) -> Path:
    """The folder `name`, which `fill` writes if need be. It appears whole or not at all."""
    folder = root() / name
    if not folder.exists():
        check_space(name, size)
        say(f"writing {folder} ({size / GIB:.1f} GiB)")
        with tempfile.TemporaryDirectory(dir=root(), prefix="partial-") as scratch:
            partial = Path(scratch) / name
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder
