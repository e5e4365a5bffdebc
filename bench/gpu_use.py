"""How busy a GPU and its link to the host are, by the driver's own counters (NVML)."""

import contextlib
import ctypes
import functools
import statistics
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

NVML_PCIE_UTIL_RX_BYTES = 1


@dataclass(frozen=True)
class Sample:
    """A reading is None if this machine does not give it, as a virtual GPU may not."""

    time: float
    computing: float | None  # the share of the moment before in which a kernel ran
    received: float | None  # bytes a second from the host, over 20 ms


@dataclass(frozen=True)
class Use:
    samples: list[Sample] = field(default_factory=list)

    def between(self, start: float, end: float) -> "Use":
        return Use([it for it in self.samples if start <= it.time <= end])

    def computing(self) -> float | None:
        return _mean([it.computing for it in self.samples])

    def received(self) -> float | None:
        return _mean([it.received for it in self.samples])


def _mean(readings: list[float | None]) -> float | None:
    given = [it for it in readings if it is not None]
    return statistics.mean(given) if given else None


@functools.cache
def _nvml() -> ctypes.CDLL:
    library = ctypes.CDLL("libnvidia-ml.so.1")
    library.nvmlInit_v2()
    return library


def _sample(uuid: str) -> Sample:
    nvml, gpu = _nvml(), ctypes.c_void_p()
    if nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(gpu)):
        return Sample(time.time(), None, None)
    percents, kib = (ctypes.c_uint * 2)(), ctypes.c_uint()  # of computing, then of memory
    no_percents = nvml.nvmlDeviceGetUtilizationRates(gpu, percents)
    no_kib = nvml.nvmlDeviceGetPcieThroughput(gpu, NVML_PCIE_UTIL_RX_BYTES, ctypes.byref(kib))
    computing = None if no_percents else percents[0] / 100
    return Sample(time.time(), computing, None if no_kib else kib.value * 1024)


@contextlib.contextmanager
def watching(uuid: str | None) -> Iterator[Use]:
    """Samples the GPU of this UUID, if any, while the block runs."""
    use, stop = Use(), threading.Event()

    def watch() -> None:
        while uuid and not stop.wait(0.02):
            use.samples.append(_sample(uuid))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield use
    finally:
        stop.set()
        thread.join()
