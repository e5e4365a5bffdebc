"""This machine's ceilings, measured with code that is not Spillway's."""

import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.store import GIB, REPOSITORY, check_space, root


@dataclass(frozen=True)
class Ceilings:
    flops: float  # a second, in bfloat16 or float32, whichever is faster
    memory: float  # bytes a second
    disk: float

    def __str__(self) -> str:
        return (
            f"{self.flops / 1e9:,.0f} GFLOP/s, {self.memory / 1e9:.1f} GB/s from memory, "
            f"{self.disk / 1e9:.2f} GB/s from disk"
        )


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def describe() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE / GIB
    return f"{name[1] if name else os.uname().machine}, {len(cores())} cores, {memory:.0f} GiB"


def measure_ceilings() -> Ceilings:
    # In a process of its own, so that torch's memory and threads are gone before any timing.
    probe = [sys.executable, "-m", "bench.machine"]
    flops, memory = json.loads(subprocess.check_output(probe, cwd=REPOSITORY))
    return Ceilings(flops, memory, _disk_speed())


def _least_seconds(action: Callable[[], object], tries: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return min(once() for _ in range(tries))


def _processor_speeds() -> tuple[float, float]:
    """oneDNN at its best: weights repacked beforehand and, for memory, too large to cache."""
    import torch

    torch.set_num_threads(len(cores()))
    one_dnn = torch.ops.mkldnn
    dtype = torch.bfloat16 if one_dnn._is_mkldnn_bf16_supported() else torch.float32

    def product_seconds(rows: int, outputs: int, tries: int) -> float:
        weight = torch.randn(4096, dtype=dtype).repeat(outputs, 1)
        weight = one_dnn._reorder_linear_weight(weight, rows)
        inputs = torch.randn(rows, 4096, dtype=dtype)
        return _least_seconds(
            lambda: one_dnn._linear_pointwise(inputs, weight, None, "none", [], ""), tries
        )

    flops = max(2 * rows * 4096 * 8192 / product_seconds(rows, 8192, 12) for rows in (256, 512))
    return flops, GIB / product_seconds(1, GIB // 4096 // dtype.itemsize, 20)


def _disk_speed() -> float:
    """Direct 4 MiB reads, eight at a time, from the disk that holds the checkpoints."""
    block, readers, size = 4 << 20, 8, 2 * GIB
    check_space("timing the disk", size)
    with tempfile.NamedTemporaryFile(dir=root()) as file:
        file.writelines([os.urandom(block)] * (size // block))
        file.flush()
        os.fsync(file.fileno())

        def read_share(reader: int) -> None:
            descriptor = os.open(file.name, os.O_RDONLY | os.O_DIRECT)
            with mmap.mmap(-1, block, mmap.MAP_PRIVATE) as aligned:
                aligned.madvise(mmap.MADV_HUGEPAGE)
                for offset in range(reader * block, size, readers * block):
                    os.preadv(descriptor, [aligned], offset)
            os.close(descriptor)

        with ThreadPoolExecutor(readers) as pool:
            return size / _least_seconds(lambda: list(pool.map(read_share, range(readers))), 3)


if __name__ == "__main__":
    print(json.dumps(_processor_speeds()))
