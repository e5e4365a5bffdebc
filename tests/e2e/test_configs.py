"""Each setting that changes the arithmetic changes the tokens, and to transformers' own."""

import functools

import pytest
from checkpoints import generate, read_tensors, reference, resave

PROMPT = list(range(20, 380, 6))


def old_rope(kind, **settings):
    """As transformers 4 writes it."""
    scaling = {"type": kind, "factor": 4.0, **settings}
    return {"rope_parameters": None, "rope_theta": 500.0, "rope_scaling": scaling}


def yarn(**settings):
    return old_rope("yarn", original_max_position_embeddings=64, **settings)


CHANGES = [
    ("llama", old_rope("dynamic")),
    ("llama", old_rope("linear")),
    ("llama", yarn(mscale=2.0, mscale_all_dim=0.5)),
    ("llama", yarn(attention_factor=0.8, beta_fast=4, beta_slow=0.5, truncate=False)),
    ("llama", {"rms_norm_eps": 0.1, "hidden_act": "gelu_pytorch_tanh"}),
    ("mistral", {"sliding_window": 10}),
    ("mistral", {"sliding_window": None}),
    ("qwen2-window", {"layer_types": ["sliding_attention", "full_attention", "full_attention"]}),
    ("gpt2", {"scale_attn_weights": False}),
    ("opt", {"enable_bias": False}),
    ("opt", {"_remove_final_layer_norm": True}),
    ("t5", {"relative_attention_max_distance": 48}),
    ("flan-t5", {"dense_act_fn": "silu"}),
    ("bart", {"scale_embedding": True}),
]


@functools.cache
def unchanged(folder):
    return reference(folder, PROMPT)


@pytest.mark.parametrize("name, change", CHANGES, ids=str)
def test_a_setting_has_transformers_meaning(tiny_model, tmp_path, name, change):
    source = tiny_model(name)
    folder = resave(source, tmp_path / "m", read_tensors(source), config=change)
    assert generate(folder, prompt=PROMPT) == reference(folder, PROMPT) != unchanged(source)
