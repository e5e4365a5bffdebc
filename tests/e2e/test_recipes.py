"""The recipes of docs/models.md, each on a tiny model in the real one's file layout."""

import io
import json

import pytest
import sentencepiece
import torch
import transformers
from accelerate import infer_auto_device_map
from accelerate.utils import compute_module_sizes
from checkpoints import (
    as_transposed_views,
    assert_same_tensors,
    generate,
    read_tensors,
    reference,
    resave,
    run_arguments,
)
from harness import spillway
from tiny_models import load_reference
from tiny_tokenizers import train_llama

M2M100_12B = dict(
    d_model=4096, encoder_layers=24, decoder_layers=24, encoder_ffn_dim=16384, decoder_ffn_dim=16384
)
FRENCH = "La vie est comme une boîte de chocolat."


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def edited_m2m100_map(config, split):
    """accelerate's map of the bare model, for a GPU that fills up within a decoder layer."""
    with torch.device("meta"):
        bare = transformers.M2M100Model(config)
    sizes = compute_module_sizes(bare)
    later = sum(sizes[f"decoder.layers.{n}"] for n in range(split + 1, config.decoder_layers))
    half_of_fc2 = sizes[f"decoder.layers.{split}.fc2"] // 2
    # It keeps room on the GPU for the largest module that it has not placed.
    spare = max(sizes[f"decoder.layers.0.{part}"] for part in ("self_attn", "fc1"))
    memory = {0: sizes[""] - later - half_of_fc2 + spare, "cpu": sizes[""]}
    inferred = infer_auto_device_map(bare, memory, no_split_module_classes=["M2M100Attention"])

    moved = ["shared", "encoder", "decoder.embed_tokens", "decoder.embed_positions"]
    edited = inferred | dict.fromkeys(moved + [f"decoder.layers.{n}" for n in range(4)], "cpu")
    assert [edited[f"decoder.layers.{split}.{part}"] for part in ("fc1", "fc2")] == [0, "cpu"]
    assert not any(key.startswith(("model.", "lm_head")) for key in edited)
    return edited


def place_of(name, device_map):
    key = max((key for key in device_map if f"{name}.".startswith(f"{key}.") or not key), key=len)
    return device_map[key]


def test_an_edited_map_of_m2m100_12b_fits_a_40_gb_gpu(tmp_path):
    config = transformers.M2M100Config(**M2M100_12B)
    config.save_pretrained(tmp_path / "m")
    device_map = write_json(tmp_path / "map.json", edited_m2m100_map(config, split=15))
    node = {"name": "a", "gpus": ["40GB"], "cpu": "83.5GB", "disk": "200GB"}
    cluster = write_json(tmp_path / "cluster.json", {"nodes": [node]})
    options = ["--device-map", device_map, "--cluster", cluster, "--dtype", "float32", "--json"]
    planned = json.loads(spillway("plan", tmp_path / "m", *options).stdout)["device_map"]
    expected = {
        "model.shared": "cpu",
        "lm_head": "cpu",
        "model.encoder.layers.7.fc1": "cpu",
        "model.decoder.layers.3.fc1": "cpu",
        "model.decoder.layers.4.fc1": 0,
        "model.decoder.layers.15.fc1": 0,
        "model.decoder.layers.15.fc2": "cpu",
    }
    assert {name: place_of(name + ".weight", planned) for name in expected} == expected


def test_m2m100_translates_under_that_map(tiny_model, tmp_path):
    source = tiny_model("m2m100")
    state = load_reference(source).state_dict()
    for name, tensor in list(state.items()):
        for layer in range(3):
            state.setdefault(
                name.replace(f"decoder.layers.{layer}.", f"decoder.layers.{layer + 3}."), tensor
            )
    settings = {"decoder_layers": 6, "num_beams": 5, "gradient_checkpointing": None}
    folder = resave(source, tmp_path / "m", state, pickled=True, config=settings)
    (folder / "generation_config.json").unlink()

    model, tokenizer = load_reference(folder), transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.src_lang = "fr"
    search = dict(forced_bos_token_id=tokenizer.get_lang_id("en"), num_beams=5, max_new_tokens=16)
    output = model.generate(**tokenizer(FRENCH, return_tensors="pt"), **search)
    expected = tokenizer.decode(output[0], skip_special_tokens=True)

    edited = edited_m2m100_map(model.config, split=4)
    tiers = {key: "disk" if place == "cpu" else "cpu" for key, place in edited.items()}
    options = ["--device-map", write_json(tmp_path / "map.json", tiers), "--dtype", "float32"]
    options += ["--offload-dir", tmp_path / "offload", "--max-tokens", 16]
    done = spillway("run", folder, "--from", "fr", "--to", "en", FRENCH, *options)
    assert done.stdout == expected + "\n" and len(expected) > 10


def test_opt_350m_runs_only_if_its_tied_parameters_share_a_place(tiny_model, tmp_path):
    source = tiny_model("opt-350m")
    bare = {name.removeprefix("model."): t.half() for name, t in read_tensors(source).items()}
    options = dict(pickled=True, _use_new_zipfile_serialization=False)
    folder = resave(source, tmp_path / "m", bare, **options)
    places = {"": "cpu", "model.decoder.embed_tokens": "cpu", "lm_head": "disk"}
    mapped = ["--device-map", write_json(tmp_path / "map.json", places)]

    message = spillway("run", folder, *run_arguments(), *mapped, status=2).stderr
    assert 'model.decoder.embed_tokens.weight on "cpu"' in message
    assert 'lm_head.weight on "disk"' in message and "same place" in message

    write_json(tmp_path / "map.json", places | {"lm_head": "cpu"})
    assert generate(folder, *mapped) == reference(folder)


def test_an_unknown_name_has_no_size_and_no_place(tiny_model, tmp_path):
    folder = tiny_model("bart")
    sizes = json.loads(spillway("plan", folder, "--json").stdout)["module_sizes"]
    assert sizes["final_logits_bias"] > 0 and sizes["model.encoder.layers.0.fc1.bias"] > 0
    assert "model.encoder.layers.0.fc3" not in sizes
    device_map = write_json(
        tmp_path / "map.json", {"": "cpu", "model.encoder.layers.0.fc3": "disk"}
    )
    message = spillway("plan", folder, "--device-map", device_map, status=2).stderr
    assert "'model.encoder.layers.0.fc3' is not in this model" in message


@pytest.mark.parametrize(
    "extra_state",
    [
        io.BytesIO(b"\x80\x02N."),
        torch.arange(9, dtype=torch.uint8),
        torch.empty(0, dtype=torch.uint8),
    ],
    ids=["BytesIO", "bytes", "empty"],
)
def test_qwen_from_transformer_engine_runs_and_converts(tiny_model, tmp_path, extra_state):
    source = tiny_model("qwen2")
    state = load_reference(source, dtype="bfloat16").state_dict()
    layers = {name.rpartition(".")[0] for name in state if ".layers." in name}
    saved = state | {f"{layer}._extra_state": extra_state for layer in sorted(layers)}
    folder = resave(source, tmp_path / "m", saved, pickled=True)

    output = tmp_path / "out"
    spillway("convert", folder, "--output", output, "--max-shard-size", "100kB")
    assert len(list(output.glob("model-*.safetensors"))) > 1
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        output, dtype="bfloat16", output_loading_info=True
    )
    assert not any(report.values())
    assert_same_tensors(model.state_dict(), state)
    assert generate(folder) == reference(output)


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_polylm_chats_unconverted(tiny_model, tmp_path, model_type):
    source = tiny_model("polylm")
    state = load_reference(source, dtype="bfloat16").state_dict()
    state |= as_transposed_views({name: t for name, t in state.items() if ".c_" in name})
    for layer in range(3):
        state[f"transformer.h.{layer}.attn.bias"] = torch.ones(1, 1, 256, 256).bool().tril()
        state[f"transformer.h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    folder = resave(source, tmp_path / "m", state, pickled=True, shards=3)
    train_llama(folder, model_type)

    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    prompt = pieces.encode(f"<|user|>\n{FRENCH}\n<|assistant|>\n")
    done = spillway("run", folder, "--chat", FRENCH, *run_arguments()[2:])
    output = json.loads(done.stdout)["output"]
    assert output["prompt_token_ids"] == prompt
    assert output["token_ids"] == reference(folder, prompt)
