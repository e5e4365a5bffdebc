"""Ids and text against transformers, `tokenizers` and sentencepiece."""

import functools
import itertools
import json
import os
import random
import re
import shutil

import pytest
import sentencepiece
from tiny_tokenizers import SENTENCES, WRITERS, llama_bpe, train_sentencepiece, write_tokenizer
from tokenizer_tools import ask, hub_tokenizer, varied_lines
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

LINES = int(os.environ.get("SPILLWAY_TOKENIZER_LINES", 2000))
HUB = [
    "openai-community/gpt2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "facebook/bart-large-cnn",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
# transformers takes every Llama model for BPE, so sentencepiece judges the unigram one.
TINY = [kind for kind in WRITERS if kind not in ("llama-unigram", "tekken")]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def prepare(name, folder, **settings):
    if name in WRITERS:
        write_tokenizer(name, folder)
    else:
        weights = shutil.ignore_patterns("*.safetensors")  # which other tests have downloaded
        shutil.copytree(hub_tokenizer(name), folder, ignore=weights, dirs_exist_ok=True)
    if settings:
        path = folder / "tokenizer_config.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))
    return folder


def load_reference(folder):
    reference = AutoTokenizer.from_pretrained(folder)
    if type(reference).__name__ == "MBartTokenizer":
        # transformers 5 drops the normalizer that the model was trained with.
        saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
        reference.backend_tokenizer.normalizer = saved.normalizer
    return reference


def assert_answers(folder, questions, expected):
    answers = ask(folder, questions)
    wrong = [row for row in zip(questions, answers, expected, strict=True) if row[1] != row[2]]
    shortest = min(wrong, key=lambda row: len(str(row[0])), default=None)
    assert not wrong, f"{len(wrong)} of {len(questions)} differ; asked, got, wanted: {shortest}"


def assert_same(folder, lines, encode, decode):
    ids = [encode(line) for line in lines]
    assert_answers(folder, [{"encode": line} for line in lines], ids)
    assert_answers(folder, [{"decode": row} for row in ids], [decode(row) for row in ids])


def assert_as_transformers(folder, count=LINES):
    reference = load_reference(folder)
    decode = functools.partial(reference.decode, skip_special_tokens=True)
    assert_same(folder, varied_lines(count), reference.encode, decode)


def assert_as_written(folder, tokenizer, count):
    """With no class named, tokenizer.json alone decides."""
    alone = folder / "alone"
    alone.mkdir()
    tokenizer.save(str(alone / "tokenizer.json"))
    lines = varied_lines(count)
    assert_same(alone, lines, lambda line: tokenizer.encode(line).ids, tokenizer.decode)
    ids = [tokenizer.encode(line).ids for line in lines[:200]]
    questions = [{"decode": row, "skip": False} for row in ids]
    assert_answers(alone, questions, [tokenizer.decode(row, False) for row in ids])


def saved_tokenizer(name, folder):
    return Tokenizer.from_file(str(prepare(name, folder) / "tokenizer.json"))


@pytest.mark.parametrize("name", [*HUB, *TINY])
def test_ids_and_text_equal_transformers(name, tmp_path):
    assert_as_transformers(prepare(name, tmp_path))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama-bpe", {"legacy": True}),
        ("llama-bpe", {"add_prefix_space": False}),
        ("gpt2", {"add_prefix_space": True, "clean_up_tokenization_spaces": True}),
        ("gpt2", {"pad_token": "[PAD]", "additional_special_tokens": ["<extra_id_7>", "3.50"]}),
        ("opt", {"add_bos_token": False, "add_eos_token": True}),
        ("m2m100", {"src_lang": "fr", "clean_up_tokenization_spaces": True}),
        ("nllb", {"legacy_behaviour": True, "src_lang": "deu_Latn"}),
    ],
)
def test_settings_have_the_meaning_that_transformers_gives_them(kind, settings, tmp_path):
    assert_as_transformers(prepare(kind, tmp_path, **settings), 500)


@pytest.mark.parametrize(
    ("kind", "model_type", "name"),
    [
        ("llama-bpe", "mistral", "LlamaTokenizer"),
        ("llama-bpe", "llama", "PreTrainedTokenizerFast"),
        ("llama-bpe", "llama", None),
        ("qwen2", "qwen2", "LlamaTokenizerFast"),
        ("qwen2", "qwen3", None),
        ("opt", "opt", None),
        ("nllb", "m2m_100", "NllbTokenizer"),
    ],
)
def test_the_class_is_chosen_as_by_auto_tokenizer(kind, model_type, name, tmp_path):
    prepare(kind, tmp_path, tokenizer_class=name)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_as_transformers(tmp_path, 200)


@pytest.mark.parametrize("kind", TINY)
def test_a_tokenizer_that_transformers_saved_again_is_the_same(kind, tmp_path):
    reference = load_reference(prepare(kind, tmp_path / "first"))
    reference.add_tokens(["3.50", AddedToken("chocolat", lstrip=True, normalized=False)])
    reference.save_pretrained(tmp_path / "saved")
    assert_as_transformers(tmp_path / "saved", 300)


@pytest.mark.parametrize("name", [HUB[2], HUB[4], "FacebookAI/xlm-roberta-base", "llama-bpe"])
def test_tokenizer_json_alone_equals_the_tokenizers_library(name, tmp_path):
    assert_as_written(tmp_path, saved_tokenizer(name, tmp_path), LINES)


def test_llama_3s_stages_equal_the_tokenizers_library(tmp_path):
    tokenizer = saved_tokenizer("openai-community/gpt2", tmp_path)
    tokenizer.model.ignore_merges = True
    words = pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, spelling])
    bos = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 50256)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), bos])
    assert_as_written(tmp_path, tokenizer, LINES)


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [
        (normalizers.NFKC(), pre_tokenizers.Split(" ", "merged_with_next")),
        (normalizers.NFD(), pre_tokenizers.Split(".", "merged_with_previous")),
        (normalizers.NFKD(), pre_tokenizers.Split(Regex(r"[\s,]+"), "removed")),
        (normalizers.Strip(left=False), pre_tokenizers.Digits(individual_digits=False)),
        (normalizers.Replace("'", "."), pre_tokenizers.Metaspace(prepend_scheme="first")),
    ],
)
def test_other_stages_equal_the_tokenizers_library(normalizer, pre_tokenizer, tmp_path):
    tokenizer = saved_tokenizer("llama-bpe", tmp_path)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    assert_as_written(tmp_path, tokenizer, 500)


@pytest.mark.parametrize("kind", ["qwen2", "t5"])
def test_added_tokens_with_each_flag_equal_the_tokenizers_library(kind, tmp_path):
    tokenizer = saved_tokenizer(kind, tmp_path)
    words = [word for word in dict.fromkeys(" ".join(SENTENCES).split()) if len(word) > 1]
    names = ["lstrip", "rstrip", "single_word", "normalized", "special"]
    for word, flags in zip(words, itertools.product([False, True], repeat=5), strict=False):
        tokenizer.add_tokens([AddedToken(word, **dict(zip(names, flags, strict=True)))])
    assert_as_written(tmp_path, tokenizer, LINES)


@pytest.mark.parametrize(
    ("name", "file", "shift"),
    [
        ("llama-unigram", "tokenizer.model", 0),
        ("llama-bpe", "tokenizer.model", 0),
        ("google-t5/t5-small", "spiece.model", 0),
        ("nllb", "sentencepiece.bpe.model", 1),
        ("mbart50", "sentencepiece.bpe.model", 1),
    ],
)
def test_a_sentencepiece_model_alone_equals_sentencepiece(name, file, shift, tmp_path):
    prepare(name, tmp_path, clean_up_tokenization_spaces=False)
    (tmp_path / "tokenizer.json").unlink(missing_ok=True)
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / file))
    special = re.compile(r"</?s>|<unk>|<pad>|<mask>|<extra_id_7>|fra_Latn|de_DE")
    lines = [special.sub("!", line) for line in varied_lines(LINES)]
    ids = model.encode(lines)

    def renumber(row):
        return [3 if shift and token == model.unk_id() else token + shift for token in row]

    questions = [{"encode": line, "add_special_tokens": False} for line in lines]
    assert_answers(tmp_path, questions, [renumber(row) for row in ids])
    known = [row for row in ids if model.unk_id() not in row]
    assert_answers(tmp_path, [{"decode": renumber(row)} for row in known], model.decode(known))


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
@pytest.mark.parametrize(
    "options",
    [
        {"user_defined_symbols": ["ﬁ", "'s", "the", "...", "\n"], "byte_fallback": True},
        {"treat_whitespace_as_suffix": True},
        {"add_dummy_prefix": False, "split_by_whitespace": False},
        {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_training_options_and_unused_pieces_act_as_in_sentencepiece(model_type, options, tmp_path):
    path = tmp_path / "tokenizer.model"
    size = 640 if "byte_fallback" in options else 380
    stored, _ = train_sentencepiece(path, model_type, size, **options)
    for piece in stored.pieces[::7]:
        if piece.type == piece.NORMAL and len(piece.piece) > 1:
            piece.type = piece.UNUSED
    path.write_bytes(stored.SerializeToString())
    lines = [re.sub("</?s>|<unk>", "!", line) for line in varied_lines(500)]
    lines.append(" ".join(lines))
    questions = [{"encode": line, "add_special_tokens": False} for line in lines]
    model = sentencepiece.SentencePieceProcessor(str(path))
    assert_answers(tmp_path, questions, model.encode(lines, num_threads=1))


def test_ties_in_a_unigram_model_fall_as_in_sentencepiece(tmp_path):
    (prepare("google-t5/t5-small", tmp_path) / "tokenizer.json").unlink()
    rng = random.Random(0)
    runs = [letter * count for letter in "mel0.-" for count in (3, 5, 7)]
    lines = [" ".join(rng.choices([*runs, *SENTENCES[:3]], k=5)) for _ in range(500)]
    lines.append(" ".join(lines))  # long enough for sentencepiece to reset its sums
    questions = [{"encode": line, "add_special_tokens": False} for line in lines]
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    assert_answers(tmp_path, questions, model.encode(lines))


@pytest.mark.parametrize("legacy", [False, True])
def test_control_pieces_of_a_sentencepiece_model_alone_are_special_tokens(legacy, tmp_path):
    llama_bpe(tmp_path, control_symbols=["[INST]", "[/INST]"])
    (tmp_path / "tokenizer.json").unlink()
    path = tmp_path / "tokenizer_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "legacy": legacy}))
    reference = load_reference(tmp_path)
    texts = ["[INST] Hi Sam.[/INST] The train</s>", "one[INST]two [/INST]"]
    assert reference.encode(texts[0])[:2] == [1, 3]
    decode = functools.partial(reference.decode, skip_special_tokens=True)
    assert_same(tmp_path, texts, reference.encode, decode)


def test_tekken_json_alone_equals_transformers(tmp_path):
    prepare("tekken", tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    reference = load_reference(tmp_path)
    lines = [*varied_lines(LINES), "[INST]Hi[/INST]<SPECIAL_19>"]
    decode = functools.partial(reference.decode, skip_special_tokens=True)
    # Like mistral-common, and unlike transformers without it, Spillway adds BOS.
    assert_same(tmp_path, lines, lambda line: reference.encode("<s>" + line), decode)


@pytest.mark.parametrize("alone", [False, True])
def test_code_llama_fills_in_the_middle_as_in_transformers(alone, tmp_path):
    llama_bpe(tmp_path, control_symbols=["▁<PRE>", "▁<MID>", "▁<SUF>", "▁<EOT>"])
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "CodeLlamaTokenizer"}')
    texts = ["def add(x):\n  <FILL_ME>\n  return x", "<FILL_ME> x", "one <FILL_ME>", "one two"]
    # An infilling call changes how transformers encodes later texts.
    expected = [load_reference(tmp_path).encode(text) for text in texts]
    bare = load_reference(tmp_path).encode(texts[0], add_special_tokens=False)
    assert expected[0][:2] == [1, 3]
    if alone:
        (tmp_path / "tokenizer.json").unlink()
    assert_answers(tmp_path, [{"encode": text} for text in texts], expected)
    assert_answers(tmp_path, [{"encode": texts[0], "add_special_tokens": False}], [bare])
    [twice] = ask(tmp_path, [{"encode": "a<FILL_ME>b<FILL_ME>c"}])
    assert "more than once" in twice["error"]


@pytest.mark.parametrize("kind", ["t5", "nllb", "mbart", "mbart50", "llama-bpe", "bart", "qwen2"])
def test_special_tokens_get_the_same_ids_without_tokenizer_json(kind, tmp_path):
    texts = [*SENTENCES, "done.</s>", "a<s>b", "a <mask> b", "<extra_id_7>a", "fra_Latnde_DE x"]
    questions = [{"encode": text} for text in texts]
    expected = ask(prepare(kind, tmp_path), questions)
    (tmp_path / "tokenizer.json").unlink()
    if kind == "bart":  # whose real vocab.json ends with <mask>
        questions, expected = questions[:-3], expected[:-3]
    assert_answers(tmp_path, questions, expected)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small", "m2m100", "qwen2"])
def test_any_ids_decode_as_in_transformers_streamed_or_not(name, tmp_path):
    reference = load_reference(prepare(name, tmp_path))
    rng = random.Random(0)
    common = reference.encode("' n't 'm 's 've 're . ? ! , n t s ' 😀 生活")
    choices = [*range(min(len(reference), 500)), *common * 20]
    rows = [rng.choices(choices, k=rng.randint(0, 12)) for _ in range(500)]
    texts = [reference.decode(row, skip_special_tokens=True) for row in rows]
    assert_answers(tmp_path, [{"decode": row} for row in rows], texts)
    assert ["".join(row) for row in ask(tmp_path, [{"stream": row} for row in rows])] == texts


@pytest.mark.parametrize("kind", ["llama-bpe", "llama-unigram", "gpt2"])
def test_an_emoji_in_byte_tokens_streams_whole_or_not_at_all(kind, tmp_path):
    [ids] = ask(prepare(kind, tmp_path), [{"encode": "a🦜🦩\n", "add_special_tokens": False}])
    cuts = [ids[:length] for length in range(len(ids) + 1)]
    streams = ask(tmp_path, [{"stream": cut} for cut in cuts])
    assert ["".join(row) for row in streams] == ask(tmp_path, [{"decode": cut} for cut in cuts])
    assert [piece for piece in streams[-1] if piece] == ["a", "🦜", "🦩", "\n"]
    assert streams[-1][-2] == "\n", "a stop string must be seen as soon as it is whole"
    for pieces in streams:
        assert "a🦜🦩\n".startswith("".join(pieces[:-1]))


@pytest.mark.parametrize("kind", ["llama-bpe", "llama-unigram", "t5", "m2m100", "gpt2"])
def test_the_first_space_of_a_continuation_survives(kind, tmp_path):
    questions = [{"encode": text, "add_special_tokens": False} for text in ("one", "one two")]
    prompt, whole = ask(prepare(kind, tmp_path), questions)
    [pieces] = ask(tmp_path, [{"stream": whole[len(prompt) :], "prompt": prompt}])
    assert "".join(pieces) == " two"


@pytest.mark.parametrize("kind", WRITERS)
def test_ids_without_a_token_give_no_text(kind, tmp_path):
    [ids] = ask(prepare(kind, tmp_path), [{"encode": "one two"}])
    assert ask(tmp_path, [{"decode": [5000, *ids, -1, 2**31 - 1]}]) == ["one two"]


@pytest.mark.parametrize(
    ("kind", "codes", "wrong", "meant"),
    [
        ("m2m100", ["fr", "zu", "ast"], "fra_Latn", "`fr`"),
        ("nllb", ["fra_Latn", "deu_Latn"], "zh", "`zho_Hans` or `zho_Hant`"),
        ("mbart", ["fr_XX", "zh_CN"], "FR", "`fr_XX`"),
        ("mbart50", ["sl_SI", "ar_AR"], "slv", "`sl_SI`"),
    ],
)
def test_each_text_gets_its_own_language_code(kind, codes, wrong, meant, tmp_path):
    reference = load_reference(prepare(kind, tmp_path))
    questions = [{"encode": "A test", "source_lang": code} for code in [*codes, wrong, "xxx"]]
    *answers, misspelt, unknown = ask(tmp_path, questions)
    for code, ids in zip(codes, answers, strict=True):
        reference.src_lang = code
        assert ids == reference.encode("A test")
    assert f"did you mean {meant}?" in misspelt["error"]
    assert "`xxx` is not one of" in unknown["error"]


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    ("kind", "known", "token", "code"),
    [
        ("nllb", "eng_Latn", "gsw_Latn_zh", "gsw_Latn_zh"),
        ("mbart", "en_XX", "gsw_CH", "gsw_CH"),
        ("mbart50", "en_XX", "de-CH", "de-CH"),
        ("m2m100", "en", "__gsw__", "gsw"),
    ],
)
def test_a_code_added_by_fine_tuning_works(kind, known, token, code, special, tmp_path):
    reference = load_reference(prepare(kind, tmp_path / "base"))
    reference.add_tokens([token], special_tokens=special)
    reference.add_tokens(["gruezi"])
    reference.save_pretrained(tmp_path / "tuned")
    reference.src_lang = known
    usual = reference.convert_tokens_to_ids(token.replace(code, known))
    added = reference.convert_tokens_to_ids(token)
    questions = [{"encode": "A test", "source_lang": name} for name in (code, "gruezi", "</s>")]
    ids, word, role = ask(tmp_path / "tuned", questions)
    assert ids == [added if each == usual else each for each in reference.encode("A test")]
    assert added in ids
    assert "is not one of" in word["error"] and "is not one of" in role["error"]


def test_marian_reads_the_target_language_before_the_text(tmp_path):
    reference = load_reference(prepare("marian-multilingual", tmp_path))
    questions = [{"encode": "A test", "target_lang": code} for code in ("spa", "fr")]
    ids, misspelt = ask(tmp_path, questions)
    assert ids == reference.encode(">>spa<< A test")
    assert "did you mean `fra`?" in misspelt["error"]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "qwen2", "llama-bpe"])
def test_chats_get_the_ids_that_transformers_gives(name, tmp_path):
    reference = load_reference(prepare(name, tmp_path))
    rng = random.Random(0)

    def chat(turns):
        roles = itertools.cycle(["user", "assistant"])
        lines = rng.choices(varied_lines(300), k=turns)
        return [{"role": role, "content": line} for role, line in zip(roles, lines, strict=False)]

    chats = [chat(turns) for turns in [1, 2, 3, 5] * 25]
    options = {"add_generation_prompt": True, "return_dict": False}
    expected = [reference.apply_chat_template(messages, **options) for messages in chats]
    assert_answers(tmp_path, [{"chat": messages} for messages in chats], expected)


def test_a_template_that_writes_bos_gives_one_bos(tmp_path):
    [ids] = ask(prepare("llama-bpe", tmp_path), [{"chat": [{"role": "user", "content": "Hi"}]}])
    assert ids[0] == 1 and ids.count(1) == 1


@pytest.mark.parametrize("kind", ["llama-unigram", "llama-bpe"])
def test_polylm_gets_the_prompt_of_its_model_card(kind, tmp_path):
    prepare(kind, tmp_path, chat_template=None, add_bos_token=False)
    (tmp_path / "tokenizer.json").unlink(missing_ok=True)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    [ids] = ask(tmp_path, [{"chat": [{"role": "user", "content": "Où est la gare ?"}]}])
    assert ids == model.encode("<|user|>\nOù est la gare ?\n<|assistant|>\n")


@pytest.mark.parametrize("kind", [HUB[0], "gpt2", "llama-bpe", "t5", "m2m100", "marian"])
def test_a_long_word_equals_transformers(kind, tmp_path):
    reference = load_reference(prepare(kind, tmp_path))
    rng = random.Random(0)
    words = ["a" * 20000, " " * 20000 + "a", "".join(rng.choices("chocolate", k=40000))]
    runs = ["🦜" * 1500, "ก" * 999, "\x01" * 40, "a", " "]
    words += ["".join(rng.choices(runs, k=20)) for _ in range(5)]
    questions = [{"encode": word} for word in words]
    assert_answers(tmp_path, questions, [reference.encode(word) for word in words])
