"""What the sweep varies, and a few combinations that cover every pair of choices."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

from bench.program import Row
from bench.work import Work

FAMILIES = (
    *("m2m_100", "bart", "mbart", "marian", "t5", "mt5"),
    *("gpt2", "opt", "llama", "mistral", "qwen2", "qwen3"),
)


class Size(NamedTuple):
    layers: int  # in each of the encoder and the decoder
    width: int
    heads: int
    vocabulary: int


SIZES = {"tiny": Size(2, 64, 4, 1000), "mid": Size(6, 768, 12, 32_000)}
SAMPLED_VOCABULARY = 256_000

# The environment that makes Spillway, ATen, oneDNN and MKL keep to an instruction set.
INSTRUCTIONS = {
    "native": {},
    "avx2": {
        "SPILLWAY_KERNELS": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    },
}
SEARCHES: dict[str, Row] = {
    "greedy": {},
    "sampling": {"temperature": 0.8, "top_k": 0, "seed": 1},
    "top-p": {"temperature": 0.8, "top_k": 0, "top_p": 0.9, "seed": 1},
    "penalties": {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3},
    "logprobs": {"logprobs": 5},
    "beams": {"num_beams": 4},
}
DTYPES = ("float32", "bfloat16")
FORMATS = ("safetensors", "bin")
FRONT_ENDS = ("run", "batch", "http")


class Point(NamedTuple):
    instructions: str
    size: str
    family: str
    dtype: str
    format: str
    search: str
    front_end: str

    def vocabulary(self) -> int:
        sampled = "seed" in SEARCHES[self.search]
        return SAMPLED_VOCABULARY if sampled else SIZES[self.size].vocabulary

    def work(self) -> Work:
        return Work(1, 40, 48) if self.front_end == "run" else Work(8, 40, 16)

    def fields(self) -> Row:
        return self.work().fields() | SEARCHES[self.search]


def covering_set() -> Iterator[Point]:
    """Each family at each size on each instruction set, with the choices that are newest there."""
    covered: set[tuple[str, ...]] = set()

    def groups(point: Point) -> set[tuple[str, ...]]:
        return {*combinations(point, 2), *combinations(point[:2] + point[3:], 3)}

    for fixed in product(INSTRUCTIONS, SIZES, FAMILIES):
        points = (Point(*fixed, *rest) for rest in product(DTYPES, FORMATS, SEARCHES, FRONT_ENDS))
        newest = max(points, key=lambda point: len(groups(point) - covered))
        covered |= groups(newest)
        yield newest
