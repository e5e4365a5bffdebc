"""CTranslate2 in float32, its only unquantised type on a processor."""

import json
from pathlib import Path
from typing import Any

import ctranslate2

from bench.peers import Batch, Generate, Job, main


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


def convert(checkpoint: Path, folder: Path) -> None:
    tokenizer = NumberedTokenizer(json.loads((checkpoint / "config.json").read_text()))
    converter = ctranslate2.converters.TransformersConverter(str(checkpoint))
    converter.load_tokenizer = lambda *_, **__: tokenizer
    converter.convert(str(folder), quantization="bfloat16", force=True)


def load(job: Job) -> Generate:
    translator = ctranslate2.Translator(
        job.model, compute_type="float32", intra_threads=job.threads
    )

    def generate(batch: Batch, answer_tokens: int) -> Batch:
        results = translator.translate_batch(
            [[str(token) for token in prompt] for prompt in batch],
            beam_size=job.beams,
            min_decoding_length=answer_tokens,
            max_decoding_length=answer_tokens,
        )
        return [[int(token) for token in result.hypotheses[0]] for result in results]

    return generate


if __name__ == "__main__":
    main(load, convert)
