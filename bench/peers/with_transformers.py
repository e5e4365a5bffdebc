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


def model_class(config: Any) -> Any:
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def load_model(folder: str, dtype: str = "bfloat16", **placement: Any) -> Any:
    kind = model_class(transformers.AutoConfig.from_pretrained(folder))
    return kind.from_pretrained(folder, dtype=dtype, **placement)


def search_of(fields: dict[str, Any]) -> dict[str, Any]:
    """Spillway's request fields as arguments of `generate`."""
    names = ["repetition_penalty", "no_repeat_ngram_size"]
    sampled = fields.get("temperature", 0) > 0
    names += ["temperature", "top_k", "top_p"] if sampled else []
    usual = {"do_sample": sampled, "no_repeat_ngram_size": 0, "output_logits": "logprobs" in fields}
    return usual | {name: fields[name] for name in names if name in fields}


def generator(model: Any, beams: int, device: str, **fields: Any) -> Generate:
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
            answers = model.generate(
                input_ids=ids,
                attention_mask=(ids != pad).long(),
                pad_token_id=pad,
                num_beams=beams,
                min_new_tokens=answer_tokens,
                max_new_tokens=answer_tokens,
                return_dict_in_generate=True,
                **search_of(fields),
            )
            for logits in answers.logits or ():
                logits.log_softmax(-1).topk(fields["logprobs"])
        return answers.sequences[:, 1 if seq2seq else ids.shape[1] :].tolist()

    return generate


if __name__ == "__main__":
    main(load)
