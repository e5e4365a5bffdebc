"""Times Spillway on one GPU beside transformers and accelerate, without the time to load."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.checkpoints import Checkpoint, random_safetensors
from bench.console import BenchError
from bench.contenders import Trial
from bench.gpu_use import Use, watching
from bench.machine import apart
from bench.program import Batch, read_stages
from bench.shapes import LLAMA_13B, M2M100_12B, Shape
from bench.store import GIB
from bench.work import NUMBER_BYTES, Work, sizes_of

# accelerate counts only weights. These shares of a cap go to them, and the rest to its batch.
PEER_WEIGHT_SHARES = (0.25, 0.5)
# A peer gets this much beyond the cap, since Spillway's temporaries lie outside its budget.
PEER_ALLOWANCE = GIB // 2
BUSY_TARGET = 0.85  # of the time, for the GPU or for its link, where weights are paged


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    work: Work
    target: float  # times the peer's tokens a second or, for one request, of memory bandwidth
    cap: int | None = None  # bytes of GPU memory


CASES = (
    Case("M2M100-12B, GPU capped at 12 GiB", M2M100_12B, Work(2048, 25, 25), 5, 12 * GIB),
    Case("M2M100-12B, resident", M2M100_12B, Work(2048, 25, 25), 3),
    Case("Llama-13B, resident", LLAMA_13B, Work(512, 128, 64), 3),
    Case("Llama-13B, one stream", LLAMA_13B, Work(1, 32, 256), 0.75),
)


@dataclass(frozen=True)
class Link:
    gpu: str | None = None  # its UUID
    most: float | None = None  # bytes a second from the host


def seconds_of(work: Callable[[], object]) -> float:
    import torch

    def now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    work()
    return now() - start


def memory_bandwidth() -> float:
    """Bytes read and written a second, in a copy."""
    import torch

    device, size = ("cuda", 2 * GIB) if torch.cuda.is_available() else ("cpu", GIB // 16)
    source, target = torch.ones(2, size, dtype=torch.uint8, device=device)
    return 2 * size / min(seconds_of(lambda: target.copy_(source)) for _ in range(10))


def best_batch(speed: Callable[[int], float], most: int) -> tuple[float, int]:
    """The best speed, and its batch size. `speed` is 0 for a size that does not fit."""
    speeds = {0: 0.0}

    def fits(size: int) -> bool:
        speeds[size] = speed(size)
        return speeds[size] > 0

    low, high = 0, min(16, most)
    while low < most and fits(high):
        low, high = high, min(2 * high, most)
    while high - low > max(16, high // 16):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    best = max(speeds, key=speeds.__getitem__)
    return speeds[best], best


def peer_speed(checkpoint: Checkpoint, case: Case, weight_share: float) -> tuple[float, int]:
    """Tokens a second in one batch of the best size, and that size."""
    import torch

    from bench.peers.with_transformers import generator, load_model

    placement: dict[str, Any] = {"device_map": 0} if torch.cuda.is_available() else {}
    if case.cap and placement:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((case.cap + PEER_ALLOWANCE) / total)
        budgets = {0: int(case.cap * weight_share), "cpu": 64 * GIB}
        placement = {"device_map": "auto", "max_memory": budgets}
    model = load_model(str(checkpoint.folder), **placement)
    generate = generator(model, case.work.beams, "cuda" if placement else "cpu")
    prompts = case.work.prompts(checkpoint.config["vocab_size"])
    answer = case.work.answer_tokens
    generate(prompts[:1], 2)

    def speed(size: int) -> float:
        with contextlib.suppress(torch.OutOfMemoryError):
            return size * answer / seconds_of(lambda: generate(prompts[:size], answer))
        return 0

    return best_batch(speed, len(prompts))


def examine_link() -> Link:
    """Reads the counter during copies from pinned memory, since it counts PCIe's headers too."""
    import torch

    if not torch.cuda.is_available():
        return Link()
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    source = torch.ones(GIB, dtype=torch.uint8, pin_memory=True)
    target = source.cuda()
    with watching(uuid) as use:
        seconds_of(lambda: [target.copy_(source, non_blocking=True) for _ in range(50)])
    return Link(uuid, use.received())


def busy_cells(use: Use, link: Link, case: Case) -> list[str]:
    received = use.received()
    copying = received / link.most if received is not None and link.most else None
    shares = [use.computing(), copying]
    cells = ["not measured" if share is None else f"{share:.0%}" for share in shares]
    if not case.cap:
        return [*cells, ""]
    if any(share is not None and share >= BUSY_TARGET for share in shares):
        return [*cells, f"{BUSY_TARGET:.0%}: met"]
    return [*cells, f"{BUSY_TARGET:.0%}: {'unknown' if None in shares else 'MISSED'}"]


def spillway_speed(trial: Trial, kernels: str, link: Link) -> tuple[float, Use]:
    """Tokens a second from the first step to the last, and the GPU's use in that time."""
    batch = Batch(({"prompt": ids} for ids in trial.prompts()), trial.scratch)
    trace = trial.scratch / "trace.json"
    command = batch.command(
        trial.checkpoint.folder,
        *("--trace", trace, "--dtype", "bfloat16", "--temperature", 0),
        *("--num-beams", 1, "--ignore-eos", "--max-tokens", trial.work.answer_tokens),
        *("--speculate", "off"),  # random weights repeat themselves, which flatters speculation
        *(("--max-memory", f"gpu={trial.budget}") if trial.budget else ()),
    )
    with watching(link.gpu) as use:
        environment = os.environ | {"SPILLWAY_GPU_KERNELS": kernels}
        subprocess.run(command, check=True, env=environment)
    trial.check_answers()
    steps = read_stages(trace)
    seconds = (max(it["ts"] + it["dur"] for it in steps) - min(it["ts"] for it in steps)) / 1e6
    end = trial.output.stat().st_mtime
    tokens = trial.work.requests * trial.work.answer_tokens
    return tokens / seconds, use.between(end - seconds, end)


def rows_of(case: Case, link: Link) -> Iterator[list[str]]:
    checkpoint = random_safetensors(case.shape)
    if case.work.requests == 1:
        sizes = sizes_of(checkpoint)
        beside = "memory bandwidth"
        base = apart(memory_bandwidth) / (NUMBER_BYTES * (sizes.decoder + sizes.head))
    else:
        shares = PEER_WEIGHT_SHARES if case.cap else (1,)
        base, size = max(apart(peer_speed, checkpoint, case, share) for share in shares)
        if not base:
            raise BenchError("transformers ran out of GPU memory at its smallest batch")
        beside = f"{'accelerate' if case.cap else 'transformers'} at {size} a batch,"
    for kernels in ("aten", "fused", "graphs"):
        with tempfile.TemporaryDirectory() as scratch:
            trial = Trial(checkpoint, case.work, case.cap, Path(scratch))
            speed, use = spillway_speed(trial, kernels, link)
        verdict = f"{case.target:g}: {'met' if speed >= case.target * base else 'MISSED'}"
        figures = [f"{speed:.1f}", f"{beside} {base:.1f}", f"{speed / base:.2f}"]
        yield [case.name, kernels, *figures, verdict, *busy_cells(use, link, case)]


def shrunken(case: Case) -> Case:
    shape = Shape(f"{case.shape.family}-speck", case.shape.family, 2, 128, 512, 2, 1000)
    work = Work(min(case.work.requests, 4), 6, 3)
    return replace(case, name=f"{case.name} (tiny)", shape=shape, work=work)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench gpu", description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, help=f"from 1 to {len(CASES)}; all if none")
    parser.add_argument("--tiny", action="store_true", help="only try the benchmark itself")
    options = parser.parse_args()
    if not set(options.cases) <= set(range(1, len(CASES) + 1)):
        parser.error(f"the cases are 1 to {len(CASES)}")
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    link = apart(examine_link)
    print("| case | kernels | tokens/s | beside | ratio | target | GPU busy | link busy | target |")
    print("| --- " * 9 + "|", flush=True)
    try:
        for case in [CASES[number - 1] for number in options.cases] or CASES:
            for row in rows_of(shrunken(case) if options.tiny else case, link):
                print(f"| {' | '.join(row)} |", flush=True)
    except (BenchError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
