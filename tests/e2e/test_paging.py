"""The offload folder and quantised weights, as users meet them."""

import json
import os
import shutil

import pytest
from harness import batch
from safetensors.torch import load_file, save_file

ROWS = [{"prompt": [5, 9, 17, 40], "max_tokens": 8, "ignore_eos": True, "logprobs": 3}]


def from_disk(folder, offload="offload"):
    device_map = folder / "map.json"
    device_map.write_text(json.dumps({"": "disk"}))
    return "--device-map", device_map, "--offload-dir", folder / offload


def test_checkpoints_of_equal_sizes_and_times_keep_their_own_copies(tiny_model, tmp_path):
    one, other = (shutil.copytree(tiny_model("llama"), tmp_path / name) for name in "ab")
    weights = load_file(other / "model.safetensors")
    weights["model.layers.0.mlp.down_proj.weight"][-4:] *= -3
    for folder, tensors in (one, load_file(one / "model.safetensors")), (other, weights):
        save_file(tensors, tmp_path / "saved")
        (tmp_path / "saved").replace(folder / "model.safetensors")
        os.utime(folder / "model.safetensors", (0, 0))

    def answer(model, *options):
        return batch(model, ROWS, tmp_path, "--dtype", "bfloat16", *options)

    assert answer(one, *from_disk(tmp_path)) != answer(other)
    assert answer(other, *from_disk(tmp_path)) == answer(other)


@pytest.mark.parametrize("name", ["gpt2", "opt-350m", "qwen3", "flan-t5", "bart"])
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_quantised_answers_are_the_same_resident_paged_and_on_two_ranks(
    tiny_model, tmp_path, name, kind
):
    def answer(*options, ranks=1):
        return batch(tiny_model(name), ROWS, tmp_path, *options, ranks=ranks)

    resident = answer("--quantize", kind)
    assert "logprobs" in resident[0]
    assert resident != answer()
    assert resident == answer("--quantize", kind, *from_disk(tmp_path))
    assert resident == answer("--quantize", kind, "--device-map", "balanced", ranks=2)
