// Each tokenizer class of transformers fixes some stages whatever tokenizer.json says, and knows
// how to number the pieces of older files.

#include <malloc.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "tokenizer/files/language_codes.h"
#include "tokenizer/files/recipe.h"

namespace spillway::tokenizing {
namespace {

using Trim = Spelling::Trim;
using SourcePlace = Languages::SourcePlace;

Spelling marked_spaces(Trim trim, bool byte_fallback = false) {
  return {.space_mark = std::string(space_mark), .byte_fallback = byte_fallback, .trim = trim};
}

PreTokenizer marked_words() { return metaspace(std::string(space_mark), Prefix::always, true); }

void segment_with(Recipe& recipe, const SentencePiece& model, Prefix prefix = Prefix::always) {
  recipe.pipeline.segmenter =
      sentence_piece(model, recipe.pipeline.vocabulary, recipe.required("unk_token"), prefix);
}

// tokenizer.json has its own post-processor, which wins over these settings.
void frame_as_configured(Recipe& recipe, bool bos_by_default) {
  if (recipe.has_tokenizer_json()) return;
  const auto bos = recipe.named("bos_token");
  const auto eos = recipe.named("eos_token");
  if (bos && recipe.settings.add_bos.value_or(bos_by_default)) recipe.pipeline.prefix = {*bos};
  if (eos && recipe.settings.add_eos) recipe.pipeline.suffix = {*eos};
}

void end_with_eos(Recipe& recipe) {
  recipe.pipeline.prefix = {};
  recipe.pipeline.suffix = {recipe.required("eos_token")};
}

void name_fairseq_tokens(Recipe& recipe) {
  recipe.name_tokens({{"bos_token", "<s>"},
                      {"eos_token", "</s>"},
                      {"unk_token", "<unk>"},
                      {"pad_token", "<pad>"}});
}

void as_written(Recipe& recipe) { recipe.name_tokens({}); }

void byte_level_bpe(Recipe& recipe, bool split) {
  if (!recipe.has_tokenizer_json()) {
    recipe.read_vocab_json();
    recipe.read_merges_txt();
  }
  recipe.pipeline.normalizers = {};
  recipe.pipeline.pre_tokenizer = byte_level(recipe.settings.add_prefix_space == true, split);
  recipe.pipeline.spelling = {.byte_level = true};
}

void gpt2(Recipe& recipe) {
  const std::string end = "<|endoftext|>";
  byte_level_bpe(recipe, true);
  recipe.name_tokens({{"bos_token", end}, {"eos_token", end}, {"unk_token", end}});
  frame_as_configured(recipe, false);
}

void qwen2(Recipe& recipe) {
  const std::string end = "<|endoftext|>";
  const Regex words(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
  byte_level_bpe(recipe, false);
  recipe.pipeline.normalizers = {normal_form(NormalForm::nfc)};
  recipe.pipeline.pre_tokenizer = in_turn({split(words), recipe.pipeline.pre_tokenizer});
  recipe.name_tokens({{"eos_token", end}, {"unk_token", end}, {"pad_token", end}});
  frame_as_configured(recipe, false);
}

void bart(Recipe& recipe) {
  byte_level_bpe(recipe, true);
  recipe.settings.named.try_emplace("mask_token", AddedToken{"<mask>"});
  name_fairseq_tokens(recipe);
  end_with_eos(recipe);
  recipe.pipeline.prefix = {recipe.required("bos_token")};
}

void llama(Recipe& recipe) {
  // Some checkpoints give this class's name to a byte-level tokenizer.
  if (recipe.pipeline.spelling.byte_level) return as_written(recipe);
  const bool spaced = recipe.settings.add_prefix_space.value_or(true);
  const Prefix prefix =
      spaced ? (recipe.settings.legacy ? Prefix::always : Prefix::first) : Prefix::never;
  const auto name_tokens = [&] {
    recipe.name_tokens({{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}});
  };
  if (recipe.has_tokenizer_json()) {
    name_tokens();
    // Other normalizers of this class only mark spaces, as the pre-tokenizer does here.
    recipe.pipeline.normalizers = recipe.character_maps;
    recipe.pipeline.pre_tokenizer = metaspace(std::string(space_mark), prefix, false);
  } else {
    const SentencePiece model = recipe.read_sentencepiece("tokenizer.model");
    recipe.set_vocabulary(model.pieces);
    name_tokens();
    // sentencepiece never reads these from text, but chat templates write them, as in [INST].
    for (Token id = 0; id < model.pieces.size(); ++id) {
      if (model.types[id] != SentencePiece::Type::control) continue;
      recipe.add({std::string(model.pieces[id])});
    }
    segment_with(recipe, model, prefix);
    recipe.settings.tidy_punctuation = false;
  }
  recipe.pipeline.spelling = marked_spaces(spaced ? Trim::one_space : Trim::nothing, true);
  frame_as_configured(recipe, true);
}

void code_llama(Recipe& recipe) {
  Settings& settings = recipe.settings;
  // The mark never reaches the model, so it needs no id.
  const auto mark = settings.named.extract("fill_token");
  settings.legacy = false;
  for (const auto& [role, text] : {std::pair("prefix_token", "▁<PRE>"),
                                   {"middle_token", "▁<MID>"},
                                   {"suffix_token", "▁<SUF>"},
                                   {"eot_token", "▁<EOT>"}}) {
    settings.named.try_emplace(role, AddedToken{text});
  }
  llama(recipe);
  recipe.pipeline.infilling = {.mark = mark ? mark.mapped().text : "<FILL_ME>",
                               .prefix = recipe.named("prefix_token"),
                               .suffix = recipe.named("suffix_token"),
                               .middle = recipe.named("middle_token")};
}

void tekken(Recipe& recipe) {
  recipe.read_tekken();
  recipe.name_tokens({{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}});
  frame_as_configured(recipe, true);
}

void t5(Recipe& recipe) {
  std::optional<SentencePiece> model;
  if (recipe.has_tokenizer_json()) {
    recipe.pipeline.normalizers = recipe.character_maps;
    recipe.pipeline.pre_tokenizer = in_turn({split_on_spaces(), marked_words()});
  } else {
    model = recipe.read_sentencepiece("spiece.model");
    Pieces pieces = model->pieces;
    for (int n = recipe.settings.sentinels - 1; n >= 0; --n) {
      pieces.push_back(fmt::format("<extra_id_{}>", n));
    }
    recipe.set_vocabulary(std::move(pieces));
  }
  recipe.name_tokens({{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}});
  for (int n = 0; n < recipe.settings.sentinels; ++n) recipe.add({fmt::format("<extra_id_{}>", n)});
  if (model) segment_with(recipe, *model);
  end_with_eos(recipe);
  recipe.pipeline.spelling = marked_spaces(Trim::first_token_marks, model.has_value());
}

void set_source_language(Recipe& recipe, SourcePlace place, const std::string& by_default) {
  const std::string& configured = recipe.settings.source_language;
  recipe.languages.source_place = place;
  recipe.languages.default_source = configured.empty() ? by_default : configured;
}

// Fine-tuning adds codes of any spelling. They are special tokens without a role, or ordinary added
// tokens that look like a code, which added words do not. M2M100's `__xx__` is known as `xx`.
void add_fine_tuned_codes(Recipe& recipe) {
  const Regex code_shape(R"(\A(?:[A-Za-z]+(?:[_-][A-Za-z0-9]+)+|__.+__)\z)");
  const Regex filler(R"(\A(?:<mask>|<?madeupword[0-9]+>?)\z)");
  const auto has_role = [&](const AddedToken& token) {
    return std::ranges::any_of(recipe.settings.named,
                               [&](const auto& named) { return named.second.text == token.text; });
  };
  for (const auto& [id, token] : recipe.pipeline.added) {
    std::string_view code = token.text;
    const bool is_code = token.special
                             ? !has_role(token) && !filler.find(code, 0)
                             : code_shape.find(code, 0) || code == recipe.settings.source_language;
    if (!is_code || code.empty()) continue;
    if (code.size() > 4 && code.starts_with("__") && code.ends_with("__")) {
      code = code.substr(2, code.size() - 4);
    }
    recipe.languages.tokens.emplace(code, id);
  }
}

// NLLB and mBART: four special tokens, sentencepiece's pieces, the codes, and <mask>.
void fairseq_multilingual(Recipe& recipe, const std::vector<std::string>& codes) {
  if (recipe.has_tokenizer_json()) {
    recipe.pipeline.normalizers = recipe.character_maps;
    recipe.pipeline.normalizers.push_back(replace(Regex(" {2,}"), " "));
    recipe.pipeline.pre_tokenizer = marked_words();
    name_fairseq_tokens(recipe);
  } else {
    const SentencePiece model = recipe.read_sentencepiece("sentencepiece.bpe.model");
    Pieces pieces;
    for (const char* special : {"<s>", "<pad>", "</s>", "<unk>"}) pieces.push_back(special);
    for (Token id = 0; id < model.pieces.size(); ++id) {
      const std::string_view piece = model.pieces[id];
      if (piece != "<unk>" && piece != "<s>" && piece != "</s>") pieces.push_back(piece);
    }
    for (const std::string& code : codes) pieces.push_back(code);
    pieces.push_back("<mask>");
    recipe.set_vocabulary(std::move(pieces));
    name_fairseq_tokens(recipe);
    segment_with(recipe, model);
  }
  for (const std::string& code : codes) recipe.languages.tokens[code] = recipe.add({code});
  recipe.add({.text = "<mask>", .normalized = true, .strip_left = true});
  add_fine_tuned_codes(recipe);
  end_with_eos(recipe);
  recipe.pipeline.spelling = marked_spaces(Trim::first_token_marks);
}

// NLLB's own codes, which only its files list.
std::vector<std::string> listed_nllb_codes(const Recipe& recipe) {
  const Regex shape("^[a-z]{3}_[A-Z][a-z]{3}$");
  std::vector<std::string> codes;
  std::set<std::string> seen;  // two files may hold the same list
  const auto note = [&](const AddedToken& token) {
    if (shape.find(token.text, 0) && seen.insert(token.text).second) codes.push_back(token.text);
  };
  for (const auto& [id, token] : recipe.pipeline.added) note(token);
  if (codes.empty()) std::ranges::for_each(recipe.settings.other_special, note);
  return codes;
}

void nllb(Recipe& recipe) {
  fairseq_multilingual(recipe, listed_nllb_codes(recipe));
  if (recipe.languages.tokens.empty()) refuse("its files list no language codes such as eng_Latn");
  const bool follows = recipe.settings.language_follows_text;
  set_source_language(recipe, follows ? SourcePlace::last : SourcePlace::first, "eng_Latn");
  recipe.settings.tidy_punctuation = false;
}

void mbart(Recipe& recipe) {
  fairseq_multilingual(recipe, mbart_codes());
  if (recipe.has_tokenizer_json()) {
    recipe.pipeline.pre_tokenizer = in_turn({split_on_spaces(), marked_words()});
  }
  set_source_language(recipe, SourcePlace::last, "en_XX");
  recipe.languages.target_place = TargetLanguagePlace::decoder_start;
}

void mbart50(Recipe& recipe) {
  fairseq_multilingual(recipe, mbart50_codes());
  set_source_language(recipe, SourcePlace::first, "en_XX");
}

void m2m100(Recipe& recipe) {
  recipe.read_vocab_json();
  // Before the settings' own list of them, whose order need not be that of the ids.
  for (const std::string& code : m2m100_codes(recipe.settings.language_set)) {
    recipe.languages.tokens[code] = recipe.add({fmt::format("__{}__", code)});
  }
  name_fairseq_tokens(recipe);
  add_fine_tuned_codes(recipe);
  segment_with(recipe, recipe.read_sentencepiece("sentencepiece.bpe.model"));
  set_source_language(recipe, SourcePlace::first, "en");
  end_with_eos(recipe);
  recipe.pipeline.spelling = marked_spaces(Trim::all_spaces);
}

void marian(Recipe& recipe) {
  if (recipe.settings.separate_vocabularies) refuse("`separate_vocabs` is not supported");
  recipe.read_vocab_json();
  recipe.name_tokens({{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}});
  segment_with(recipe, recipe.read_sentencepiece("source.spm"));
  end_with_eos(recipe);
  recipe.pipeline.spelling = marked_spaces(Trim::all_spaces);
  const auto& pair = recipe.settings.language_pair;
  if (!pair.first.empty() && !pair.second.empty()) recipe.languages.trained_pair = pair;

  // A model with several target languages reads a code such as >>fra<< before the text.
  const auto vocabulary = recipe.pipeline.vocabulary;
  recipe.languages.target_place = TargetLanguagePlace::in_prompt;
  const auto note_code = [&](std::string_view piece, Token id) {
    if (piece.size() <= 4 || !piece.starts_with(">>") || !piece.ends_with("<<")) return;
    recipe.languages.tokens.emplace(piece.substr(2, piece.size() - 4), id);
  };
  for (Token id = 0; id < vocabulary->size(); ++id) note_code(vocabulary->piece(id), id);
  for (const auto& [id, token] : recipe.pipeline.added) note_code(token.text, id);
  recipe.pipeline.segmenter = [vocabulary, unknown = recipe.required("unk_token"),
                               rest = std::move(recipe.pipeline.segmenter)](
                                  Word word, std::vector<Token>& tokens) {
    const std::size_t close =
        word.text.starts_with(">>") ? word.text.find("<<") : std::string::npos;
    if (close != std::string::npos) {
      tokens.push_back(vocabulary->find(word.text.substr(0, close + 2)).value_or(unknown));
      word.text.remove_prefix(close + 2);
    }
    rest(word, tokens);
  };
}

using Family = void (*)(Recipe&);

const std::map<std::string_view, Family> by_class = {
    {"BartTokenizer", bart},
    {"GPT2Tokenizer", gpt2},
    {"LlamaTokenizer", llama},
    {"M2M100Tokenizer", m2m100},
    {"MarianTokenizer", marian},
    {"MBartTokenizer", mbart},
    {"MBart50Tokenizer", mbart50},
    {"MT5Tokenizer", t5},
    {"NllbTokenizer", nllb},
    {"Qwen2Tokenizer", qwen2},
    {"RobertaTokenizer", bart},
    {"T5Tokenizer", t5},
    {"CodeLlamaTokenizer", code_llama},
};

const std::map<std::string_view, Family> by_model_type = {
    {"bart", bart},   {"gpt2", gpt2},       {"m2m_100", m2m100}, {"marian", marian},
    {"mbart", mbart}, {"mt5", t5},          {"opt", gpt2},       {"qwen2", qwen2},
    {"qwen3", qwen2}, {"qwen3_moe", qwen2}, {"t5", t5},
};

// AutoTokenizer's choice.
Family choose_family(const Recipe& recipe) {
  const std::string& type = recipe.settings.model_type;
  const std::string& name = recipe.settings.tokenizer_class;
  const bool has_json = recipe.has_tokenizer_json();
  if (type == "qwen2" && !name.empty() && (has_json || recipe.has("merges.txt"))) return qwen2;
  if (type == "mistral" && has_json) return as_written;
  if (!has_json && !recipe.has("tokenizer.model") && recipe.has("tekken.json")) return tekken;
  if (type == "mistral" && !by_class.contains(name) && recipe.has("tokenizer.model")) return llama;
  const auto& families = name.empty() ? by_model_type : by_class;
  if (const auto found = families.find(name.empty() ? type : name); found != families.end()) {
    return found->second;
  }
  if (has_json) return as_written;
  if (name.empty() && recipe.has("tokenizer.model")) return llama;
  if (name.empty()) refuse("tokenizer_config.json names no `tokenizer_class`");
  refuse("the class `{}` is supported only with a tokenizer.json", name);
}

}  // namespace

void apply_family(Recipe& recipe) {
  choose_family(recipe)(recipe);
  recipe.pipeline.spelling.tidy_punctuation = recipe.settings.tidy_punctuation;
  malloc_trim(0);  // the tables that were read are freed, but lie between blocks that stay
}

}  // namespace spillway::tokenizing
