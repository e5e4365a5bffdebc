"""Checkpoints load as people have them. `convert` shows exactly what was read."""

import io
import json
import os
import random
import socket
import subprocess
import zipfile
from collections import OrderedDict
from unittest import mock

import pytest
import torch
from accelerate.utils import compute_module_sizes, find_tied_parameters
from checkpoints import (
    PROMPT,
    as_transposed_views,
    assert_same_tensors,
    generate,
    read_tensors,
    reference,
    resave,
    run_arguments,
    save_safetensors,
    token_ids,
)
from harness import SPILLWAY, command, spillway
from tiny_models import TINY_MODELS, load_reference

TIED_NAMES = [
    "model.shared.weight",
    "model.encoder.embed_tokens.weight",
    "model.decoder.embed_tokens.weight",
    "lm_head.weight",
]


def load(folder):
    """The tensors that Spillway finds in a folder, and its remarks."""
    output = folder.with_name(folder.name + "-converted")
    remarks = spillway("convert", folder, "--output", output).stderr
    return read_tensors(output), remarks


def refusal(folder):
    return spillway("run", folder, *run_arguments(), status=2).stderr


def plan(folder, *args):
    return json.loads(spillway("plan", folder, "--json", *args).stdout)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_names_classes_sizes_and_ties_equal_accelerates(tiny_model, name):
    model = load_reference(tiny_model(name))
    classes = {type(module).__name__ for module in model.modules() if module is not model}
    planned = plan(tiny_model(name), "--dtype", "float32", "--no-split", ",".join(classes))
    expected = compute_module_sizes(model)
    names = dict(model.named_modules(remove_duplicate=False))
    names |= model.named_parameters(remove_duplicate=False)
    names |= model.named_buffers(remove_duplicate=False)
    assert planned["module_sizes"] == {name: expected[name] for name in names}
    assert sorted(map(sorted, planned["tied"])) == sorted(map(sorted, find_tied_parameters(model)))


@pytest.mark.parametrize("stored", [*([name] for name in TIED_NAMES), TIED_NAMES], ids=str)
def test_a_tied_group_may_be_stored_under_any_of_its_names(tiny_model, tmp_path, stored):
    source = tiny_model("m2m100")
    tensors = read_tensors(source)
    embedding = tensors.pop(TIED_NAMES[0])
    folder = resave(source, tmp_path / "m", tensors | dict.fromkeys(stored, embedding))
    loaded, remarks = load(folder)
    assert_same_tensors(loaded, read_tensors(source))
    assert "warning" not in remarks


@pytest.mark.parametrize("differs", TIED_NAMES)
def test_tied_names_with_different_numbers_are_both_kept(tiny_model, tmp_path, differs):
    source = tiny_model("bart")
    tensors = read_tensors(source)
    tensors |= dict.fromkeys(TIED_NAMES, tensors[TIED_NAMES[0]])
    tensors[differs] = tensors[differs].flip(1)
    folder = resave(source, tmp_path / "m", tensors)
    done = spillway("run", folder, *run_arguments())
    assert token_ids(done) == reference(folder)
    assert "both are kept" in done.stderr and differs in done.stderr
    load(folder)
    assert reference(tmp_path / "m-converted") == token_ids(done)


def test_a_head_that_differs_in_its_last_number_is_kept(tiny_model, tmp_path):
    tensors = read_tensors(tiny_model("qwen2"))
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    tensors["lm_head.weight"][-1, -1] += 1
    assert_same_tensors(load(resave(tiny_model("qwen2"), tmp_path / "m", tensors))[0], tensors)


def test_an_untied_config_without_a_head_is_refused(tiny_model, tmp_path):
    source = tiny_model("qwen2")
    folder = resave(
        source, tmp_path / "m", read_tensors(source), config={"tie_word_embeddings": False}
    )
    message = refusal(folder)
    assert "lm_head.weight is missing" in message and "tie_word_embeddings" in message


def test_only_the_first_checkpoint_in_a_folder_is_opened(tiny_model, tmp_path):
    source = tiny_model("gpt2")
    folder = resave(source, tmp_path / "m", read_tensors(source), shards=2)
    others = ["pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5.index.json"]
    for name in [*others, "training_args.bin", "optimizer.pt", "adapter_model.safetensors"]:
        os.mkfifo(folder / name)  # whoever opens one waits for ever
    assert generate(folder, timeout=120) == reference(source)


def with_zip64_fields(path):
    source = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    with mock.patch("zipfile.ZIP64_LIMIT", 1), zipfile.ZipFile(path, "w") as archive:
        for member in source.namelist():
            archive.writestr(member, source.read(member))


def as_random_views(tensors, seed):
    """Each tensor as a stepped, padded or transposed view into one storage for its type."""
    rng = random.Random(seed)
    pools = {
        dtype: torch.zeros(2_000_000, dtype=dtype) for dtype in (torch.float32, torch.bfloat16)
    }
    views, offset = OrderedDict(), 0
    for name, tensor in tensors.items():
        step, strides = rng.choice([1, 1, 2]), [0] * tensor.dim()
        for axis in rng.sample(range(tensor.dim()), tensor.dim()):
            strides[axis], step = step, step * tensor.shape[axis] + rng.choice([0, 0, 3])
        pool = rng.choice(list(pools.values()))
        view = pool.as_strided(tensor.shape, strides, offset).copy_(tensor)
        views[name] = torch.nn.Parameter(view) if rng.random() < 0.2 else view
        offset += step + rng.randrange(4)
    return views


@pytest.mark.parametrize("layout", ["zip", "zip64", "pre-zip"])
@pytest.mark.parametrize("protocol, name", [(2, "gpt2-odd"), (4, "llama-odd")])
def test_views_in_a_bin_file_equal_their_tensors(tiny_model, tmp_path, layout, protocol, name):
    views = as_random_views(read_tensors(tiny_model(name)), seed=f"{layout}{protocol}")
    options = dict(pickle_protocol=protocol, _use_new_zipfile_serialization=layout != "pre-zip")
    folder = resave(tiny_model(name), tmp_path / "m", views, pickled=True, **options)
    if layout == "zip64":
        with_zip64_fields(folder / "pytorch_model.bin")
    assert_same_tensors(load(folder)[0], views)


def test_transposed_views_in_shards_run_resident_and_paged(tiny_model, tmp_path):
    source = tiny_model("llama-odd")
    views = as_transposed_views(read_tensors(source))
    folder = resave(source, tmp_path / "m", views, pickled=True, shards=3)
    (tmp_path / "map.json").write_text('{"": "disk"}')
    paged = ["--device-map", tmp_path / "map.json", "--offload-dir", tmp_path / "offload"]
    assert generate(folder) == generate(folder, *paged) == reference(source)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_entries_that_are_not_weights_are_skipped_unexecuted(tiny_model, tmp_path, zipped):
    source = tiny_model("gpt2")
    tensors = read_tensors(source)
    junk = {
        "step": 7,
        "note": "text",
        "nothing": None,
        "nested": {"a": torch.ones(3), "b": [1.5, 2**80, {3}]},
        "call": MakesFolder(tmp_path / "executed"),
        "transformer.h.0.mlp._extra_state": io.BytesIO(b"\xff\0"),
        "transformer.h.0.attn.bias": torch.ones(1, 1, 8, 8).tril(),
        "transformer.h.1.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool),
        "transformer.h.0.attn.masked_bias": torch.tensor(-1e4),
        "transformer.h.0.attn.rotary_emb.inv_freq": torch.ones(8),
    }
    options = dict(pickled=True, _use_new_zipfile_serialization=zipped)
    folder = resave(source, tmp_path / "m", junk | tensors, **options)
    loaded, remarks = load(folder)
    assert_same_tensors(loaded, tensors)
    assert remarks.count("skipped") == 1 and "warning" not in remarks
    assert not (tmp_path / "executed").exists()
    assert plan(folder)["module_sizes"] == plan(source)["module_sizes"]


@pytest.mark.parametrize(
    "name, change, tensor",
    [
        ("llama", {"num_hidden_layers": 2}, "model.layers.2."),
        ("t5", {"num_decoder_layers": 1}, "decoder.block.1."),
        ("llama-odd", {"mlp_bias": False}, "model.layers.0.mlp.down_proj.bias"),
    ],
)
def test_tensors_that_the_config_leaves_out_are_refused(tiny_model, tmp_path, name, change, tensor):
    source = tiny_model(name)
    message = refusal(resave(source, tmp_path / "m", read_tensors(source), config=change))
    assert "has no place" in message and tensor in message


def test_vision_towers_and_multi_token_heads_are_skipped(tiny_model, tmp_path):
    source = tiny_model("qwen2")
    modules = ["model.vision_tower.layers.0", "visual", "mtp.fc", "model.layers.3.eh_proj"]
    tensors = read_tensors(source) | {f"{name}.weight": torch.ones(2, 2) for name in modules}
    folder = resave(source, tmp_path / "m", tensors, config={"num_nextn_predict_layers": 1})
    assert generate(folder) == generate(source)


def test_an_adapter_beside_a_model_is_refused(tiny_model, tmp_path):
    folder = resave(tiny_model("gpt2"), tmp_path / "m", read_tensors(tiny_model("gpt2")))
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "adapter_config.json" in refusal(folder)
    done = spillway("convert", folder, "--output", tmp_path / "out", status=2)
    assert "adapter_config.json" in done.stderr and not (tmp_path / "out").exists()


def test_all_problems_are_reported_together(tiny_model, tmp_path):
    source = tiny_model("llama")
    tensors = read_tensors(source)
    del tensors["model.layers.1.mlp.up_proj.weight"]
    faulty = {
        "model.norm.weight": torch.ones(65),
        "lm_head.weight": tensors["lm_head.weight"].char(),
    }
    folder = resave(source, tmp_path / "m", tensors, shards=5)
    index = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    for name, tensor in faulty.items():
        shard = {key: tensors[key] for key in index if index[key] == index[name]}
        tensors[name] = shard[name] = tensor
        save_safetensors(shard, folder / index[name])
    gone, pointer, short = sorted(set(index.values()) - {index[name] for name in faulty})[:3]
    (folder / gone).unlink()
    (folder / pointer).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    os.truncate(folder / short, (folder / short).stat().st_size - 100)

    problems = refusal(folder).strip().splitlines()[1:]
    expected = [
        (gone, "missing"),
        (pointer, "Git LFS pointer"),
        (short, "100 bytes"),
        ("model.layers.1.mlp.up_proj.weight", "missing"),
        ("model.norm.weight", "[65], but the config implies [64]"),
        ("lm_head.weight", "I8"),
    ]
    for subject, cause in expected:
        assert any(subject in line and cause in line for line in problems), subject
    assert len(problems) == len(expected)


@pytest.mark.parametrize("pickled", [False, True])
def test_a_shard_cut_short_on_one_rank_names_host_file_and_cause(tiny_model, tmp_path, pickled):
    source = tiny_model("llama")
    for rank in "01":
        resave(source, tmp_path / rank / "m", read_tensors(source), shards=2, pickled=pickled)
    shard = next((tmp_path / "1" / "m").glob("*00002-of*"))
    os.truncate(shard, shard.stat().st_size - 100)
    launcher = command(ranks=2)[:3]
    ranks = [
        ["-np", 1, "-wdir", tmp_path / n, SPILLWAY, "run", "m", *run_arguments()] for n in "01"
    ]
    words = map(str, [*launcher, *ranks[0], ":", *ranks[1]])
    done = subprocess.run(list(words), capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    for part in ("rank 1", socket.gethostname().split(".")[0], shard.name, "cut short"):
        assert part in done.stderr


@pytest.mark.parametrize("name", ["../outside.safetensors", "{}/outside.safetensors"])
def test_an_index_cannot_lead_outside_the_folder(tiny_model, tmp_path, name):
    source = tiny_model("gpt2")
    folder = resave(source, tmp_path / "m", read_tensors(source))
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": dict.fromkeys(read_tensors(source), name.format(tmp_path))}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "not a file inside the model's folder" in refusal(folder)


def test_t5_is_right_in_float16_with_activations_beyond_its_range(tiny_model, tmp_path):
    source = tiny_model("t5")
    tensors = {n: (t * 3e4 if ".wi." in n else t).half() for n, t in read_tensors(source).items()}
    folder = resave(source, tmp_path / "m", tensors)
    answer = torch.tensor([generate(folder, dtype="float16")])

    model, peaks = load_reference(folder), []
    last = model.decoder.block[-1].layer[-1].DenseReluDense.wo
    last.register_forward_hook(lambda _, given, made: peaks.extend([given[0].max(), made.max()]))
    logits = model(torch.tensor([PROMPT]), labels=answer, use_cache=False).logits
    assert min(peaks) > torch.finfo(torch.float16).max
    # The cache is float16, which may tip a near tie.
    assert (logits.amax(-1) - logits.gather(-1, answer[..., None])[..., 0]).max() < 0.01


def test_a_nan_weight_fails_the_request_with_a_reason(tiny_model, tmp_path):
    tensors = read_tensors(tiny_model("t5"))
    tensors["encoder.block.1.layer.1.DenseReluDense.wi.weight"][3, 5] = float("nan")
    folder = resave(tiny_model("t5"), tmp_path / "m", tensors)
    assert "NaN" in spillway("run", folder, *run_arguments(), status=1).stderr


@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_mixed_types_follow_one_rule_wherever_they_are_placed(tiny_model, tmp_path, dtype):
    source = tiny_model("llama")
    mixed = {
        name: tensor.bfloat16() if index % 3 == 0 else tensor.half() if tensor.dim() > 1 else tensor
        for index, (name, tensor) in enumerate(read_tensors(source).items())
    }
    folder = resave(source, tmp_path / "mixed", mixed, shards=3)
    planned = plan(folder, "--dtype", dtype)
    wide = resave(source, tmp_path / "wide", {name: t.float() for name, t in mixed.items()})
    (tmp_path / "map.json").write_text('{"": "disk"}')
    paged = ["--device-map", tmp_path / "map.json", "--offload-dir", tmp_path / "offload"]

    def scored(model, run_type, *args):
        arguments = [*run_arguments(dtype=run_type), "--logprobs", 1, *args]
        return spillway("run", model, *arguments).stdout

    assert scored(folder, dtype) == scored(folder, dtype, *paged) == scored(wide, planned["dtype"])
    assert planned["module_sizes"] == plan(wide, "--dtype", planned["dtype"])["module_sizes"]
