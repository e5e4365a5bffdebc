"""What quantising costs: perplexity of real decoders, and chrF of real translators.

The text is the prose of Python's own reference manual, which every Python carries.
"""

import argparse
import math
import re
from collections.abc import Sequence
from pydoc_data.topics import topics

import ctranslate2
import gguf
import torch
import transformers
from sacrebleu import corpus_chrf

from bench.console import run
from bench.program import Batch, Row
from bench.store import scratch_folder

DECODERS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
TRANSLATORS = ("google-t5/t5-small",)
WINDOWS, WINDOW_TOKENS, SENTENCES = 16, 256, 200
PRECISIONS = {
    "float32": ["--dtype", "float32"],
    "int8": ["--quantize", "int8"],
    "int4": ["--quantize", "int4"],
}


def sentences() -> list[str]:
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,160}\.", text)))


def answers(model: str, rows: Sequence[Row], options: list[str]) -> list[Row]:
    with scratch_folder() as scratch:
        return Batch(rows, scratch).run(model, *options)[0]


def our_perplexity(model: str, windows: list[list[int]], options: list[str]) -> float:
    rows = [{"prompt": ids, "echo": True, "logprobs": 0, "max_tokens": 1} for ids in windows]
    scores = [
        score
        for answer in answers(model, rows, options)
        for score in answer["logprobs"]["token_logprobs"][1:WINDOW_TOKENS]
    ]
    return math.exp(-sum(scores) / len(scores))


def q4_0_perplexity(name: str, windows: list[list[int]]) -> float:
    """llama.cpp's own rounding, with the head in Q8_0, and activations left in float32."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.requires_grad_(False)
    for module in model.modules():
        transposed = isinstance(module, transformers.Conv1D)
        if transposed or isinstance(module, torch.nn.Linear):
            weight = module.weight.T if transposed else module.weight
            kind = gguf.GGMLQuantizationType["Q8_0" if module is model.lm_head else "Q4_0"]
            rounded = gguf.dequantize(gguf.quantize(weight.contiguous().numpy(), kind), kind)
            weight.copy_(torch.from_numpy(rounded))
    losses = [model(ids, labels=ids).loss for ids in torch.tensor(windows).split(1)]
    return math.exp(sum(losses) / len(losses))


def report_decoder(model: str) -> None:
    ids = transformers.AutoTokenizer.from_pretrained(model)(" ".join(sentences())).input_ids
    windows = [ids[at * WINDOW_TOKENS : (at + 1) * WINDOW_TOKENS] for at in range(WINDOWS)]
    results = {name: our_perplexity(model, windows, flags) for name, flags in PRECISIONS.items()}
    results["llama.cpp's Q4_0"] = q4_0_perplexity(model, windows)
    for name, perplexity in results.items():
        change = perplexity / results["float32"] - 1
        print(f"{model}, {name}: perplexity {perplexity:.2f} ({change:+.1%})", flush=True)


def ctranslate2_chrf(model: str, prompts: list[str]) -> float:
    """Of its int8 translations, against its own in float32."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    sources = [tokenizer.convert_ids_to_tokens(tokenizer(prompt).input_ids) for prompt in prompts]
    with scratch_folder() as folder:
        ctranslate2.converters.TransformersConverter(model).convert(str(folder), force=True)

        def translate(kind: str) -> list[str]:
            results = ctranslate2.Translator(str(folder), compute_type=kind).translate_batch(
                sources, beam_size=1, max_batch_size=32, max_decoding_length=100
            )
            return [tokenizer.convert_tokens_to_string(each.hypotheses[0]) for each in results]

        return float(corpus_chrf(translate("int8"), [translate("float32")]).score)


def report_translator(model: str) -> None:
    prompts = [f"translate English to German: {text}" for text in sentences()[:SENTENCES]]
    rows = [{"prompt": prompt, "temperature": 0, "max_tokens": 100} for prompt in prompts]
    results = {
        name: [answer["text"] for answer in answers(model, rows, flags)]
        for name, flags in PRECISIONS.items()
    }
    reference = results.pop("float32")
    for name, texts in results.items():
        print(f"{model}, {name}: chrF {corpus_chrf(texts, [reference]).score:.1f}", flush=True)
    print(f"{model}, CTranslate2's int8: chrF {ctranslate2_chrf(model, prompts):.1f}", flush=True)


def main() -> None:
    argparse.ArgumentParser("./dev bench quality", description=__doc__).parse_args()
    for decoder in DECODERS:
        report_decoder(decoder)
    for translator in TRANSLATORS:
        report_translator(translator)


if __name__ == "__main__":
    run(main)
