"""transformers' side of a point: it writes the checkpoint, and then runs it."""

import time
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.machine import min_seconds
from bench.peers.with_transformers import generator, load_model, model_class
from bench.sweep.points import SIZES, Point

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

POOL = 0.02 * torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))


def _config(point: Point) -> Any:
    layers, width, heads, _ = SIZES[point.size]
    inner = 4 * width
    # Families spell the same sizes differently. Each takes the names that it has.
    spellings = {
        layers: "num_hidden_layers decoder_layers num_decoder_layers",
        width: "hidden_size word_embed_proj_dim",
        inner: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim",
        point.vocabulary(): "vocab_size decoder_vocab_size",
    }
    sizes = {name: size for size, names in spellings.items() for name in names.split()}
    sizes |= dict.fromkeys(["num_attention_heads", "decoder_attention_heads"], heads)
    sizes |= dict.fromkeys(["head_dim", "d_kv"], width // heads)
    sizes |= {"num_key_value_heads": heads // 2}
    config = transformers.AutoConfig.for_model(point.family)
    for name, size in sizes.items():
        if hasattr(config, name):
            setattr(config, name, size)
    if hasattr(config, "layer_types"):
        config.layer_types = config.layer_types[:layers]
    config.update({"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2})
    config.update({"decoder_start_token_id": 2, "forced_eos_token_id": None})
    return config


def write_checkpoint(point: Point, folder: Path) -> None:
    config, dtype = _config(point), getattr(torch, point.dtype)
    with torch.device("meta"):
        model = model_class(config).from_config(config, dtype=dtype)
    model.to_empty(device="cpu").tie_weights()
    for start, (name, tensor) in enumerate(model.state_dict().items()):
        pool = POOL.roll(start).to(dtype)
        for piece in tensor.view(-1).split(len(pool)):
            piece.copy_(pool[: len(piece)])
        tensor += tensor.dim() == 1 and name.endswith("weight")  # the norms' gains
    if point.format == "bin":
        config.save_pretrained(folder)
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        model.save_pretrained(folder)


def time_transformers(point: Point, folder: Path) -> tuple[float, float]:
    """Seconds to load and warm up, with Python already running, and to answer in one batch."""
    work, start = point.work(), time.perf_counter()
    model = load_model(str(folder), dtype=point.dtype)
    generate = generator(model, work.beams, "cpu", **point.fields())
    prompts = work.prompts(point.vocabulary())
    generate([prompts[0][:8]], 2)
    loading = time.perf_counter() - start
    return loading, min_seconds(lambda: generate(prompts, work.answer_tokens), 1)
