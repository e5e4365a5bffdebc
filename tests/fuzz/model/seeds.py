"""Writes a fuzzer's first inputs with the libraries that write the real files."""

import io
import json
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch

sys.path.append(str(Path(__file__).parents[2] / "e2e"))
from tiny_models import RECIPES


def torch_files(zipped):
    numbers = torch.arange(12.0)
    state = OrderedDict(
        view=numbers[2:8].view(2, 3).t(),
        parameter=torch.nn.Parameter(numbers.half()),
        mask=torch.ones(2, dtype=torch.bool),
        other=[io.BytesIO(b"state"), None, 1.5, 2**70, {"a": True}],
    )
    for protocol in (1, 2, 4, 5):
        file = io.BytesIO()
        chosen = state if protocol > 1 else {"view": state["view"]}
        torch.save(chosen, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        yield file.getvalue()


def zips():
    for data in torch_files(zipped=True):
        yield data
        source, file = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
        with mock.patch("zipfile.ZIP64_LIMIT", 1), zipfile.ZipFile(file, "w") as wide:
            for member in source.namelist():
                wide.writestr(member, source.read(member))
        yield file.getvalue()


def safetensors_files():
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        tensors = {"a": torch.ones(2, 3, dtype=dtype), "b": torch.ones(0), "c": torch.tensor(1.0)}
        yield safetensors.torch.save(tensors, metadata={"format": "pt"})


def configs():
    for recipe in RECIPES.values():
        yield json.dumps({"model_type": recipe.model_type, **recipe.settings}).encode()


name, folder = sys.argv[1:]
seeds = dict(
    pickle=torch_files(zipped=False), zip=zips(), safetensors=safetensors_files(), config=configs()
)
for number, seed in enumerate(seeds[name]):
    (Path(folder) / f"seed-{number}").write_bytes(seed)
