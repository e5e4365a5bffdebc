"""This machine's ceilings, measured with code that is not Spillway's."""

import mmap
import os
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from bench.console import say
from bench.store import GIB

T = TypeVar("T")

MADV_HUGEPAGE = 14  # which the mmap module of conda's Python lacks


@dataclass(frozen=True)
class Ceilings:
    flops: float  # a second, in bfloat16 or float32, whichever is faster
    int8_ops: float
    memory: float  # bytes a second
    disk: float

    def __str__(self) -> str:
        return (
            f"{self.flops / 1e9:,.0f} GFLOP/s, {self.int8_ops / 1e9:,.0f} GOP/s in int8, "
            f"{self.memory / 1e9:.1f} GB/s from memory, {self.disk / 1e9:.2f} GB/s from disk"
        )


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def describe() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE / GIB
    return f"{name[1] if name else os.uname().machine}, {len(cores())} cores, {memory:.0f} GiB"


def apart(function: Callable[..., T], *arguments: object) -> T:
    """In a fresh process, so that PyTorch's memory and threads are gone afterwards."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_ceilings(files: list[Path]) -> Ceilings:
    bystanders = Bystanders()
    flops, int8_ops, memory = apart(_processor_speeds)
    if warning := bystanders.warning():
        say(f"the ceilings are too low: {warning}")
    return Ceilings(flops, int8_ops, memory, disk_speed(files))


def min_seconds(action: Callable[[], object], tries: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return min(once() for _ in range(tries))


def _processor_speeds() -> tuple[float, float, float]:
    """oneDNN at its best: weights repacked beforehand and, for memory, too large to cache."""
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # huge pages
    import torch

    torch.set_num_threads(len(cores()))
    floats, integers, width = torch.ops.mkldnn, torch.ops.onednn, 4096
    dtype = torch.bfloat16 if floats._is_mkldnn_bf16_supported() else torch.float32

    def float_product(rows: int, outputs: int) -> Callable[[], object]:
        weight = torch.randn(width, dtype=dtype).repeat(outputs, 1)
        weight = floats._reorder_linear_weight(weight, rows)
        inputs = torch.randn(rows, width, dtype=dtype)
        return lambda: floats._linear_pointwise(inputs, weight, None, "none", [], "")

    def int8_product(rows: int, outputs: int) -> Callable[[], object]:
        weight = torch.randint(-127, 128, (width,), dtype=torch.int8).repeat(outputs, 1)
        weight = integers.qlinear_prepack(weight, [rows, width])
        inputs = torch.randint(256, (rows, width), dtype=torch.uint8)
        scales, zeros = torch.ones(outputs), torch.zeros(outputs, dtype=torch.int64)
        return lambda: integers.qlinear_pointwise(
            inputs, 1.0, 0, weight, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )

    def speed(product: Callable[[int, int], Callable[[], object]]) -> float:
        seconds = min(min_seconds(product(rows, 8192), 12) / rows for rows in (256, 512, 1024))
        return 2 * width * 8192 / seconds

    one_row = min_seconds(float_product(1, GIB // width // dtype.itemsize), 20)
    plain_read = min_seconds(torch.ones(GIB // 4).sum, 20)
    return speed(float_product), speed(int8_product), GIB / min(one_row, plain_read)


def disk_speed(files: list[Path]) -> float:
    """Direct reads, eight at a time, from all over these files.

    No block is read twice and none is fresh, since a virtual disk would serve those from memory.
    """
    block, readers, max_blocks = 4 << 20, 8, 1024
    places = [(file, at) for file in files for at in range(0, file.stat().st_size, block)]
    unread = iter(random.sample(places, min(max_blocks, len(places))))

    def read_some(_reader: int) -> int:
        total = 0
        with mmap.mmap(-1, block, mmap.MAP_PRIVATE) as aligned:
            aligned.madvise(MADV_HUGEPAGE)
            for file, at in unread:
                descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
                total += os.preadv(descriptor, [aligned], at)
                os.close(descriptor)
        return total

    start = time.perf_counter()
    with ThreadPoolExecutor(readers) as pool:
        return sum(pool.map(read_some, range(readers))) / (time.perf_counter() - start)


class Bystanders:
    """Watches for other programs on the cores, which slow spinning thread pools many times over."""

    def __init__(self) -> None:
        self._start, self._before = time.perf_counter(), self._seconds_of_others()

    @staticmethod
    def _seconds_of_others() -> float:
        rows = {row.split()[0]: row.split() for row in Path("/proc/stat").read_text().splitlines()}
        user, nice, stolen = 1, 2, 8
        ticks = sum(int(rows[f"cpu{core}"][i]) for core in cores() for i in (user, nice, stolen))
        own = os.times()
        return ticks / os.sysconf("SC_CLK_TCK") - own.user - own.children_user

    def warning(self) -> str:
        taken = self._seconds_of_others() - self._before
        share = taken / (time.perf_counter() - self._start) / len(cores())
        return (
            f"other programs took {share:.0%} of the cores" if share > 0.05 and taken > 0.2 else ""
        )
