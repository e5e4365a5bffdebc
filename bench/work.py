"""What is timed, and the least time that this machine's ceilings allow for it."""

import math
import random
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from bench.checkpoints import Checkpoint
from bench.console import BenchError
from bench.machine import Ceilings

NUMBER_BYTES = 2  # of bfloat16


@dataclass(frozen=True)
class Work:
    requests: int
    prompt_tokens: int  # on average
    answer_tokens: int  # exactly, since the end token is held back
    beams: int = 1
    mixed: bool = True  # prompts are from 60% to 140% of the average
    mixed_answers: bool = False  # and answers from 50% to 150%, which only Spillway can be asked

    def __str__(self) -> str:
        search = f"{self.beams} beams" if self.beams > 1 else "greedy"
        answer = f"about {self.answer_tokens}" if self.mixed_answers else self.answer_tokens
        return f"{self.requests} x {self.prompt_tokens} tokens in, {answer} out, {search}"

    def fields(self) -> dict[str, float]:
        """For every row. They overrule whatever the checkpoint would do otherwise."""
        return {"num_beams": self.beams, "temperature": 0, "no_repeat_ngram_size": 0}

    def check(self, answers: list[dict[str, Any]]) -> None:
        counts = [answer.get("usage", {}).get("completion_tokens", answer) for answer in answers]
        if counts != self.answer_lengths():
            raise BenchError(f"it did other work than was asked: answers of {counts} tokens")

    def answer_lengths(self) -> list[int]:
        chance, spread = random.Random(1), self.answer_tokens // 2 if self.mixed_answers else 0
        return [self.answer_tokens + chance.randint(-spread, spread) for _ in range(self.requests)]

    def rows(self, vocabulary: int) -> list[dict[str, Any]]:
        return [
            {"prompt": prompt, "min_tokens": length, "max_tokens": length}
            for prompt, length in zip(self.prompts(vocabulary), self.answer_lengths(), strict=True)
        ]

    def prompts(self, vocabulary: int) -> list[list[int]]:
        """Token ids, clear of the special ones at either end of the vocabulary."""
        chance = random.Random(0)
        spread = round(0.4 * self.prompt_tokens) if self.mixed and self.requests > 1 else 0
        lengths = [
            self.prompt_tokens + chance.randint(-spread, spread) for _ in range(self.requests)
        ]
        return [chance.choices(range(10, vocabulary * 9 // 10), k=length) for length in lengths]


@dataclass(frozen=True)
class Sizes:
    """Weights by when they are multiplied, and the widths of attention summed over layers."""

    source: int = 0  # once for each source token: the encoder, and cross-attention's k and v
    decoder: int = 0
    last_layer: int = 0  # the decoder's, but for k and v: of a prompt, only the end needs these
    head: int = 0
    encoder_keys: int = 0
    decoder_keys: int = 0
    cross_keys: int = 0


def sizes_of(checkpoint: Checkpoint) -> Sizes:
    totals = dict.fromkeys(Sizes.__annotations__, 0)
    layers = cache_writers = 0
    for name, dims in checkpoint.tensors.items():
        if len(dims) != 2 or re.search("embed_positions|relative_attention_bias", name):
            continue
        if dims[0] == checkpoint.config["vocab_size"]:
            totals["head"] = math.prod(dims)
            continue
        encoder = re.search(r"\bencoder\.", name)
        cross = re.search("encoder_attn|EncDecAttention", name)
        key, value = (re.search(rf"\.{part}(_proj)?\.weight", name) for part in "kv")
        totals["source" if encoder or (cross and (key or value)) else "decoder"] += math.prod(dims)
        if key:
            kind = "encoder" if encoder else "cross" if cross else "decoder"
            totals[f"{kind}_keys"] += dims[0]
        if key and not (encoder or cross):
            layers, cache_writers = layers + 1, cache_writers + 2 * math.prod(dims)
    return Sizes(**totals | {"last_layer": (totals["decoder"] - cache_writers) // layers})


@dataclass(frozen=True)
class Floor:
    seconds: float
    bound: str  # which ceiling accounts for most of it

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, mostly {self.bound}"


@dataclass(frozen=True)
class Pass:
    """One pass over some weights."""

    products: float  # multiplications by a weight
    attention: float  # and by a key or a value, which are never quantised
    memory: float  # bytes read from it
    disk: float

    def floor(self, ceilings: Ceilings, int8: bool) -> Floor:
        speed = ceilings.int8_ops if int8 else ceilings.flops
        return Floor(
            *max(
                (2 * (self.products / speed + self.attention / ceilings.flops), "compute"),
                (self.memory / ceilings.memory, "memory"),
                (self.disk / ceilings.disk, "disk"),
            )
        )


def passes_of(checkpoint: Checkpoint, work: Work, budget: float, weight_bytes: int) -> list[Pass]:
    """The least that any engine must do: one pass for all prompts, and one for each step.

    The budget holds the cache and the weights that every step reuses, and only then an encoder's.
    Embeddings that are only looked up cost nothing.
    """
    sizes = sizes_of(checkpoint)
    lengths = [len(prompt) for prompt in work.prompts(checkpoint.config["vocab_size"])]
    tokens, pairs = sum(lengths), sum(length**2 for length in lengths)
    step_weights = sizes.decoder + sizes.head
    prompt_keys = sizes.cross_keys or sizes.decoder_keys
    answers = work.answer_lengths()

    def step(answered: int) -> Pass:
        live = [length for length, last in zip(lengths, answers, strict=True) if answered < last]
        beams = work.beams if answered else 1
        # Beams share the prompt's keys and values, and at best all of them.
        cached = 2 * (sum(live) * prompt_keys + len(live) * answered * sizes.decoder_keys)
        read = weight_bytes * step_weights + NUMBER_BYTES * cached
        products = beams * len(live) * step_weights
        return Pass(products, beams * cached, read, max(0, read - budget))

    steps = [step(answered) for answered in range(max(answers))]
    if sizes.source:
        read = weight_bytes * sizes.source
        spare = max(0, budget - steps[0].memory)
        attention = 2 * pairs * sizes.encoder_keys
        return [Pass(tokens * sizes.source, attention, read, max(0, read - spare)), *steps]
    read = weight_bytes * step_weights
    products = steps[0].products + (tokens - work.requests) * (sizes.decoder - sizes.last_layer)
    return [Pass(products, pairs * sizes.decoder_keys, read, max(0, read - budget)), *steps[1:]]


def floor_of(
    checkpoint: Checkpoint, work: Work, budget: int | None, ceilings: Ceilings, int8: bool = False
) -> Floor:
    """Each pass at the slowest of the three ceilings."""
    seconds: dict[str, float] = defaultdict(float)
    for each in passes_of(checkpoint, work, budget or math.inf, 1 if int8 else NUMBER_BYTES):
        floor = each.floor(ceilings, int8)
        seconds[floor.bound] += floor.seconds
    return Floor(sum(seconds.values()), max(seconds, key=seconds.__getitem__))
