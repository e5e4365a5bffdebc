"""Gives every contender the same real memory, page cache included, and sees what it uses."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.console import BenchError
from bench.store import GIB

MAP_LOCKED = 0x2000


def field(file: str, name: str) -> int:
    """In bytes, from one of the kernel's lists of sizes."""
    found = re.search(rf"^{name}:\s*(\d+) kB", Path(file).read_text(), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


@contextlib.contextmanager
def only_available(budget: int, headroom: int = GIB) -> Iterator[None]:
    """Holds all of the machine's memory as ballast but the budget, and headroom for libraries."""
    available, size = field("/proc/meminfo", "MemAvailable"), budget + headroom
    if available <= size:
        raise BenchError(f"this needs {size / GIB:.1f} GiB, and {available / GIB:.1f} are free")
    with open(os.memfd_create("ballast"), "rb") as ballast, contextlib.ExitStack() as locked:
        try:
            # Unlike a mapping's, these pages are not cleared, which is slow in a virtual machine.
            os.posix_fallocate(ballast.fileno(), 0, available - size)
            if field("/proc/meminfo", "SwapTotal"):
                locked.enter_context(mmap.mmap(ballast.fileno(), 0, mmap.MAP_SHARED | MAP_LOCKED))
        except OSError as error:
            raise BenchError(
                f"cannot hold memory ({error}); raise `ulimit -l` or swapoff"
            ) from error
        yield


def evict(files: Iterable[Path]) -> None:
    """Drops files from the page cache."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def preload(files: Iterable[Path]) -> None:
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


class TreePeak:
    """The sum of the peak resident memory of a process and of all its descendants.

    The kernel keeps each one's high-water mark, so nothing is missed between two samples.
    """

    def __init__(self, root: int) -> None:
        self._root = root
        self._peaks: dict[int, int] = {}

    def sample(self) -> None:
        waiting = [self._root]
        while waiting:
            process = waiting.pop()
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if peak := field(f"/proc/{process}/status", "VmHWM"):
                    self._peaks[process] = peak
                for children in Path(f"/proc/{process}/task").glob("*/children"):
                    waiting += map(int, children.read_text().split())

    def total(self) -> int:
        return sum(self._peaks.values())
