"""llama.cpp in bfloat16, greedy, with the prompts of a batch as parallel sequences."""

import json
from pathlib import Path

import gguf
import llama_cpp as llama
import numpy as np

from bench.checkpoints import read_header
from bench.peers import Batch, Generate, Job, main


def convert(checkpoint: Path, folder: Path) -> None:
    """Leaves out the reordering of Llama's q and k rows, which changes no timing."""
    config = json.loads((checkpoint / "config.json").read_text())
    family, layers = config["model_type"], config["num_hidden_layers"]
    writer = gguf.GGUFWriter(folder / "model.gguf", family)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for file in sorted(checkpoint.glob("*.safetensors")):
        for name, (dims, offset) in read_header(file).items():
            bits = np.memmap(file, np.uint16, "r", offset, dims)
            new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if len(dims) == 1:
                writer.add_tensor(new_name, (bits.astype(np.uint32) << 16).view(np.float32))
            else:
                writer.add_tensor(new_name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load(job: Job) -> Generate:
    llama.llama_backend_init()
    path = str(Path(job.model) / "model.gguf").encode()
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
