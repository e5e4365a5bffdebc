"""Each setting that changes the arithmetic changes the tokens, and to transformers' own."""

import functools
import json

import pytest
import transformers
from checkpoints import generate, read_tensors, reference, resave, run_arguments
from harness import spillway

PROMPT = list(range(20, 380, 6))


def old_rope(kind, **settings):
    """As transformers 4 writes it."""
    scaling = {"type": kind, "factor": 4.0, **settings}
    return {"rope_parameters": None, "rope_theta": 500.0, "rope_scaling": scaling}


def yarn(**settings):
    return old_rope("yarn", original_max_position_embeddings=64, **settings)


def old_gemma_rope():
    settings = {"rope_parameters": None, "rope_theta": 50.0, "rope_local_base_freq": 3.0}
    return settings | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}


CHANGES = [
    ("llama", old_rope("dynamic")),
    ("llama", old_rope("linear")),
    ("llama", yarn(mscale=2.0, mscale_all_dim=0.5)),
    ("llama", yarn(attention_factor=0.8, beta_fast=4, beta_slow=0.5, truncate=False)),
    ("llama", {"rms_norm_eps": 0.1, "hidden_act": "gelu_pytorch_tanh"}),
    ("mistral", {"sliding_window": 10}),
    ("mistral", {"sliding_window": None}),
    ("qwen2-window", {"layer_types": ["sliding_attention", "full_attention", "full_attention"]}),
    ("gemma3-text", {"query_pre_attn_scalar": 100, "hidden_activation": "silu"}),
    ("gemma3-text", {"layer_types": None, "sliding_window_pattern": 3}),
    ("gemma3-text", old_gemma_rope()),
    ("qwen3-moe", {"norm_topk_prob": False, "num_experts_per_tok": 1}),
    ("gpt2", {"scale_attn_weights": False}),
    ("opt", {"_remove_final_layer_norm": True}),
    ("t5", {"relative_attention_max_distance": 48}),
    ("flan-t5", {"dense_act_fn": "silu"}),
    ("bart", {"scale_embedding": True}),
    ("bart", {"num_attention_heads": 2}),
]


@functools.cache
def unchanged(folder):
    return reference(folder, PROMPT)


@pytest.mark.parametrize("name, change", CHANGES, ids=str)
def test_a_setting_has_transformers_meaning(tiny_model, tmp_path, name, change):
    source = tiny_model(name)
    folder = resave(source, tmp_path / "m", read_tensors(source), config=change)
    assert generate(folder, prompt=PROMPT) == reference(folder, PROMPT) != unchanged(source)


def test_opt_runs_without_biases(tiny_model, tmp_path):
    source = tiny_model("opt")
    tensors = {n: t for n, t in read_tensors(source).items() if "norm" in n or "bias" not in n}
    folder = resave(source, tmp_path / "m", tensors, config={"enable_bias": False})
    assert generate(folder, prompt=PROMPT) == reference(folder, PROMPT) != unchanged(source)


def dual_chunk(chunk, local, trained):
    settings = dict(chunk_size=chunk, local_size=local, original_max_position_embeddings=trained)
    return {"dual_chunk_attention_config": settings}


@pytest.mark.parametrize(
    "change", [dual_chunk(48, 8, 64), dual_chunk(64, 8, 48), {"attention_chunk_size": 48}], ids=str
)
def test_the_context_ends_where_chunked_attention_would_differ(tiny_model, tmp_path, change):
    source = tiny_model("qwen2")
    folder = resave(source, tmp_path / "m", read_tensors(source), config=change)
    assert generate(folder) == generate(source)
    assert " 48" in spillway("run", folder, *run_arguments(PROMPT), status=2).stderr


def test_infinities_that_transformers_wrote_load_and_survive_conversion(tiny_model, tmp_path):
    source, converted = tiny_model("gpt2"), tmp_path / "converted"
    folder = resave(source, tmp_path / "m", read_tensors(source))
    config = transformers.AutoConfig.from_pretrained(folder)
    config.limits, config.remark = [float("-inf"), float("inf")], 'a "NaN" \\ Infinity'
    config.save_pretrained(folder)
    generation = transformers.GenerationConfig.from_pretrained(folder)
    generation.sequence_bias = [[unchanged(source)[:1], float("-inf")]]
    generation._from_model_config = False
    generation.save_pretrained(folder)
    assert generate(folder, prompt=PROMPT) == reference(folder, PROMPT) != unchanged(source)

    spillway("convert", folder, "--output", converted, "--dtype", "float32")
    kept = json.loads((converted / "config.json").read_text())
    assert (kept["limits"], kept["remark"]) == (config.limits, config.remark)
    assert generate(converted, prompt=PROMPT) == reference(folder, PROMPT)


def test_nan_where_the_arithmetic_needs_a_number_is_refused_by_name(tiny_model, tmp_path):
    source, change = tiny_model("llama"), {"rope_parameters": {"rope_theta": float("nan")}}
    folder = resave(source, tmp_path / "m", read_tensors(source), config=change)
    assert "rope_theta is NaN" in spillway("plan", folder, status=2).stderr
