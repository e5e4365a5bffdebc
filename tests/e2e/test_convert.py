import json
import os
import resource
import signal
import subprocess

import pytest
import torch
from checkpoints import assert_same_tensors, read_tensors, resave
from gates import preloading
from harness import command, peak_memory, spillway
from tiny_models import TINY_MODELS, load_reference


@pytest.mark.parametrize("name", [name for name in TINY_MODELS if not name.endswith("-odd")])
def test_transformers_loads_the_same_model_from_a_converted_bin(tiny_model, tmp_path, name):
    source = tiny_model(name)
    state = load_reference(source).state_dict()
    folder = resave(source, tmp_path / "m", state, pickled=True)
    spillway("convert", folder, "--output", tmp_path / "out", "--max-shard-size", "300kB")
    assert_same_tensors(load_reference(tmp_path / "out").state_dict(), state)
    for file in set(source.iterdir()) - {source / "model.safetensors", source / "config.json"}:
        assert (tmp_path / "out" / file.name).read_bytes() == file.read_bytes()


def test_shards_keep_to_their_size_and_match_the_index(tiny_model, tmp_path):
    spillway("convert", tiny_model("llama"), "--output", tmp_path, "--max-shard-size", "50kB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    tensors = read_tensors(tmp_path)
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in tensors.values())
    assert set(index["weight_map"].values()) == {f.name for f in tmp_path.glob("*.safetensors")}
    for shard in set(index["weight_map"].values()):
        sizes = [tensors[n].nbytes for n, file in index["weight_map"].items() if file == shard]
        assert len(sizes) == 1 or sum(sizes) <= 50_000


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_another_type_is_rounded_as_torch_rounds(tiny_model, tmp_path, dtype):
    source = tiny_model("gpt2-odd")
    spillway("convert", source, "--output", tmp_path, "--dtype", dtype)
    expected = {name: t.to(getattr(torch, dtype)) for name, t in read_tensors(source).items()}
    assert_same_tensors(read_tensors(tmp_path), expected)
    assert load_reference(tmp_path, dtype="auto").dtype == getattr(torch, dtype)


def test_a_value_beyond_float16_is_refused_and_nothing_is_left(tiny_model, tmp_path):
    tensors = read_tensors(tiny_model("gpt2"))
    tensors["transformer.ln_f.weight"][3] = 1e5
    folder = resave(tiny_model("gpt2"), tmp_path / "m", tensors)
    done = spillway("convert", folder, "--output", tmp_path / "out", "--dtype", "float16", status=2)
    assert "transformer.ln_f.weight" in done.stderr
    assert not list((tmp_path / "out").iterdir())


def test_a_folder_with_files_is_never_written_to(tiny_model, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    done = spillway("convert", tiny_model("gpt2"), "--output", tmp_path, status=2)
    assert "not empty" in done.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def sparse_model(source, folder, vocabulary):
    """A model whose embedding is one row in the file and as many as wanted in the output."""
    tensors = read_tensors(source)
    tensors["transformer.wte.weight"] = tensors["transformer.wte.weight"][:1].expand(vocabulary, -1)
    return resave(source, folder, tensors, pickled=True, config={"vocab_size": vocabulary})


def test_a_killed_conversion_looks_like_no_model_and_can_be_repeated(tiny_model, tmp_path):
    folder, output = sparse_model(tiny_model("gpt2"), tmp_path / "m", 300_000), tmp_path / "out"

    def die_at_32_mib():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 << 20, 32 << 20))

    killed = subprocess.run(
        command("convert", folder, "--output", output), preexec_fn=die_at_32_mib
    )
    assert killed.returncode == -signal.SIGXFSZ
    assert all(file.name.startswith(".") for file in output.iterdir())
    assert not list(output.rglob("config.json"))
    spillway("convert", folder, "--output", output)
    assert len(read_tensors(output)["transformer.wte.weight"]) == 300_000
    assert not list(output.glob(".*"))


@pytest.mark.parametrize("locks", ["granted", "unavailable"])
def test_of_conversions_into_one_folder_only_one_writes(tiny_model, tmp_path, gate_library, locks):
    folder, output = sparse_model(tiny_model("gpt2"), tmp_path / "m", 100_000), tmp_path / "out"
    environment = os.environ | preloading(gate_library) | {"LOCKS": locks}
    dtypes = ["float32", "bfloat16", "float16"]
    commands = [command("convert", folder, "--output", output, "--dtype", name) for name in dtypes]
    runs = [subprocess.Popen(words, env=environment) for words in commands]
    statuses = [run.wait() for run in runs]
    assert sorted(statuses) == [0, 2, 2]
    dtype = dtypes[statuses.index(0)]
    assert json.loads((output / "config.json").read_text())["dtype"] == dtype
    assert {tensor.dtype for tensor in read_tensors(output).values()} == {getattr(torch, dtype)}


def test_memory_does_not_grow_with_a_tensor(tiny_model, tmp_path):
    size = 256 << 20
    folder = sparse_model(tiny_model("gpt2"), tmp_path / "m", size // 256)
    peak = peak_memory("convert", folder, "--output", tmp_path / "out")
    written = tmp_path / "out" / "model.safetensors"
    assert written.stat().st_size > size
    os.remove(written)
    assert peak < size / 2
