"""Small tokenizers, trained on generated text and saved in each family's own file layout."""

import base64
import functools
import io
import json
import random
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

SENTENCES = (
    "Hi Sam. The train is late. Dr. Lee paid 3.50 for tea.",
    "Life is like a box of chocolates, and you never know what you're going to get!",
    "The quick brown fox jumps over the lazy dog; isn't it one, two or three?",
    "La vie est comme une boîte de chocolat. Où est la gare, s'il vous plaît ?",
    "Das Leben ist schön und die Straße ist lang. ¿Dónde está el niño?",
    "Жизнь похожа на коробку конфет. Η ζωή είναι ωραία.",
    "生活就像一盒巧克力。 火车晚点了。 こんにちは 世界",
    "def add(x, y): return {'sum': x + y * 1234567890} # user assistant system",
    'A B C D E F G H I J K L M N O P Q R S T U V W X Y Z a-z_/ "<|>" [@$%&=] 😀',
)
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
    " {{ m.content }}{{ eos_token }}{% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
)
NLLB_CODES = ["arb_Arab", "deu_Latn", "eng_Latn", "fra_Latn", "rus_Cyrl", "zho_Hans", "zho_Hant"]
FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


@functools.cache
def corpus():
    rng = random.Random(0)
    words = " ".join(SENTENCES).split()

    def word():
        first, second = rng.choices(words, k=2)
        return first if rng.random() < 0.7 else first[: rng.randint(1, 4)] + second[-3:]

    return [*SENTENCES, *(" ".join(word() for _ in range(8)) for _ in range(400))]


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False))


def write_config(folder, tokenizer_class, **settings):
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": tokenizer_class, **settings})


def train_sentencepiece(path, model_type, size, **options):
    """Writes the model, and returns it with its pieces."""
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=stored,
        model_type=model_type,
        vocab_size=size,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    path.write_bytes(stored.getvalue())
    model = sentencepiece_model_pb2.ModelProto.FromString(stored.getvalue())
    return model, [piece.piece for piece in model.pieces]


def bpe_from_pieces(pieces, **options):
    """sentencepiece lists no merges: any two pieces that spell a third may join, in its order."""
    ids = {piece: index for index, piece in enumerate(pieces)}
    cuts = ((piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    return models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, **options)


def save_converted(folder, segmenter, model, specials, template):
    """The tokenizer.json that transformers 4 makes of a sentencepiece model."""
    tokenizer = Tokenizer(segmenter)
    rules = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence([rules, normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    return save_framed(folder, tokenizer, specials, template)


def save_framed(folder, tokenizer, specials, template):
    tokenizer.add_special_tokens(specials)
    used = [(name, tokenizer.token_to_id(name)) for name in template.split() if name != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=used)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def train_byte_level(folder, size, first=(), pre_tokenizer=None):
    """Writes vocab.json and merges.txt."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer or pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(first),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*corpus(), *["a\n\n    b  \t\tc"] * 50], trainer)
    tokenizer.model.save(str(folder))
    return tokenizer


def gpt2(folder):
    tokenizer = train_byte_level(folder, 600)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    vocabulary = json.loads((folder / "vocab.json").read_text())
    write_json(folder / "vocab.json", {**vocabulary, "<|endoftext|>": len(vocabulary)})
    tokenizer.save(str(folder / "tokenizer.json"))
    write_config(folder, "GPT2Tokenizer")
    return tokenizer.get_vocab_size()


def opt(folder):
    size = train_byte_level(folder, 600, FAIRSEQ_SPECIALS).get_vocab_size()
    roles = {"bos_token": "</s>", "eos_token": "</s>", "unk_token": "</s>", "pad_token": "<pad>"}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True}
    tokens = {role: {"content": text, **flags} for role, text in roles.items()}
    typed = {role: {**token, "__type": "AddedToken"} for role, token in tokens.items()}
    write_config(folder, "GPT2Tokenizer", add_bos_token=True, add_prefix_space=False, **typed)
    write_json(folder / "special_tokens_map.json", tokens)
    return size


def bart(folder):
    tokenizer = train_byte_level(folder, 600, FAIRSEQ_SPECIALS)
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, special=True)])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    write_config(folder, "BartTokenizer")
    return tokenizer.get_vocab_size()


def qwen2(folder):
    words = pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = train_byte_level(folder, 600, (), pre_tokenizers.Sequence([words, spelling]))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    added = json.loads(tokenizer.to_str())["added_tokens"]
    write_config(
        folder,
        "Qwen2Tokenizer",
        added_tokens_decoder={token.pop("id"): token for token in added},
        additional_special_tokens=["<|im_start|>", "<|im_end|>"],
        bos_token=None,
        unk_token=None,
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        chat_template=CHATML,
    )
    return tokenizer.get_vocab_size()


def tekken(folder):
    """Mistral's own file alone. It lists more pieces than the model uses."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    ids = train_byte_level(folder, 600).get_vocab()
    for name in ("vocab.json", "merges.txt"):
        (folder / name).unlink()
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    merged = [bytes(map(byte_of.get, piece)) for piece in sorted(ids, key=ids.get)[256:]]
    pieces = [*(bytes([byte]) for byte in range(256)), *merged]
    specials = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    size = 590
    file = {
        "config": {"pattern": QWEN_WORDS, "default_vocab_size": size, "version": "v11"},
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": [{"rank": rank, "token_str": text} for rank, text in enumerate(specials)],
    }
    file["config"]["default_num_special_tokens"] = 20
    write_json(folder / "tekken.json", file)
    return size


def train_llama(folder, model_type, **options):
    options |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    path = folder / "tokenizer.model"
    return train_sentencepiece(path, model_type, 640, byte_fallback=True, **options)[1]


def llama_bpe(folder, **options):
    pieces = train_llama(folder, "bpe", **options)
    tokenizer = Tokenizer(bpe_from_pieces(pieces, byte_fallback=True))
    marking = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(marking)
    unmarking = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*unmarking, decoders.Strip(" ", 1, 0)])
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    write_config(folder, "LlamaTokenizer", add_bos_token=True, chat_template=INSTRUCT, **roles)
    return save_framed(folder, tokenizer, ["<unk>", "<s>", "</s>"], "<s> $A")


def llama_unigram(folder):
    """As PolyLM has it: the sentencepiece model alone, and no chat template."""
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    write_config(folder, "LlamaTokenizer", add_bos_token=False, add_eos_token=False, **roles)
    return len(train_llama(folder, "unigram"))


def t5(folder):
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    model, _ = train_sentencepiece(folder / "spiece.model", "unigram", 400, **ids)
    sentinels = [f"<extra_id_{n}>" for n in range(100)]
    scored = [(piece.piece, piece.score) for piece in model.pieces]
    scored += [(name, 0.0) for name in reversed(sentinels)]
    write_config(folder, "T5Tokenizer", extra_ids=100, additional_special_tokens=sentinels)
    specials = ["<pad>", "</s>", "<unk>", *sentinels]
    return save_converted(folder, models.Unigram(scored, 2), model, specials, "$A </s>")


def m2m100(folder):
    _, pieces = train_sentencepiece(folder / "sentencepiece.bpe.model", "bpe", 500)
    # As in the real files, vocab.json has an order of its own and lacks some pieces.
    kept = sorted(pieces[3:], key=lambda piece: piece[::-1])
    kept.remove("Q")
    vocabulary = {piece: index for index, piece in enumerate([*FAIRSEQ_SPECIALS, *kept])}
    write_json(folder / "vocab.json", vocabulary)
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    codes = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    write_config(folder, "M2M100Tokenizer", src_lang=None, additional_special_tokens=codes)
    write_json(folder / "special_tokens_map.json", {"additional_special_tokens": codes})
    unused_rows = 8
    return len(vocabulary) + len(codes) + unused_rows


def nllb(folder):
    model, pieces = train_sentencepiece(folder / "sentencepiece.bpe.model", "bpe", 500)
    segmenter = bpe_from_pieces([*FAIRSEQ_SPECIALS, *pieces[3:]])
    mask = AddedToken("<mask>", lstrip=True, normalized=True, special=True)
    write_config(folder, "NllbTokenizer", additional_special_tokens=NLLB_CODES)
    write_json(folder / "special_tokens_map.json", {"additional_special_tokens": NLLB_CODES})
    specials = [*FAIRSEQ_SPECIALS, *NLLB_CODES, mask]
    return save_converted(folder, segmenter, model, specials, "eng_Latn $A </s>")


def multilingual_bart(folder, tokenizer_class, codes, template):
    model, _ = train_sentencepiece(folder / "sentencepiece.bpe.model", "unigram", 400)
    scored = [(name, 0.0) for name in FAIRSEQ_SPECIALS]
    scored += [(piece.piece, piece.score) for piece in model.pieces[3:]]
    scored += [(name, 0.0) for name in [*codes, "<mask>"]]
    mask = AddedToken("<mask>", lstrip=True, normalized=True, special=True)
    write_config(folder, tokenizer_class)
    specials = [*FAIRSEQ_SPECIALS, *codes, mask]
    return save_converted(folder, models.Unigram(scored, 3), model, specials, template)


def mbart(folder):
    from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES

    return multilingual_bart(folder, "MBartTokenizer", FAIRSEQ_LANGUAGE_CODES, "$A </s> en_XX")


def mbart50(folder):
    from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES

    return multilingual_bart(folder, "MBart50Tokenizer", FAIRSEQ_LANGUAGE_CODES, "en_XX $A </s>")


def marian(folder, targets=()):
    _, source = train_sentencepiece(folder / "source.spm", "unigram", 400)
    _, target = train_sentencepiece(folder / "target.spm", "bpe", 300)
    codes = [f">>{code}<<" for code in targets]
    pieces = ["</s>", "<unk>", *sorted({*source[3:], *target[3:]}), *codes, "<pad>"]
    write_json(folder / "vocab.json", {piece: index for index, piece in enumerate(pieces)})
    write_config(folder, "MarianTokenizer", source_lang="en", target_lang="fr")
    return len(pieces)


WRITERS = {
    "bart": bart,
    "gpt2": gpt2,
    "llama-bpe": llama_bpe,
    "llama-unigram": llama_unigram,
    "m2m100": m2m100,
    "marian": marian,
    "marian-multilingual": functools.partial(marian, targets=["fra", "spa"]),
    "mbart": mbart,
    "mbart50": mbart50,
    "nllb": nllb,
    "opt": opt,
    "qwen2": qwen2,
    "t5": t5,
    "tekken": tekken,
}


def write_tokenizer(kind, folder):
    """Writes a tokenizer of a kind in WRITERS, and returns how many rows a model needs for it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return WRITERS[kind](folder)
