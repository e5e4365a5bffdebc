"""Writes a fuzzer's first inputs: small files from `tokenizers`, or the tested templates."""

import struct
import sys
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

sys.path.append(str(Path(__file__).parents[2] / "e2e"))

PIECES = ["<unk>", "<s>", "a", "b", "ab", "▁", "▁ab", "<0xC3>", "<0xA9>", "Ġ"]


def one_rule():
    """sentencepiece's stored form of a rule that turns a tab into a space."""
    units = [0] * 256
    units[9] = 9 | 1 << 8 | 1 << 10  # its label, that it has a leaf, and the leaf's offset
    units[9 ^ 1] = 1 << 31
    return struct.pack("<257I", 4 * len(units), *units) + b" \0"


def tokenizer_files():
    ids = {piece: index for index, piece in enumerate(PIECES)}
    segmenters = [
        models.BPE(ids, [("a", "b"), ("▁", "ab")], unk_token="<unk>", byte_fallback=True),
        models.Unigram([(piece, -1.5 - len(piece)) for piece in PIECES], 0, True),
    ]
    unmarking = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    stages = [
        (
            [normalizers.NFC(), normalizers.Strip()],
            [pre.Split(Regex(r"\s+(?!\S)|\p{L}+"), "isolated"), pre.Digits(), pre.ByteLevel()],
            processors.RobertaProcessing(("a", 2), ("<s>", 1)),
            decoders.ByteLevel(),
        ),
        (
            [normalizers.Precompiled(one_rule()), normalizers.Replace(Regex(" {2,}"), " ")],
            [pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")],
            processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)]),
            decoders.Metaspace(),
        ),
        (
            [normalizers.NFKD(), normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")],
            [pre.Split("b", "merged_with_next"), pre.Split("1", "removed")],
            processors.Sequence([processors.ByteLevel()]),
            decoders.Sequence([*unmarking, decoders.Strip(" ", 1, 0)]),
        ),
    ]
    for segmenter in segmenters:
        for normalizing, splitting, framing, decoder in stages:
            tokenizer = Tokenizer(segmenter)
            tokenizer.normalizer = normalizers.Sequence(normalizing)
            tokenizer.pre_tokenizer = pre.Sequence(splitting)
            tokenizer.post_processor, tokenizer.decoder = framing, decoder
            tokenizer.add_special_tokens([AddedToken("<s>", lstrip=True, rstrip=True)])
            tokenizer.add_tokens([AddedToken("12", single_word=True)])
            yield tokenizer.to_str()


def templates():
    from test_chat_templates import EXPRESSIONS, TEMPLATES

    return [*TEMPLATES, *(f"{{{{ [{line}] }}}}" for line in EXPRESSIONS)]


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    for number, text in enumerate(
        {"tokenizer_json": tokenizer_files, "template": templates}[name]()
    ):
        Path(folder, f"seed-{number}").write_text(text)
