"""Tiny seeded checkpoints of every family, written by transformers and cached between runs."""

import fcntl
import hashlib
import os
import shutil
import zlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

CONTEXT = 256


@dataclass(frozen=True)
class Recipe:
    model_type: str
    tokenizer: str
    settings: dict
    # Whether the end token is likely enough that answers stop by themselves, at varied lengths.
    ends: bool = False


def bart_like(model_type, tokenizer, ends=False, **settings):
    shape = dict(d_model=64, encoder_layers=2, decoder_layers=3, max_position_embeddings=CONTEXT)
    shape |= dict(encoder_attention_heads=4, decoder_attention_heads=4)
    shape |= dict(encoder_ffn_dim=128, decoder_ffn_dim=96)
    return Recipe(model_type, tokenizer, shape | settings, ends)


def t5_like(model_type, ends=False, **settings):
    shape = dict(d_model=64, d_kv=16, num_heads=4, d_ff=128, num_layers=3, num_decoder_layers=2)
    shape |= dict(relative_attention_num_buckets=16, relative_attention_max_distance=24)
    return Recipe(model_type, "t5", shape | settings, ends)


def gpt2_like(tokenizer, **settings):
    shape = dict(n_embd=64, n_head=4, n_layer=3, n_positions=CONTEXT)
    return Recipe("gpt2", tokenizer, shape | settings)


def decoder(model_type, tokenizer, ends=False, **settings):
    shape = dict(hidden_size=64, num_attention_heads=4, num_hidden_layers=3)
    shape |= dict(max_position_embeddings=CONTEXT)
    if model_type == "opt":
        shape |= dict(ffn_dim=128)
    else:
        shape |= dict(intermediate_size=128, num_key_value_heads=2)
    return Recipe(model_type, tokenizer, shape | settings, ends)


def rope(rope_type, **settings):
    return dict(rope_type=rope_type, rope_theta=1000.0, factor=4.0, **settings)


def gemma3(model_type, ends=False, **settings):
    shape = dict(head_dim=24, query_pre_attn_scalar=14, sliding_window=9, sliding_window_pattern=2)
    return decoder(model_type, "llama-bpe", ends, **shape, **settings)


def qwen3_moe(**settings):
    shape = dict(num_experts=8, num_experts_per_tok=3, moe_intermediate_size=40)
    return decoder("qwen3_moe", "qwen2", **shape, **settings)


RECIPES = {
    "m2m100": bart_like("m2m_100", "m2m100"),
    "m2m100-odd": bart_like(
        "m2m_100",
        "m2m100",
        d_model=45,
        encoder_attention_heads=3,
        decoder_attention_heads=5,
        encoder_ffn_dim=77,
        decoder_ffn_dim=51,
    ),
    "nllb": bart_like("m2m_100", "nllb", ends=True),
    "bart": bart_like("bart", "bart"),
    "mbart": bart_like("mbart", "mbart", ends=True, scale_embedding=True),
    "marian": bart_like(
        "marian", "marian", ends=True, scale_embedding=True, activation_function="swish"
    ),
    "marian-unshared": bart_like("marian", "marian", share_encoder_decoder_embeddings=False),
    "t5": t5_like("t5"),
    "t5-odd": t5_like("t5", d_model=50, d_kv=7, num_heads=3, d_ff=71),
    "flan-t5": t5_like("t5", feed_forward_proj="gated-gelu", tie_word_embeddings=False),
    "mt5": t5_like("mt5", ends=True),
    "opt": decoder("opt", "opt", ends=True),
    "opt-350m": decoder("opt", "opt", do_layer_norm_before=False, word_embed_proj_dim=40),
    "gpt2": gpt2_like("gpt2"),
    "gpt2-odd": gpt2_like(
        "gpt2", n_embd=51, n_head=3, n_inner=83, scale_attn_by_inverse_layer_idx=True
    ),
    "polylm": gpt2_like("llama-unigram", activation_function="gelu_fast"),
    "llama": decoder("llama", "llama-bpe"),
    "llama-odd": decoder(
        "llama",
        "llama-bpe",
        hidden_size=57,
        num_attention_heads=3,
        num_key_value_heads=1,
        head_dim=10,
        intermediate_size=75,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=rope("linear"),
    ),
    "llama3": decoder(
        "llama",
        "llama-bpe",
        tie_word_embeddings=True,
        rope_parameters=rope(
            "llama3", low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64
        ),
    ),
    "mistral": decoder("mistral", "llama-bpe", ends=True, sliding_window=9),
    "qwen2": decoder("qwen2", "qwen2", tie_word_embeddings=True),
    "qwen2-window": decoder(
        "qwen2",
        "qwen2",
        use_sliding_window=True,
        sliding_window=19,
        max_window_layers=1,
        rope_parameters=rope("yarn", original_max_position_embeddings=64),
    ),
    "qwen3": decoder("qwen3", "qwen2", head_dim=32),
    "gemma3-text": gemma3("gemma3_text", rope_scaling=dict(rope_type="linear", factor=8.0)),
    "gemma3": gemma3("gemma3", ends=True),
    "qwen3-moe": qwen3_moe(head_dim=32, norm_topk_prob=True),
    "qwen3-moe-mixed": qwen3_moe(
        num_hidden_layers=4,
        decoder_sparse_step=2,
        mlp_only_layers=[3],
        use_sliding_window=True,
        sliding_window=11,
    ),
}
ALL_MODELS = list(RECIPES)
# Those that have the same tensors in Spillway as in transformers, which holds a wrapper's vision
# tower too, and fuses experts as it loads them.
TINY_MODELS = [name for name in RECIPES if RECIPES[name].model_type not in ("gemma3", "qwen3_moe")]


def model_class(config):
    import transformers

    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def text_config(config):
    return getattr(config, "text_config", config)


def load_reference(folder, **options):
    """A checkpoint as transformers runs it, in float32 unless `dtype` says otherwise."""
    import transformers

    loader = model_class(transformers.AutoConfig.from_pretrained(folder))
    return loader.from_pretrained(folder, **{"dtype": "float32", **options}).eval()


def write_vocabulary(recipe, folder):
    """Writes the tokenizer, and returns the settings that must agree with it."""
    from tiny_tokenizers import write_tokenizer
    from transformers import AutoTokenizer

    size = write_tokenizer(recipe.tokenizer, folder) + 3  # real models have spare rows too
    tokenizer = AutoTokenizer.from_pretrained(folder)
    bos, pad, eos = tokenizer.bos_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id
    settings = dict(vocab_size=size, bos_token_id=bos, pad_token_id=pad, eos_token_id=eos)
    if recipe.model_type in ("t5", "mt5", "marian"):
        settings["decoder_start_token_id"] = pad
    elif recipe.model_type in ("m2m_100", "bart", "mbart"):
        settings["decoder_start_token_id"] = eos
    if recipe.model_type in ("bart", "mbart", "marian"):
        settings["forced_eos_token_id"] = None
    return settings


def draw(name, shape, config):
    """Numbers under which every part of the arithmetic shows in the next token.

    transformers' own are so small that a model repeats its last token whatever its layers do.
    """
    import torch

    noise = torch.randn(shape)
    width = config.hidden_size
    is_gemma = config.model_type == "gemma3_text"
    if name.endswith("bias"):
        return noise * 0.1
    if "relative_attention_bias" in name:
        return noise * 2
    if len(shape) == 1:
        # Mixed signs keep a tied head from favouring the token that it was just given.
        scales = (1 + 0.2 * noise) * (-1) ** torch.randperm(len(noise))
        return scales - 1 if is_gemma else scales
    if any(part in name for part in ("shared", "embed_", "wte", "wpe", "lm_head")):
        scaled = getattr(config, "scale_embedding", False) and "positions" not in name
        return noise * (0.1 if scaled or is_gemma else 0.5)
    if config.model_type in ("t5", "mt5") and name.endswith(".q.weight"):
        return noise * 1.5 / (width * config.d_kv) ** 0.5  # T5 does not scale its scores
    inputs = shape[0] if config.model_type == "gpt2" else shape[-1]
    sharpens = any(part in name for part in ("q_proj", "k_proj", "c_attn"))
    attends = any(part in name for part in ("o_proj", "out_proj", "attn.c_proj", ".o."))
    return noise * (1.4 if sharpens else 0.6 if attends else 1.2) / inputs**0.5


def even_out_head(model, ends):
    """Takes from the head what all hidden states share, or a few tokens would always win."""
    import torch

    config, head = text_config(model.config), model.get_output_embeddings()
    tokens = torch.randint(4, config.vocab_size, (16, 24))
    targets = dict(decoder_input_ids=tokens.flip(0)) if config.is_encoder_decoder else {}
    states = []
    with head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])):
        model.eval()(tokens, **targets, use_cache=False)
    common = torch.nn.functional.normalize(states[0].mean((0, 1)), dim=0)
    head.weight -= torch.outer(head.weight @ common, common)
    head.weight[config.eos_token_id] *= 1.8 if ends else 0.3
    if config.pad_token_id not in (None, config.eos_token_id):
        head.weight[config.pad_token_id] *= 0.1  # in an answer it would shift M2M100's positions


def answers_vary(model, ends):
    import torch

    prompts = torch.randint(4, 200, (8, 12))
    output = model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=24)
    answers = output[:, 1 if model.config.is_encoder_decoder else 12 :].tolist()
    variety = sorted(len(set(answer)) for answer in answers)
    ended = sum(text_config(model.config).eos_token_id in answer for answer in answers)
    return variety[0] >= 3 and variety[2] >= 9 and (ended >= 2 if ends else ended == 0)


def write_model(name, folder):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    recipe = RECIPES[name]
    settings = write_vocabulary(recipe, folder) | recipe.settings
    if recipe.model_type == "gemma3":
        tower = dict(hidden_size=16, intermediate_size=16, num_attention_heads=2, patch_size=4)
        tower |= dict(num_hidden_layers=1, image_size=8)
        settings = dict(text_config=settings, vision_config=tower, mm_tokens_per_image=4)
    config = transformers.AutoConfig.for_model(recipe.model_type, **settings)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        model = model_class(config).from_config(config)
        if settings.get("tie_word_embeddings") is False:  # which T5's constructor overrules
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        torch.manual_seed(zlib.crc32(name.encode()))
        for _ in range(100):
            for key, tensor in [*model.named_parameters(), *model.named_buffers()]:
                if tensor.requires_grad or key == "final_logits_bias":
                    tensor.copy_(draw(key, tensor.shape, text_config(config)))
            even_out_head(model, recipe.ends)
            if answers_vary(model, recipe.ends):
                return model.save_pretrained(folder)
    raise AssertionError(f"no weights were found under which {name} gives varied answers")


def cache_folder():
    sources = sorted(Path(__file__).parent.glob("tiny_*.py"))
    versions = [version(package).encode() for package in ("transformers", "torch")]
    key = hashlib.sha256(b"".join([*map(Path.read_bytes, sources), *versions])).hexdigest()[:16]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "spillway" / "tiny-models" / key


def tiny_model(name):
    """The folder of one of ALL_MODELS. Other tests share it: change only a copy."""
    folder = cache_folder() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_name(f"{name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            write_model(name, draft)
            draft.rename(folder)
    return folder
