"""What accelerate's users bring, and the failures that they met with it."""

import json
import shutil

import pytest
import tiny_models
import torch
import transformers
from accelerate import infer_auto_device_map
from accelerate.utils import compute_module_sizes
from harness import batch, plan, spillway, write_json

PROMPT = [5, 17, 33, 41, 8, 2]
ROW = {"prompt": PROMPT, "max_tokens": 12, "temperature": 0, "return_token_ids": True}

M2M100_12B = dict(
    vocab_size=128112,
    d_model=4096,
    encoder_layers=24,
    decoder_layers=24,
    encoder_ffn_dim=16384,
    decoder_ffn_dim=16384,
)


def answer(model, folder, *options, **settings):
    return batch(model, [ROW], folder, "--dtype", "float32", *options, **settings)[0]["token_ids"]


def empty_model(config, model_class=None):
    with torch.device("meta"):
        return (model_class or tiny_models.model_class(config)).from_config(config)


def offloaded(saved, tier):
    return {name for rank in saved["ranks"] for name in rank["offloaded"].get(tier, [])}


def test_a_hand_edited_map_of_the_bare_m2m100_12b_fits_a_40_gb_gpu(tmp_path):
    config = transformers.M2M100Config(**M2M100_12B)
    config.save_pretrained(tmp_path)
    device_map = infer_auto_device_map(
        empty_model(config, transformers.AutoModel),
        max_memory={0: "38GiB", "cpu": "83.5GB"},
        no_split_module_classes=["M2M100Attention"],
    )
    moved = ["shared", "encoder", "decoder.embed_tokens", "decoder.embed_positions"]
    moved += [f"decoder.layers.{layer}" for layer in range(4)]
    device_map |= dict.fromkeys(moved, "cpu")
    assert "lm_head" not in device_map
    split = next(name.removesuffix(".fc1") for name in device_map if name.endswith(".fc1"))
    assert (device_map[f"{split}.fc1"], device_map[f"{split}.fc2"]) == (0, "cpu")

    cluster = {"nodes": [{"name": "a", "gpus": ["40GB"], "cpu": "83.5GB", "disk": "200GB"}]}
    saved = plan(
        tmp_path,
        *("--cluster", write_json(tmp_path / "cluster.json", cluster), "--dtype", "float32"),
        *("--device-map", write_json(tmp_path / "map.json", device_map)),
    )
    written = saved["device_map"]
    assert written["model.shared"] == written["lm_head"] == written["model.encoder.layers"] == "cpu"
    assert (written[f"model.{split}.fc1"], written[f"model.{split}.fc2"]) == (0, "cpu")
    assert written["model.decoder.layers.4"] == 0
    (rank,) = saved["ranks"]
    assert rank["use"]["gpu"] <= rank["budget"]["gpu"] == 40 * 10**9
    assert rank["use"]["cpu"] <= rank["budget"]["cpu"] == 83_500_000_000
    assert saved["module_sizes"][""] >= 4 * 11_802_198_016


def test_that_map_translates_with_disk_and_memory_for_its_two_tiers(tiny_model, tmp_path):
    model = tiny_model("m2m100")
    slow = ["shared", "encoder", "decoder.embed_tokens", "decoder.embed_positions"]
    slow += ["decoder.layers.0", "decoder.layers.2.fc2", "decoder.layers.2.final_layer_norm"]
    fast = ["decoder.layers.1", "decoder.layer_norm"]
    fast += [
        f"decoder.layers.2.{part}"
        for part in ("self_attn", "self_attn_layer_norm", "encoder_attn", "encoder_attn_layer_norm")
        + ("activation_fn", "fc1")
    ]
    device_map = dict.fromkeys(slow, "disk") | dict.fromkeys(fast, "cpu")
    options = ["--dtype", "float32", "--device-map", write_json(tmp_path / "map.json", device_map)]
    paged = offloaded(plan(model, *options), "disk")
    assert "model.decoder.layers.2.fc2.weight" in paged
    assert "model.decoder.layers.2.fc1.weight" not in paged

    text = "La vie est comme une boîte de chocolat."
    options += ["--from", "fr", "--to", "en", "--max-tokens", 12]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, src_lang="fr")
    expected = tiny_models.load_reference(model).generate(
        **tokenizer(text, return_tensors="pt"),
        forced_bos_token_id=tokenizer.get_lang_id("en"),
        max_new_tokens=12,
    )
    row = json.loads(spillway("run", model, text, *options, "--return-token-ids").stdout)
    assert row.get("output", row)["token_ids"] == expected[0, 1:].tolist()


def test_opt_with_a_split_tie_is_refused_and_runs_once_it_is_whole(tiny_model, tmp_path):
    model = tiny_model("opt-350m")
    split = {"model.decoder": "cpu", "model.decoder.embed_tokens": "cpu", "lm_head": "disk"}
    path = write_json(tmp_path / "map.json", split)
    message = spillway("run", model, "Hello", "--device-map", path, status=2, ranks=2).stderr
    assert message.count('model.decoder.embed_tokens.weight on "cpu"') == 1
    assert 'lm_head.weight on "disk"' in message
    assert "give them the same place" in message

    write_json(path, split | {"lm_head": "cpu"})
    expected = tiny_models.load_reference(model).generate(torch.tensor([PROMPT]), max_new_tokens=12)
    assert answer(model, tmp_path, "--device-map", path) == expected[0, len(PROMPT) :].tolist()


@pytest.mark.parametrize(
    "name", ["m2m100", "bart", "marian", "t5", "flan-t5", "opt-350m", "gpt2", "llama-odd", "qwen3"]
)
def test_sizes_and_ties_equal_accelerates(name, tiny_model):
    reference = tiny_models.load_reference(tiny_model(name))
    saved = plan(tiny_model(name), "--dtype", "float32")
    expected = compute_module_sizes(reference, dtype=torch.float32)
    assert {name: size for name, size in saved["module_sizes"].items() if size} == expected

    names = {}
    for name, parameter in reference.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), set()).add(name)
    tied = [group for group in names.values() if len(group) > 1]
    assert [set(group) for group in saved["tied"]] == tied


def test_an_unknown_name_is_an_error(tiny_model, tmp_path):
    model = tiny_model("gpt2")
    assert "transformer.h.9" not in plan(model)["module_sizes"]
    path = write_json(tmp_path / "map.json", {"": "cpu", "transformer.h.1.mpl": "disk"})
    message = spillway("plan", model, "--device-map", path, status=2).stderr
    assert "'transformer.h.1.mpl' is not in this model" in message
    assert "did you mean 'transformer.h.1.mlp'" in message


@pytest.mark.parametrize("name", ["m2m100", "bart", "t5", "opt-350m", "gpt2", "llama3"])
def test_a_plans_device_map_loads_in_transformers(name, tiny_model, tmp_path):
    model = tiny_model(name)
    resident = tiny_models.load_reference(model)
    layers = [key for key, part in resident.named_modules() if key.endswith((".h.1", "s.1", "k.1"))]
    wish = write_json(tmp_path / "map.json", {"": "cpu"} | dict.fromkeys(layers, "disk"))
    device_map = plan(model, "--device-map", wish)["device_map"]
    assert [key for key, place in device_map.items() if place == "disk"] == layers

    paged = tiny_models.load_reference(model, device_map=device_map, offload_folder=tmp_path)
    ids = torch.tensor([PROMPT])
    assert torch.equal(*(each.generate(ids, max_new_tokens=6) for each in (paged, resident)))


def test_a_config_alone_is_planned_as_its_checkpoint_is(tiny_model, tmp_path):
    model = tiny_model("llama3")
    shutil.copy(model / "config.json", tmp_path)
    path = write_json(tmp_path / "plan.json", plan(tmp_path, "--dtype", "float32"))
    assert answer(model, tmp_path, "--plan", path) == answer(model, tmp_path)
