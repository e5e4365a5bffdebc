#include "tokenizer/files/recipe.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/file.h"
#include "base/size.h"
#include "tokenizer/files/sentence_piece_file.h"
#include "tokenizer/files/tables.h"
#include "tokenizer/files/tekken.h"
#include "tokenizer/files/tokenizer_json.h"

namespace spillway::tokenizing {
namespace {

// The largest real tokenizer.json is 33 MB.
constexpr Bytes max_file_size = 256 * mib;

}  // namespace

auto Recipe::parse_file(std::string_view file, const auto& parse) const {
  std::ifstream stream = open(file);
  try {
    return parse(stream);
  } catch (const Refusal& refusal) {
    refuse("{}: {}", file, refusal.what());
  }
}

Recipe::Recipe(std::filesystem::path folder)
    : settings(read_settings(folder)), folder_(std::move(folder)) {
  if (has_tokenizer_json()) {
    TokenizerJson file = parse_file("tokenizer.json", parse_tokenizer_json);
    pipeline = std::move(file.pipeline);
    character_maps = std::move(file.character_maps);
    // transformers ignores the setting for BPE, whose spaces are the text's own.
    settings.tidy_punctuation &= !file.is_bpe;
  }
  for (const auto& [id, token] : settings.added) pipeline.added[id] = token;
  for (const auto& [id, token] : pipeline.added) added_ids_[token.text] = id;
}

bool Recipe::has(std::string_view file) const { return std::filesystem::exists(folder_ / file); }

std::ifstream Recipe::open(std::string_view file) const {
  if (!has(file)) refuse("{} is missing", file);
  if (std::cmp_greater(std::filesystem::file_size(folder_ / file), max_file_size)) {
    refuse("{} is larger than {}", file, format_size(max_file_size));
  }
  std::ifstream stream(folder_ / file, std::ios::binary);
  if (!stream) refuse("cannot open {}: {}", file, last_error());
  std::string start(64, '\0');
  stream.read(start.data(), std::ssize(start));
  if (stream.bad()) refuse("cannot read {}: {}", file, last_error());
  if (is_lfs_pointer(start)) refuse("{} is a Git LFS pointer; run `git lfs pull` there", file);
  stream.clear();
  stream.seekg(0);
  return stream;
}

void Recipe::set_vocabulary(Pieces pieces) {
  pipeline.vocabulary = std::make_shared<const Vocabulary>(std::move(pieces));
}

void Recipe::read_vocab_json() { set_vocabulary(parse_file("vocab.json", parse_vocab_json)); }

void Recipe::read_merges_txt() {
  pipeline.segmenter = parse_file("merges.txt", [&](std::istream& text) {
    const Pieces merges = parse_merges_txt(text);
    if (text.bad()) refuse("it cannot be read: {}", last_error());
    return bpe(pipeline.vocabulary, merges, {});
  });
  settings.tidy_punctuation = false;
}

void Recipe::read_tekken() {
  Tekken tekken = parse_file("tekken.json", parse_tekken);
  tekken.pipeline.added = std::move(pipeline.added);
  pipeline = std::move(tekken.pipeline);
  for (const std::string& text : tekken.special_tokens) add({text});
  settings.tidy_punctuation = false;
}

SentencePiece Recipe::read_sentencepiece(std::string_view file) const {
  return parse_file(file, [](std::istream& bytes) {
    return parse_sentence_piece(std::string(std::istreambuf_iterator(bytes), {}));
  });
}

void Recipe::name_tokens(std::initializer_list<std::pair<std::string, std::string>> defaults) {
  for (const auto& [role, text] : defaults) settings.named.try_emplace(role, AddedToken{text});
  std::erase_if(settings.named, [](const auto& entry) { return entry.second.text.empty(); });
  // Tokens that the vocabulary lacks get their ids in transformers' order.
  for (const char* role : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token"}) {
    if (settings.named.contains(role)) add(settings.named.at(role));
  }
  for (const auto& [role, token] : settings.named) pipeline.added.at(add(token)).special = true;
  for (const AddedToken& token : settings.other_special) add(token);
}

Token Recipe::add(const AddedToken& token) {
  if (const auto found = added_ids_.find(token.text); found != added_ids_.end()) {
    return found->second;
  }
  const Token past_added = pipeline.added.empty() ? 0 : pipeline.added.rbegin()->first + 1;
  const Token past_all = std::max(pipeline.vocabulary->size(), past_added);
  const Token id = pipeline.vocabulary->find(token.text).value_or(past_all);
  pipeline.added.try_emplace(id, token);
  return added_ids_[token.text] = id;
}

std::optional<Token> Recipe::named(const std::string& role) const {
  const auto found = settings.named.find(role);
  if (found == settings.named.end()) return std::nullopt;
  return added_ids_.at(found->second.text);
}

Token Recipe::required(const std::string& role) const {
  if (const auto id = named(role)) return *id;
  refuse("tokenizer_config.json gives no `{}`", role);
}

}  // namespace spillway::tokenizing
