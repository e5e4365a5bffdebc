"""Full-size checkpoints with seeded random weights. Prints the folder of the one asked for."""

import argparse
import json
import math
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.console import run
from bench.program import spillway
from bench.shapes import SHAPES, Shape, Tensors
from bench.store import stored

SHARD_BYTES = 5 * 10**9

# Drawing billions of numbers takes far longer than writing them, so the weights go round and
# round one pool. Its length is prime, which keeps any two rows of a matrix different.
POOL_LENGTH = 8_388_593


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: dict[str, Any]
    tensors: Tensors

    def weight_files(self) -> list[Path]:
        return sorted(self.folder.glob("*.safetensors")) or sorted(self.folder.glob("*.bin"))


def count_numbers(tensors: Tensors) -> int:
    return sum(math.prod(dims) for dims in tensors.values())


def random_safetensors(shape: Shape) -> Checkpoint:
    """In bfloat16, sharded."""
    tensors = shape.tensors()

    def fill(folder: Path) -> None:
        _write_config(folder, shape, "bfloat16")
        _write_shards(folder, tensors)

    folder = stored(shape.name, 2 * count_numbers(tensors), fill)
    return Checkpoint(shape.name, folder, shape.config(), tensors)


def random_pickle(shape: Shape) -> Checkpoint:
    """One float32 `.bin`, as M2M100 is published."""
    tensors = shape.tensors()

    def fill(folder: Path) -> None:
        import torch

        _write_config(folder, shape, "float32")
        longest = max(math.prod(dims) for dims in tensors.values())
        numbers: Any = np.resize(_pool(), longest + len(tensors))
        state = {
            name: torch.ones(dims)
            if _is_gain(name)
            else torch.from_numpy(numbers[start : start + math.prod(dims)]).view(dims)
            for start, (name, dims) in enumerate(tensors.items())
        }
        torch.save(state, folder / "pytorch_model.bin")

    name = f"{shape.name}-float32"
    return Checkpoint(name, stored(name, 4 * count_numbers(tensors), fill), shape.config(), tensors)


def from_hub(name: str) -> Checkpoint:
    from huggingface_hub import snapshot_download, utils

    utils.disable_progress_bars()
    wanted = ["*.json", "*.safetensors", "*.model", "merges.txt"]
    folder = Path(snapshot_download(name, allow_patterns=wanted))
    tensors = {
        tensor: dims
        for file in folder.glob("*.safetensors")
        for tensor, dims in _read_shapes(file).items()
    }
    config = json.loads((folder / "config.json").read_text())
    return Checkpoint(name.replace("/", "--"), folder, config, tensors)


def in_bfloat16(checkpoint: Checkpoint) -> Checkpoint:
    """So that no contender pages twice the bytes."""
    size = 2 * count_numbers(checkpoint.tensors)
    if sum(file.stat().st_size for file in checkpoint.weight_files()) < 1.5 * size:
        return checkpoint

    def fill(folder: Path) -> None:
        convert = spillway("convert", checkpoint.folder, "--output", folder, "--dtype", "bfloat16")
        subprocess.run(convert, check=True)

    name = f"{checkpoint.name}-bfloat16"
    return replace(checkpoint, name=name, folder=stored(name, size, fill))


def _read_shapes(file: Path) -> Tensors:
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    return {name: tuple(it["shape"]) for name, it in header.items() if name != "__metadata__"}


def _pool() -> Any:
    return np.random.default_rng(0).standard_normal(POOL_LENGTH, np.float32) * np.float32(0.02)


def _is_gain(name: str) -> bool:
    return name.endswith("norm.weight")


def _bfloat16(numbers: Any) -> memoryview:
    return memoryview((numbers.view(np.uint32) >> 16).astype("<u2"))


def _write_config(folder: Path, shape: Shape, dtype: str) -> None:
    (folder / "config.json").write_text(json.dumps(shape.config() | {"dtype": dtype}, indent=2))


def _split(tensors: Tensors) -> list[Tensors]:
    shards: list[Tensors] = [{}]
    for name, dims in tensors.items():
        if shards[-1] and 2 * (count_numbers(shards[-1]) + math.prod(dims)) > SHARD_BYTES:
            shards.append({})
        shards[-1][name] = dims
    return shards


def _header(tensors: Tensors) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, dims in tensors.items():
        start, end = end, end + 2 * math.prod(dims)
        entries[name] = {"dtype": "BF16", "shape": dims, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


class SeededWeights:
    """Gives the same bfloat16 numbers whenever the same tensors are asked for in order."""

    def __init__(self) -> None:
        self._pool = _bfloat16(_pool())
        self._next = 0

    def pieces(self, name: str, count: int) -> Iterator[memoryview]:
        if _is_gain(name):
            yield _bfloat16(np.ones(count, np.float32))
            return
        while count > 0:
            piece = self._pool[self._next : self._next + count]
            self._next = (self._next + len(piece)) % POOL_LENGTH
            count -= len(piece)
            yield piece


def _write_shards(folder: Path, tensors: Tensors) -> None:
    weights, shards = SeededWeights(), _split(tensors)
    files: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        files |= dict.fromkeys(shard, file)
        with (folder / file).open("wb") as stream:
            stream.write(_header(shard))
            for name, dims in shard.items():
                stream.writelines(weights.pieces(name, math.prod(dims)))
                # Starts the write-back, and lets go of what has reached the disk.
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            stream.flush()
            os.fsync(stream.fileno())
    index = {"metadata": {"total_size": 2 * count_numbers(tensors)}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench checkpoints", description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--layers", type=int, help="in place of the published number")
    options = parser.parse_args()
    shape = SHAPES[options.shape]
    print(random_safetensors(shape.with_layers(options.layers or shape.layers)).folder)


if __name__ == "__main__":
    run(main)
