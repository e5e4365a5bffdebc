"""The folder, outside the repository, that keeps checkpoints from one run to the next."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.console import BenchError, say

REPOSITORY = Path(__file__).resolve().parents[1]
MIB, GIB = 1 << 20, 1 << 30
SPARE_DISK = 4 * GIB
VERSION = 1  # of what is stored


def root() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("SPILLWAY_CACHE") or user_cache / "spillway") / f"bench-v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the checkpoints' disk, since the system's temporary folder may be in memory."""
    with tempfile.TemporaryDirectory(dir=root(), prefix="scratch-") as folder:
        yield Path(folder)


def has_space(size: int) -> bool:
    return shutil.disk_usage(root()).free >= size + min(size, SPARE_DISK)


def check_space(purpose: str, size: int) -> None:
    if not has_space(size):
        free = shutil.disk_usage(root()).free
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
        with scratch_folder() as scratch:
            partial = scratch / name
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder
