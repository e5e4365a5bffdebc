"""What is timed, and the least time that this machine's ceilings allow for it."""

import math
import random
import re
from dataclasses import dataclass

from bench.checkpoints import Checkpoint
from bench.machine import Ceilings

NUMBER_BYTES = 2  # every case runs in bfloat16


@dataclass(frozen=True)
class Work:
    requests: int
    prompt_tokens: int  # on average
    answer_tokens: int  # exactly, since the end token is held back
    beams: int = 1
    mixed: bool = True  # prompts are from 60% to 140% of the average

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
    head: int = 0
    encoder_keys: int = 0
    decoder_keys: int = 0
    cross_keys: int = 0


def sizes_of(checkpoint: Checkpoint) -> Sizes:
    totals = dict.fromkeys(Sizes.__annotations__, 0)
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
    return Sizes(**totals)


@dataclass(frozen=True)
class Floor:
    seconds: float
    bound: str  # which ceiling accounts for most of it


def floor_of(checkpoint: Checkpoint, work: Work, budget: int | None, ceilings: Ceilings) -> Floor:
    """Reading the prompts, then the steps of the answers, each at the slowest of three ceilings.

    All requests share each step, and the whole budget holds the weights that the steps reuse.
    """
    sizes = sizes_of(checkpoint)
    lengths = [len(prompt) for prompt in work.prompts(checkpoint.config["vocab_size"])]
    tokens, pairs = sum(lengths), sum(length**2 for length in lengths)
    step_weights = NUMBER_BYTES * (sizes.decoder + sizes.head)
    step_disk = max(0, step_weights - budget) if budget else 0

    def phase(count: int, products: float, memory: float, disk: float) -> Floor:
        seconds, bound = max(
            (2 * products / ceilings.flops, "compute"),
            (memory / ceilings.memory, "memory"),
            (disk / ceilings.disk, "disk"),
        )
        return Floor(count * seconds, bound)

    if sizes.source:
        weights = NUMBER_BYTES * sizes.source
        spare = max(0, budget - step_weights) if budget else weights
        products = tokens * sizes.source + 2 * pairs * sizes.encoder_keys
        prompts = phase(1, products, weights, max(0, weights - spare))
        steps, prompt_keys = work.answer_tokens, sizes.cross_keys
    else:
        products = tokens * sizes.decoder + work.requests * sizes.head + pairs * sizes.decoder_keys
        prompts = phase(1, products, step_weights, step_disk)
        steps, prompt_keys = work.answer_tokens - 1, sizes.decoder_keys

    # Keys and values at the average step. Beams share the prompt's, and at best all of them.
    cached = 2 * (tokens * prompt_keys + work.requests * steps / 2 * sizes.decoder_keys)
    step_products = work.beams * (work.requests * (sizes.decoder + sizes.head) + cached)
    answers = phase(steps, step_products, step_weights + NUMBER_BYTES * cached, step_disk)
    longer = max(prompts, answers, key=lambda part: part.seconds)
    return Floor(prompts.seconds + answers.seconds, longer.bound)
