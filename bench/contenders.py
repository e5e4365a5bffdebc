"""Who runs a case: Spillway in some arrangement, or a peer."""

import importlib.util
import itertools
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from bench.checkpoints import Checkpoint, count_numbers
from bench.console import BenchError, say
from bench.machine import cores
from bench.memory import evict
from bench.peers import Conversion, Job
from bench.program import MPIRUN, Batch, flags, read_answers
from bench.store import GIB, MIB, REPOSITORY, check_space, has_space, root, stored
from bench.work import NUMBER_BYTES, Work, sizes_of

# What the libraries of one rank may take beyond the budget.
FIXED_FOOTPRINT = 400 * MIB


@dataclass(frozen=True)
class Trial:
    checkpoint: Checkpoint
    work: Work
    budget: int | None  # None if the model is to be in memory
    scratch: Path  # shared by the contenders of a case

    @property
    def output(self) -> Path:
        return self.scratch / "out.jsonl"

    def prompts(self) -> list[list[int]]:
        return self.work.prompts(self.checkpoint.config["vocab_size"])

    def check_answers(self) -> None:
        self.work.check(read_answers(self.output))


@dataclass(frozen=True)
class Launch:
    command: list[str]
    weight_files: list[Path]
    variant: str = ""
    memory_allowed: int | None = None
    writes_answers: bool = True
    reset: Callable[[], object] = lambda: None  # before each run


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def quantized(self) -> bool:
        """Whether it multiplies in int8."""

    def launches(self, trial: Trial) -> list[Launch]:
        """Prepares what is not timed. Each launch is run, and the fastest counts."""


@dataclass(frozen=True)
class Spillway:
    name: str = "spillway"
    shares: tuple[float, ...] = (1,)  # of the budget, by rank; ranks given the same one share it
    core_count: int | None = None  # of all ranks together
    options: tuple[str, ...] = ()
    quantized: bool = False
    offload: Path | None = None  # a folder that outlives the case
    cold: bool = False  # it starts with an empty offload folder

    def launches(self, trial: Trial) -> list[Launch]:
        batch = Batch(trial.work.rows(trial.checkpoint.config["vocab_size"]), trial.scratch)
        offload = self.offload or trial.scratch / "offload"
        options = [
            *("--dtype", "bfloat16", "--offload-dir", offload, *self.options),
            *("--speculate", "off"),  # random weights repeat themselves, which flatters speculation
            *(("--quantize", "int8") if self.quantized else ()),
            *flags(trial.work.fields()),
        ]
        command = self._launch(batch.command(trial.checkpoint.folder, *options), trial.budget)
        allowed = trial.budget and trial.budget + len(self.shares) * FIXED_FOOTPRINT

        def reset() -> None:
            if self.cold:
                shutil.rmtree(offload, ignore_errors=True)
            evict(path for path in offload.rglob("*") if path.is_file())

        return [
            Launch(command, trial.checkpoint.weight_files(), memory_allowed=allowed, reset=reset)
        ]

    def _launch(self, command: list[str], budget: int | None) -> list[str]:
        pinned = ["taskset", "-c", ",".join(map(str, cores()[: self.core_count]))]
        ranks = [
            [*command, "--max-memory", f"cpu={int(share * budget)}"] if budget else command
            for share in self.shares
        ]
        if len(ranks) == 1:
            return pinned + ranks[0]
        programs = [word for rank in ranks for word in (":", "-np", "1", *rank)]
        return [*pinned, *MPIRUN, "--bind-to", "none", *programs[1:]]


@dataclass(frozen=True)
class Peer:
    name: str
    module: str  # in bench.peers
    package: str
    converts: bool = False  # it needs the checkpoint in a format of its own
    seeded: bool = False  # it converts from the seed of the random weights, not from their files
    quantized: bool = False
    batch_sizes: tuple[int, ...] = (1,)
    modes: tuple[str, ...] = ("",)  # each is tried with each batch size

    def at(self, *batch_sizes: int) -> "Peer":
        return replace(self, batch_sizes=batch_sizes)

    def launches(self, trial: Trial) -> list[Launch]:
        if not importlib.util.find_spec(self.package):
            raise BenchError("not installed; see tools/requirements-bench.txt")
        folder = self._model_folder(trial)
        files = list(folder.iterdir()) if self.converts else trial.checkpoint.weight_files()
        launches: list[Launch] = []
        sizes = sorted({min(size, trial.work.requests) for size in self.batch_sizes})
        for size, mode in itertools.product(sizes, self.modes):
            job = Job(
                model=folder,
                prompts=sorted(trial.prompts(), key=len, reverse=True),
                answer_tokens=trial.work.answer_tokens,
                beams=trial.work.beams,
                batch_size=size,
                mode=mode,
                threads=len(cores()),
                weight_budget=_room_for_weights(trial, size),
                output=trial.output,
                quantized=self.quantized,
            )
            command = self.command(job, trial.scratch / f"job-{len(launches)}")
            variant = ", ".join(filter(None, [f"batches of {size}" if size > 1 else "", mode]))
            launches.append(Launch(command, files, variant))
        return launches

    def command(self, job: Job | Conversion, job_file: Path) -> list[str]:
        job_file.write_bytes(pickle.dumps(job))
        return [sys.executable, "-m", f"bench.peers.{self.module}", str(job_file)]

    def _model_folder(self, trial: Trial) -> Path:
        checkpoint = trial.checkpoint

        def convert(folder: Path) -> None:
            job = Conversion(checkpoint, folder, self.quantized)
            command = self.command(job, trial.scratch / "conversion")
            done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
            if done.returncode != 0:
                raise BenchError(f"could not convert the model\n{done.stderr[-1500:]}")

        if not self.converts:
            return checkpoint.folder
        name = f"{checkpoint.name}-for-{self.name}"
        size = (1 if self.quantized else NUMBER_BYTES) * count_numbers(checkpoint.tensors)
        if self.seeded and trial.budget and not (root() / name).exists() and not has_space(size):
            # Such a peer runs last, and the next case writes the checkpoint again.
            say(f"the disk has room for one form of {checkpoint.name}; replacing it by {name}")
            shutil.rmtree(checkpoint.folder)
            (trial.scratch / name).mkdir()
            convert(trial.scratch / name)
            return trial.scratch / name
        return stored(name, size, convert)


def _room_for_weights(trial: Trial, batch_size: int) -> int | None:
    """What is left of the budget once a batch's padded KV cache and the activations have theirs."""
    if trial.budget is None:
        return None
    sizes, work = sizes_of(trial.checkpoint), trial.work
    prompt_keys = max(map(len, trial.prompts())) * (sizes.cross_keys or sizes.decoder_keys)
    keys = batch_size * work.beams * (prompt_keys + work.answer_tokens * sizes.decoder_keys)
    activations = min(GIB, trial.budget // 7)
    return max(trial.budget // 7, trial.budget - 2 * NUMBER_BYTES * keys - activations)


@dataclass(frozen=True)
class Copy:
    """Copies the checkpoint's file, which is the yardstick for converting it."""

    name: str = "copy"
    quantized: bool = False

    def launches(self, trial: Trial) -> list[Launch]:
        (file,) = trial.checkpoint.weight_files()
        shutil.rmtree(trial.scratch / "offload", ignore_errors=True)
        check_space("the copy", file.stat().st_size)
        copy = ["dd", f"if={file}", f"of={trial.output}", "bs=4M", "oflag=direct"]
        return [Launch(copy, [file], writes_answers=False)]


TRANSFORMERS = Peer("transformers", "with_transformers", "transformers")
ACCELERATE = Peer("accelerate", "with_transformers", "accelerate")
CTRANSLATE2 = Peer(
    "ctranslate2",
    "with_ctranslate2",
    "ctranslate2",
    converts=True,
    modes=("one worker", "a worker a core"),
)
LLAMA_CPP = Peer("llama.cpp", "with_llama_cpp", "llama_cpp", converts=True, seeded=True)
# Which attention is faster depends on the prompts; that is noise where the disk sets the pace.
LLAMA_CPP_TUNED = replace(LLAMA_CPP, modes=("flash attention", "plain attention"))
