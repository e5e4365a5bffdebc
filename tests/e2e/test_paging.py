"""The offload folder and quantised weights, as users meet them."""

import json
import os
import shutil

import pytest
from harness import batch, plan, write_json
from safetensors.torch import load_file, save_file

ROWS = [{"prompt": [5, 9, 17, 40], "max_tokens": 8, "ignore_eos": True, "logprobs": 3}]


def from_disk(folder, offload="offload"):
    device_map = write_json(folder / "map.json", {"": "disk"})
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


def test_a_file_planned_as_one_wave_runs_as_one(tiny_model, tmp_path):
    """Even with no memory to spare, since a straggler would read the weights all over again."""
    model, trace = tiny_model("t5"), tmp_path / "trace.json"
    cluster = {"nodes": [{"cpu": 0, "disk": "1GB", "cores": 1, "disk_speed": "1MB"}]}
    limits = "--max-tokens", 6, "--ignore-eos", "--num-beams", 1, "--speculate", "off"
    options = (*limits, *from_disk(tmp_path), "--dtype", "float32")

    def cache_slots(budget):
        cluster["nodes"][0]["cpu"] = budget
        described = "--cluster", write_json(tmp_path / "cluster.json", cluster)
        workload = "--requests", 40, "--prompt-tokens", 20, "--answer-tokens", 6
        planned = plan(model, *options, *described, *workload)
        return planned["predicted"]["concurrency"], planned["pipelines"][0]["cache_slots"]

    budgets = range(3_000_000, 6_000_000, 20_000)
    least = min(slots for at_once, slots in map(cache_slots, budgets) if at_once == 40)
    saved = plan(model, *options)
    saved["pipelines"][0].update(cache_slots=least, needed_cache_slots=least, step_tokens=1024)
    rows = [{"prompt": list(range(10 + row, 30 + row))} for row in range(40)]
    tight = write_json(tmp_path / "plan.json", saved)
    batch(model, rows, tmp_path, *limits, "--plan", tight, "--trace", trace)
    assert max(event["args"].get("step", 0) for event in json.loads(trace.read_text())) == 5
