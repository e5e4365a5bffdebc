"""The configs and tensor shapes of published models, under transformers' names."""

from dataclasses import dataclass, replace
from typing import Any

Tensors = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    name: str
    family: str  # m2m_100, llama or qwen2
    layers: int  # in each of the encoder and the decoder
    width: int
    feed_forward: int
    heads: int
    vocabulary: int
    positions: int = 2048

    def with_layers(self, layers: int) -> "Shape":
        if layers == self.layers:
            return self
        return replace(self, name=f"{self.name}-{layers}-layers", layers=layers)

    def shrunken(self) -> "Shape":
        return Shape(f"{self.family}-tiny", self.family, 6, 512, 2048, 8, 8000, self.positions)

    def config(self) -> dict[str, Any]:
        common = {"model_type": self.family, "vocab_size": self.vocabulary, "eos_token_id": 2}
        if self.family == "m2m_100":
            return common | {
                "architectures": ["M2M100ForConditionalGeneration"],
                "is_encoder_decoder": True,
                "d_model": self.width,
                "encoder_layers": self.layers,
                "decoder_layers": self.layers,
                "encoder_ffn_dim": self.feed_forward,
                "decoder_ffn_dim": self.feed_forward,
                "encoder_attention_heads": self.heads,
                "decoder_attention_heads": self.heads,
                "activation_function": "relu",
                "max_position_embeddings": self.positions,
                "scale_embedding": True,
                "bos_token_id": 0,
                "pad_token_id": 1,
                "decoder_start_token_id": 2,
            }
        qwen = self.family == "qwen2"
        return common | {
            "architectures": ["Qwen2ForCausalLM" if qwen else "LlamaForCausalLM"],
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "intermediate_size": self.feed_forward,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.heads,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
            "rope_theta": 1e6 if qwen else 1e4,
            "max_position_embeddings": self.positions,
            "tie_word_embeddings": qwen,
        }

    def tensors(self) -> Tensors:
        """Each tied tensor once."""
        return self._translator() if self.family == "m2m_100" else self._decoder()

    def _translator(self) -> Tensors:
        width, inner = self.width, self.feed_forward
        tensors: Tensors = {"model.shared.weight": (self.vocabulary, width)}
        sides = {"encoder": ["self_attn"], "decoder": ["self_attn", "encoder_attn"]}
        for side, attentions in sides.items():
            for index in range(self.layers):
                layer = f"model.{side}.layers.{index}"
                for attention in attentions:
                    tensors |= _module(f"{layer}.{attention}_layer_norm", width, bias=True)
                    for part in ("q", "k", "v", "out"):
                        name = f"{layer}.{attention}.{part}_proj"
                        tensors |= _module(name, width, width, bias=True)
                tensors |= _module(f"{layer}.final_layer_norm", width, bias=True)
                tensors |= _module(f"{layer}.fc1", inner, width, bias=True)
                tensors |= _module(f"{layer}.fc2", width, inner, bias=True)
            tensors |= _module(f"model.{side}.layer_norm", width, bias=True)
        return tensors

    def _decoder(self) -> Tensors:
        width, inner, qwen = self.width, self.feed_forward, self.family == "qwen2"
        tensors = _module("model.embed_tokens", self.vocabulary, width)
        for index in range(self.layers):
            layer = f"model.layers.{index}"
            tensors |= _module(f"{layer}.input_layernorm", width)
            for part in "qkvo":
                name = f"{layer}.self_attn.{part}_proj"
                tensors |= _module(name, width, width, bias=qwen and part != "o")
            tensors |= _module(f"{layer}.post_attention_layernorm", width)
            tensors |= _module(f"{layer}.mlp.gate_proj", inner, width)
            tensors |= _module(f"{layer}.mlp.up_proj", inner, width)
            tensors |= _module(f"{layer}.mlp.down_proj", width, inner)
        tensors |= _module("model.norm", width)
        return tensors if qwen else tensors | _module("lm_head", self.vocabulary, width)


def _module(name: str, *dims: int, bias: bool = False) -> Tensors:
    return {f"{name}.weight": dims} | ({f"{name}.bias": dims[:1]} if bias else {})


M2M100_12B = Shape("m2m100-12b", "m2m_100", 24, 4096, 16384, 16, 128112, 1024)
M2M100_418M = Shape("m2m100-418m", "m2m_100", 12, 1024, 4096, 16, 128112, 1024)
LLAMA_13B = Shape("llama-13b", "llama", 40, 5120, 13824, 40, 32000)
QWEN_05B = Shape("qwen1.5-0.5b", "qwen2", 24, 1024, 2816, 16, 151936, 32768)

SHAPES = {shape.name: shape for shape in (M2M100_12B, M2M100_418M, LLAMA_13B, QWEN_05B)}
