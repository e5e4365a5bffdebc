"""Times `spillway convert` beside `cp`, from a cold cache until the output is on the disk."""

import argparse
import json
from pathlib import Path

from bench.console import markdown, run
from bench.memory import evict
from bench.program import spillway
from bench.store import GIB, MIB, check_space, scratch_folder, stored
from bench.timing import time_command

WIDTH, VOCABULARY, POSITIONS = 5120, 256_000, 2048


def polylm_shapes(layers: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"wte": (VOCABULARY, WIDTH), "wpe": (POSITIONS, WIDTH)}
    for layer in range(layers):
        shapes |= {
            f"h.{layer}.ln_1": (WIDTH,),
            f"h.{layer}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{layer}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{layer}.ln_2": (WIDTH,),
            f"h.{layer}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{layer}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    return shapes | {"ln_f": (WIDTH,)}


def write_polylm(folder: Path, layers: int) -> None:
    """One bfloat16 `.bin`, in which every layer's matrices are transposed views."""
    import torch

    pool = torch.randn(1_000_003, generator=torch.Generator().manual_seed(0)).bfloat16()
    state = {}
    for name, shape in polylm_shapes(layers).items():
        count = torch.Size(shape).numel()
        numbers = pool.repeat(count // len(pool) + 1)[:count]
        state[f"{name}.weight"] = (
            numbers.view(shape[::-1]).t() if ".c_" in name else numbers.view(shape)
        )
        if name not in ("wte", "wpe"):
            state[f"{name}.bias"] = pool[: shape[-1]]
    torch.save(state, folder / "pytorch_model.bin")
    config = dict(n_embd=WIDTH, n_head=40, n_layer=layers, n_positions=POSITIONS)
    settings = {"model_type": "gpt2", "vocab_size": VOCABULARY, **config}
    (folder / "config.json").write_text(json.dumps(settings))


def measure(label: str, command: list[str], source: Path, output: Path) -> list[str]:
    files = list(source.iterdir())
    evict(files)
    timing = time_command(command, output / "config.json")
    size, seconds = sum(file.stat().st_size for file in files), timing.working
    figures = [
        f"{seconds:.1f} s",
        f"{size / seconds / 1e9:.2f}",
        f"{timing.peak_memory // MIB} MiB",
    ]
    return [f"{label}, {size / GIB:.1f} GiB", *figures]


def copy(source: Path, output: Path) -> list[str]:
    script = 'cp --reflink=never "$1"/* "$2" && sync "$2"/* && touch "$2"/config.json'
    return measure(
        "cp and sync", ["sh", "-c", script, "sh", str(source), str(output)], source, output
    )


def convert(label: str, source: Path, output: Path) -> list[str]:
    return measure(label, spillway("convert", source, "--output", output), source, output)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench converting", description=__doc__)
    parser.add_argument("--layers", type=int, default=3, help="of PolyLM's 40")
    layers = parser.parse_args().layers
    size = 2 * WIDTH * (VOCABULARY + POSITIONS + 12 * WIDTH * layers)
    source = stored(f"polylm-{layers}", size, lambda folder: write_polylm(folder, layers))
    check_space("converting", 2 * size)
    with scratch_folder() as scratch:
        rows = [copy(source, scratch)]
    with scratch_folder() as scratch:
        rows.append(convert("convert .bin", source, scratch / "first"))
        rows.append(convert("convert safetensors", scratch / "first", scratch / "second"))
    print(markdown(["command", "time", "GB/s", "peak memory"], rows))


if __name__ == "__main__":
    run(main)
