"""llama.cpp in bfloat16 or Q8_0, greedy, with the prompts of a batch as parallel sequences."""

import math
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

from bench.checkpoints import SeededWeights
from bench.peers import Batch, Conversion, Generate, Job, main

Kind = gguf.GGMLQuantizationType


def describe(config: dict[str, Any], writer: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")


def encoded(bfloat16: Any, kind: Any) -> Any:
    if kind == Kind.BF16:
        return bfloat16
    return gguf.quantize(gguf.dequantize(bfloat16, Kind.BF16), kind)


def convert(job: Conversion) -> None:
    """Draws a random checkpoint's weights again, so the disk need not hold both forms at once.

    Leaves out the reordering of Llama's q and k rows, which changes no timing.
    """
    config, tensors = job.checkpoint.config, job.checkpoint.tensors
    family, layers = config["model_type"], config["num_hidden_layers"]
    writer = gguf.GGUFWriter(job.folder / "model.gguf", family)
    describe(config, writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    kinds = {1: Kind.F32, 2: Kind.Q8_0 if job.quantized else Kind.BF16}  # by dimensions
    for name, dims in tensors.items():
        kind, new_name = kinds[len(dims)], names.get_name(name, (".weight", ".bias"))
        shape = gguf.quant_shape_to_byte_shape(dims, kind)
        writer.add_tensor_info(new_name, shape, np.dtype(np.uint8), math.prod(shape), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    weights = SeededWeights()
    for name, dims in tensors.items():
        data = np.frombuffer(b"".join(weights.pieces(name, math.prod(dims))), np.uint8)
        writer.write_tensor_data(encoded(data.reshape(*dims[:-1], -1), kinds[len(dims)]))
    writer.close()


def load(job: Job) -> Generate:
    llama.llama_backend_init()
    path = str(job.model / "model.gguf").encode()
    model = llama.llama_model_load_from_file(path, llama.llama_model_default_params())
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = job.batch_size * (len(job.prompts[0]) + job.answer_tokens)
    settings.n_seq_max = job.batch_size
    settings.n_threads = settings.n_threads_batch = job.threads
    if job.mode == "plain attention":
        settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    if job.weight_budget:
        # Each pass reads the weights from disk, so it should carry many tokens.
        settings.n_ubatch = min(settings.n_batch, 2048)
        settings.kv_unified = True
    context = llama.llama_init_from_model(model, settings)
    rows = llama.llama_batch_init(settings.n_batch, 0, 1)

    def next_tokens(new_tokens: Batch, positions: list[int]) -> list[int]:
        row, last_rows = 0, []
        for sequence, tokens in enumerate(new_tokens):
            for offset, token in enumerate(tokens):
                rows.token[row], rows.pos[row] = token, positions[sequence] + offset
                rows.n_seq_id[row], rows.seq_id[row][0] = 1, sequence
                rows.logits[row] = offset == len(tokens) - 1
                row += 1
            last_rows.append(row - 1)
        rows.n_tokens = row
        if status := llama.llama_decode(context, rows):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = (llama.llama_get_logits_ith(context, row) for row in last_rows)
        return [int(np.ctypeslib.as_array(each, (vocabulary,)).argmax()) for each in logits]

    def generate(batch: Batch, answer_tokens: int) -> Batch:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        answers = [[token] for token in next_tokens(batch, [0] * len(batch))]
        for step in range(answer_tokens - 1):
            positions = [len(prompt) + step for prompt in batch]
            tokens = next_tokens([answer[-1:] for answer in answers], positions)
            for answer, token in zip(answers, tokens, strict=True):
                answer.append(token)
        return answers

    return generate


if __name__ == "__main__":
    main(load, convert)
