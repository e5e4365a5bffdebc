"""CTranslate2 in int8, or in float32, its only unquantised type on a CPU."""

from typing import Any

import ctranslate2

from bench.peers import Batch, Conversion, Generate, Job, main


class NumberedTokenizer:
    """Names each token by its id, since CTranslate2 speaks only in names."""

    unk_token_id = 3
    unk_token = "3"

    def __init__(self, config: dict[str, Any]) -> None:
        self._size = config["vocab_size"]
        self.special_tokens_map: dict[str, str] = {}
        self.bos_token = str(config.get("bos_token_id") or 0)
        self.eos_token = str(config["eos_token_id"])
        self.pad_token = str(config["pad_token_id"])

    def get_vocab(self) -> dict[str, int]:
        return {str(token): token for token in range(self._size)}

    def convert_ids_to_tokens(self, token: int) -> str:
        return str(token)


def convert(job: Conversion) -> None:
    tokenizer = NumberedTokenizer(job.checkpoint.config)
    converter = ctranslate2.converters.TransformersConverter(str(job.checkpoint.folder))
    converter.load_tokenizer = lambda *_, **__: tokenizer
    stored_as = "int8_float32" if job.quantized else "bfloat16"
    converter.convert(str(job.folder), quantization=stored_as, force=True)


def load(job: Job) -> Generate:
    kind = "int8_float32" if job.quantized else "float32"
    workers = job.threads if job.mode == "a worker a core" else 1
    translator = ctranslate2.Translator(
        str(job.model),
        compute_type=kind,
        inter_threads=workers,
        intra_threads=job.threads // workers,
    )

    def generate(batch: Batch, answer_tokens: int) -> Batch:
        results = translator.translate_batch(
            [[str(token) for token in prompt] for prompt in batch],
            max_batch_size=-(-len(batch) // workers),
            beam_size=job.beams,
            min_decoding_length=answer_tokens,
            max_decoding_length=answer_tokens,
        )
        return [[int(token) for token in result.hypotheses[0]] for result in results]

    return generate


if __name__ == "__main__":
    main(load, convert)
