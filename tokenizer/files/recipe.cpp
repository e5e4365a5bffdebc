#include "tokenizer/files/recipe.h"

#include "base/error.h"
#include "base/file.h"
#include "base/size.h"
#include "tokenizer/files/tables.h"
#include "tokenizer/files/tokenizer_json.h"

namespace spillway::tokenizing {
namespace {

// The largest real tokenizer.json is 33 MB.
constexpr Bytes max_file_size = 256 * mib;

// Names the file in whatever `parse` refuses.
auto parse_file(std::string_view file, std::string_view text, const auto& parse) {
  try {
    return parse(text);
  } catch (const Refusal& refusal) {
    refuse("{}: {}", file, refusal.what());
  }
}

}  // namespace

Recipe::Recipe(std::filesystem::path folder)
    : settings(read_settings(folder)), folder_(std::move(folder)) {
  if (has_tokenizer_json()) {
    TokenizerJson file = parse_file("tokenizer.json", read("tokenizer.json"), parse_tokenizer_json);
    pipeline = std::move(file.pipeline);
    character_maps = std::move(file.character_maps);
    // transformers ignores the setting for BPE, whose spaces are the text's own.
    settings.tidy_punctuation &= !file.is_bpe;
  }
  for (const auto& [id, token] : settings.added) pipeline.added[id] = token;
  for (const auto& [id, token] : pipeline.added) added_ids_[token.text] = id;
}

bool Recipe::has(std::string_view file) const { return std::filesystem::exists(folder_ / file); }

std::string Recipe::read(std::string_view file) const {
  if (!has(file)) refuse("{} is missing", file);
  if (std::cmp_greater(std::filesystem::file_size(folder_ / file), max_file_size)) {
    refuse("{} is larger than {}", file, format_size(max_file_size));
  }
  std::string bytes = read_file(folder_ / file);
  if (is_lfs_pointer(bytes)) {
    refuse("{} is a Git LFS pointer; run `git lfs pull` there", file);
  }
  return bytes;
}

void Recipe::set_vocabulary(std::vector<std::string> pieces) {
  pipeline.vocabulary = std::make_shared<const Vocabulary>(std::move(pieces));
}

void Recipe::read_vocab_json() {
  set_vocabulary(parse_file("vocab.json", read("vocab.json"), parse_vocab_json));
}

void Recipe::read_merges_txt() {
  pipeline.segmenter = parse_file("merges.txt", read("merges.txt"), [&](std::string_view text) {
    return bpe(pipeline.vocabulary, parse_merges_txt(text), {});
  });
  settings.tidy_punctuation = false;
}

SentencePiece Recipe::read_sentencepiece(std::string_view file) const {
  return parse_file(file, read(file), [](std::string_view bytes) { return SentencePiece(bytes); });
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
