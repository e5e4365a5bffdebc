"""Saves a tiny model's tensors again, in the layouts that people have."""

import json
import shutil

import safetensors.torch
import torch
from harness import spillway
from tiny_models import load_reference

PROMPT = [17, 9, 33, 120, 64, 5, 81]


def read_tensors(folder):
    tensors = {}
    for file in folder.glob("*.safetensors"):
        tensors |= safetensors.torch.load_file(file)
    return tensors


def save_safetensors(tensors, path):
    copies = {name: tensor.clone().contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(copies, path, metadata={"format": "pt"})


def resave(source, folder, tensors, *, pickled=False, shards=1, config=None, **save_options):
    """A copy of the model in `source` that holds `tensors` and has these changes to its config."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    settings = json.loads((folder / "config.json").read_text()) | (config or {})
    (folder / "config.json").write_text(json.dumps(settings))

    stem, suffix = ("pytorch_model", "bin") if pickled else ("model", "safetensors")
    weight_map = {}
    for index in range(shards):
        file = (
            f"{stem}-{index + 1:05}-of-{shards:05}.{suffix}" if shards > 1 else f"{stem}.{suffix}"
        )
        part = type(tensors)(list(tensors.items())[index::shards])
        if pickled:
            torch.save(part, folder / file, **save_options)
        else:
            save_safetensors(part, folder / file)
        weight_map |= dict.fromkeys(part, file)
    if shards > 1:
        index = {"metadata": {}, "weight_map": weight_map}
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps(index))
    return folder


def as_transposed_views(tensors):
    return {name: t.t().contiguous().t() for name, t in tensors.items()}


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype and torch.equal(actual[name], tensor), name


def run_arguments(prompt=PROMPT, dtype="float32"):
    request = ["--max-tokens", 12, "--temperature", 0, "--return-token-ids"]
    return ["--prompt", json.dumps(prompt), "--dtype", dtype, *request]


def token_ids(done):
    return json.loads(done.stdout)["output"]["token_ids"]


def generate(folder, *args, prompt=PROMPT, dtype="float32", **options):
    return token_ids(spillway("run", folder, *run_arguments(prompt, dtype), *args, **options))


def reference(folder, prompt=PROMPT, **options):
    """The ids that `generate` should give."""
    model = load_reference(folder)
    ids = torch.tensor([prompt])
    settings = dict(attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False)
    output = model.generate(ids, **settings | options)[0].tolist()
    return output[1 if model.config.is_encoder_decoder else len(prompt) :]
