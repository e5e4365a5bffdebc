"""transformers in bfloat16; given a budget, accelerate pages the rest from the checkpoint."""

from typing import Any

import torch
import transformers

from bench.peers import Batch, Generate, Job, main


def load(job: Job) -> Generate:
    torch.set_num_threads(job.threads)
    placement: dict[str, Any] = {}
    if job.weight_budget:
        placement = {
            "device_map": "auto",
            "max_memory": {"cpu": job.weight_budget},
            "offload_folder": str(job.output.with_name("accelerate")),
        }
    return generator(load_model(str(job.model), **placement), job.beams, "cpu")


def load_model(folder: str, **placement: Any) -> Any:
    seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.bfloat16, **placement)


def generator(model: Any, beams: int, device: str) -> Generate:
    seq2seq = model.config.is_encoder_decoder
    pad = getattr(model.config, "pad_token_id", None) or 0

    def generate(batch: Batch, answer_tokens: int) -> Batch:
        ids = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(prompt) for prompt in batch],
            batch_first=True,
            padding_value=pad,
            padding_side="right" if seq2seq else "left",
        ).to(device)
        with torch.inference_mode():
            tokens = model.generate(
                input_ids=ids,
                attention_mask=(ids != pad).long(),
                pad_token_id=pad,
                do_sample=False,
                num_beams=beams,
                no_repeat_ngram_size=0,
                min_new_tokens=answer_tokens,
                max_new_tokens=answer_tokens,
            )
        return tokens[:, 1 if seq2seq else ids.shape[1] :].tolist()

    return generate


if __name__ == "__main__":
    main(load)
