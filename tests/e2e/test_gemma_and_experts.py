"""What Gemma 3 and Qwen3-MoE need beyond the arithmetic, which test_oracle.py covers."""

import json

import pytest
import torch
import transformers
from accelerate import infer_auto_device_map
from checkpoints import (
    PROMPT,
    as_transposed_views,
    assert_same_tensors,
    generate,
    read_tensors,
    reference,
    resave,
    run_arguments,
)
from harness import batch, plan, spillway, write_json
from oracle import config_of, logprobs, random_prompts
from tiny_models import load_reference
from tiny_tokenizers import bpe_from_pieces, train_llama
from tokenizer_tools import ask, varied_lines
from tokenizers import AddedToken, Tokenizer

# The published configs, less the settings that do not bear on the text model's shape.
GEMMA3_27B = {
    "model_type": "gemma3",
    "text_config": {
        "head_dim": 128,
        "hidden_size": 5376,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_hidden_layers": 62,
        "num_key_value_heads": 16,
        "query_pre_attn_scalar": 168,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 1024,
    },
}
GEMMA3_4B = {
    "model_type": "gemma3",
    "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34},
}
QWEN3_30B = {
    "model_type": "qwen3_moe",
    "head_dim": 128,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_attention_heads": 32,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 48,
    "num_key_value_heads": 4,
    "vocab_size": 151936,
}


def is_in_tower(name):
    return "vision_tower" in name or "multi_modal_projector" in name


@pytest.mark.parametrize("config", [GEMMA3_27B, GEMMA3_4B, QWEN3_30B], ids=["27b", "4b", "30b"])
def test_real_shapes_are_planned_with_transformers_parameter_counts(config, tmp_path):
    write_json(tmp_path / "config.json", config)
    with torch.device("meta"):
        settings = transformers.AutoConfig.from_pretrained(tmp_path)
        model = transformers.AutoModelForCausalLM.from_config(settings)
    tensors = [*model.named_parameters(), *model.named_buffers()]
    count = sum(tensor.numel() for name, tensor in tensors if not is_in_tower(name))
    nodes = [{"name": name, "cpu": "16GB", "disk": "200GB"} for name in "ab"]
    cluster = write_json(tmp_path / "cluster.json", {"nodes": nodes})
    planned = plan(tmp_path, "--cluster", cluster, "--dtype", "bfloat16")
    assert planned["module_sizes"][""] == 2 * count


def test_the_wrapper_loads_under_either_naming(tiny_model, tmp_path):
    source = tiny_model("gemma3")
    current = load_reference(source).state_dict()

    def original(name):
        name = name.removeprefix("model.").replace("language_model.", "language_model.model.")
        return name.replace("lm_head", "language_model.lm_head")

    expected = reference(source)
    for index, tensors in enumerate([current, {original(n): t for n, t in current.items()}]):
        assert generate(resave(source, tmp_path / str(index), tensors)) == expected


def test_the_wrapper_takes_end_tokens_from_itself_and_then_from_text_config(tiny_model, tmp_path):
    source = tiny_model("gemma3")
    answer = reference(source)
    early, late = list(dict.fromkeys(answer))[1:3]
    text_config = config_of(source)["text_config"] | {"eos_token_id": early}
    for index, (outer, end) in enumerate([(None, early), ([late], late)]):
        change = {"text_config": text_config, "eos_token_id": outer}
        folder = resave(source, tmp_path / str(index), read_tensors(source), config=change)
        (folder / "generation_config.json").unlink()
        assert generate(folder) == reference(folder) == answer[: answer.index(end) + 1]


@pytest.mark.parametrize("name", ["gemma3", "qwen3-moe"])
def test_conversion_keeps_every_tensor_as_it_was(name, tiny_model, tmp_path):
    source, output = tiny_model(name), tmp_path / "out"
    tensors = read_tensors(source)
    tensors |= as_transposed_views({n: t for n, t in tensors.items() if t.dim() == 2})
    folder = resave(source, tmp_path / "m", tensors, pickled=True)
    spillway("convert", folder, "--output", output, "--max-shard-size", "300kB")
    assert_same_tensors(load_reference(output).state_dict(), load_reference(source).state_dict())
    assert generate(output) == reference(source)


@pytest.mark.parametrize("name", ["gemma3", "qwen3-moe"])
def test_accelerates_device_map_works_as_it_is(name, tiny_model, tmp_path):
    folder = tiny_model(name)
    model = load_reference(folder)
    budget = {"cpu": model.get_memory_footprint() * 3 // 4}
    classes = list(model._no_split_modules)
    places = infer_auto_device_map(model, budget, no_split_module_classes=classes)
    assert set(places.values()) == {"cpu", "disk"}
    layer_class = next(each for each in classes if each.endswith("DecoderLayer"))
    args = ["--device-map", write_json(tmp_path / "map.json", places), "--no-split", layer_class]
    assert generate(folder, *args) == reference(folder)


def test_fused_experts_are_refused_by_name(tiny_model, tmp_path):
    source = tiny_model("qwen3-moe")
    folder = resave(source, tmp_path / "m", load_reference(source).state_dict())
    error = spillway("run", folder, *run_arguments(), status=2).stderr
    assert "fuses a layer's experts" in error and "mlp.experts.gate_up_proj" in error


def write_gemma_tokenizer(folder):
    """Through transformers' own class, with whitespace runs as added tokens as Gemma has them."""
    pieces = ["<pad>", "<eos>", "<bos>", *train_llama(folder, "bpe")]
    (folder / "tokenizer.model").unlink()
    bpe = json.loads(Tokenizer(bpe_from_pieces(pieces)).to_str())["model"]
    tokenizer = transformers.GemmaTokenizer(
        bpe["vocab"],
        [tuple(pair) for pair in bpe["merges"]],
        add_bos_token=True,
        extra_special_tokens={"boi_token": "<start_of_image>"},
    )
    tokenizer.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ("\n", "\n\n", "▁▁")])
    tokenizer.save_pretrained(folder)


def test_gemmas_tokenizer_class_gives_transformers_ids_and_text(tmp_path):
    write_gemma_tokenizer(tmp_path)
    write_json(tmp_path / "config.json", {"model_type": "gemma3"})
    lines = [*varied_lines(300), "<start_of_turn>user\n  Hi<start_of_image><end_of_turn>\n"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids = tokenizer(lines)["input_ids"]
    assert ask(tmp_path, [{"encode": line} for line in lines]) == ids
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert ask(tmp_path, [{"decode": each, "skip": True} for each in ids]) == texts


def test_the_tiny_routers_use_every_expert(tiny_model):
    prompt = torch.tensor(random_prompts([40]))
    output = load_reference(tiny_model("qwen3-moe"))(prompt, output_router_logits=True)
    assert [len(layer.topk(3).indices.unique()) for layer in output.router_logits] == [8, 8, 8]


@pytest.mark.parametrize("args", [(), ("--quantize", "int8")], ids=str)
def test_a_nan_that_reaches_a_router_fails_that_request_alone(args, tiny_model, tmp_path):
    source = tiny_model("qwen3-moe")
    tensors = read_tensors(source)
    tensors["model.embed_tokens.weight"][250] = float("nan")
    folder = resave(source, tmp_path / "m", tensors)
    rows = [{"prompt": prompt, "max_tokens": 3} for prompt in (PROMPT, [9, 250, 7], PROMPT[1:])]
    first, failed, last = batch(folder, rows, tmp_path, "--return-token-ids", *args, status=3)
    assert "not finite" in json.dumps(failed)
    assert [first, last] == batch(source, rows[::2], tmp_path, "--return-token-ids", *args)


def largest_error(folder, scratch, *args):
    """Of the log-probabilities of an answer's tokens, against transformers' in float32."""
    row = {"prompt": random_prompts([30])[0], "max_tokens": 12, "logprobs": 0}
    (output,) = batch(folder, [row], scratch, "--return-token-ids", *args)
    answer = output["token_ids"]
    exact = logprobs(load_reference(folder), row["prompt"], answer)[range(len(answer)), answer]
    return (torch.tensor(output["logprobs"]["token_logprobs"]) - exact).abs().max()


def test_gemma_runs_in_float16_when_its_residual_stream_would_overflow_it(tiny_model, tmp_path):
    source = tiny_model("gemma3-text")
    tensors = read_tensors(source)
    tensors["model.layers.1.post_feedforward_layernorm.weight"] *= 1e5
    folder = resave(source, tmp_path / "m", tensors)
    assert largest_error(folder, tmp_path, "--dtype", "float16") < 0.02


def test_gemma_stays_close_in_int8(tiny_model, tmp_path):
    args = ("--dtype", "float32", "--quantize", "int8")
    assert 0 < largest_error(tiny_model("gemma3"), tmp_path, *args) < 0.2


def test_experts_stay_close_in_int8(tiny_model, tmp_path):
    # With every expert chosen, no rounding can change the routing.
    source, change = tiny_model("qwen3-moe"), {"num_experts_per_tok": 8}
    folder = resave(source, tmp_path / "m", read_tensors(source), config=change)
    assert 0 < largest_error(folder, tmp_path, "--dtype", "float32", "--quantize", "int8") < 0.3
