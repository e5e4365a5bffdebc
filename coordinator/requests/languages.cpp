#include "coordinator/requests/languages.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "tokenizer/languages.h"

namespace spillway {
namespace {

[[noreturn]] void refuse_missing(std::string_view field, std::string_view flag,
                                 std::span<const std::string> codes) {
  constexpr std::size_t shown = 8;
  refuse("this model needs `{}` ({}), one of its {} codes such as {}", field, flag, codes.size(),
         fmt::join(codes.first(std::min(shown, codes.size())), ", "));
}

void check_only_language(std::string_view field, const std::optional<std::string>& asked,
                         const std::string& only) {
  if (!asked || asked == only) return;
  refuse("this model has one language pair: leave `{}` out{}", field,
         only.empty() ? "" : fmt::format(", or set it to \"{}\"", only));
}

// `trained` is a Marian model's source: a language, a list such as "en+el+es", or a group such as
// "ROMANCE" or "gem". A checkpoint does not list a group's members, so a group admits any language.
bool admits_source(std::string_view trained, std::string_view asked) {
  const std::string wanted = tokenizing::bare_language(asked);
  for (std::size_t at = 0, end = 0; at < trained.size(); at = end + 1) {
    end = std::min(trained.find_first_of("+_", at), trained.size());
    const std::string language = tokenizing::bare_language(trained.substr(at, end - at));
    const bool may_be_group = language.size() != 2;
    if (may_be_group || language == wanted) return true;
  }
  return false;
}

}  // namespace

Languages::Languages(const Model& model, const Tokenizer* tokenizer,
                     const CheckpointSettings& checkpoint)
    : is_marian_(model.family == "marian"), tokenizer_(tokenizer), checkpoint_(&checkpoint) {
  if (!tokenizer || !model.has_encoder()) return;
  codes_ = tokenizer->languages();
  for (const std::string& code : codes_) tokens_.push_back(tokenizer->language_token(code));
}

Direction Languages::direction(const Request& request) const {
  Direction direction{.decoder_start = checkpoint_->decoder_start ? checkpoint_->decoder_start
                                                                  : checkpoint_->bos_token,
                      .forced_first = checkpoint_->forced_first};
  if (is_marian_) {
    use_marian_tag(request, direction);
  } else if (!codes_.empty()) {
    use_tokens(request, direction);
  } else if (request.source_lang || request.target_lang) {
    use_instruction(request, direction);
  }
  return direction;
}

const TranslationTask* Languages::task(const Request& request) const {
  const auto& tasks = checkpoint_->translation_tasks;
  const auto found =
      tasks.find({request.source_lang.value_or(""), request.target_lang.value_or("")});
  return found == tasks.end() ? nullptr : &found->second;
}

std::map<std::string, std::vector<std::string>> Languages::pairs() const {
  std::map<std::string, std::vector<std::string>> pairs;
  if (is_marian_) {
    if (const auto pair = tokenizer_ ? tokenizer_->language_pair() : std::nullopt) {
      pairs[pair->first] = codes_.empty() ? std::vector{pair->second} : codes_;
    }
    return pairs;
  }
  for (const std::string& code : codes_) pairs[code] = codes_;
  for (const auto& [pair, task] : checkpoint_->translation_tasks) {
    pairs[pair.first].push_back(pair.second);
  }
  return pairs;
}

bool Languages::is_language(std::optional<Token> token) const {
  return std::ranges::count(tokens_, token.value_or(-1)) > 0;
}

void Languages::use_tokens(const Request& request, Direction& direction) const {
  direction.translates = true;
  const bool starts_with_language =
      tokenizer_->target_language_place() == TargetLanguagePlace::decoder_start;
  auto& target = starts_with_language ? direction.decoder_start : direction.forced_first;
  const bool tuned_for_a_pair = is_language(target);
  if (request.target_lang) {
    target = tokenizer_->language_token(*request.target_lang);
  } else if (!tuned_for_a_pair) {
    refuse_missing("target_lang", "--to", codes_);
  }
  if (request.source_lang) {
    tokenizer_->language_token(*request.source_lang);
    direction.encoding.source_lang = *request.source_lang;
  } else if (!tuned_for_a_pair && std::holds_alternative<std::string>(request.prompt)) {
    refuse_missing("source_lang", "--from", codes_);
  }
  // With one language the task is not translation but, say, summarising, and needs the whole text.
  if (std::holds_alternative<std::string>(request.prompt)) {
    direction.translates =
        std::ranges::count(tokenizer_->encode("", direction.encoding), *target) == 0;
  }
}

void Languages::use_marian_tag(const Request& request, Direction& direction) const {
  direction.translates = true;
  const auto pair = tokenizer_ ? tokenizer_->language_pair() : std::nullopt;
  if (codes_.empty()) {
    check_only_language("source_lang", request.source_lang, pair ? pair->first : "");
    check_only_language("target_lang", request.target_lang, pair ? pair->second : "");
    return;
  }
  if (pair && request.source_lang && !admits_source(pair->first, *request.source_lang)) {
    refuse("this model translates from `{}`, but `source_lang` (--from) is `{}`", pair->first,
           *request.source_lang);
  }
  const auto* text = std::get_if<std::string>(&request.prompt);
  if (!text) return;
  std::string& target = direction.encoding.target_lang;
  const std::size_t tag_end = text->starts_with(">>") ? text->find("<<") : std::string::npos;
  if (request.target_lang) {
    target = *request.target_lang;
  } else if (tag_end != std::string::npos) {
    target = text->substr(2, tag_end - 2);
    direction.tag_size = std::min(text->find_first_not_of(' ', tag_end + 2), text->size());
  } else {
    refuse_missing("target_lang", "--to", codes_);
  }
  tokenizer_->language_token(target);
}

void Languages::use_instruction(const Request& request, Direction& direction) const {
  const auto& tasks = checkpoint_->translation_tasks;
  if (tasks.empty()) {
    refuse("this checkpoint has no language codes: leave `source_lang` and `target_lang` out");
  }
  const TranslationTask* found = task(request);
  if (!found) {
    std::vector<std::string> pairs;
    pairs.reserve(tasks.size());
    for (const auto& [pair, task] : tasks) pairs.push_back(pair.first + " to " + pair.second);
    refuse("`source_lang` and `target_lang` must be one of this model's pairs: {}",
           fmt::join(pairs, ", "));
  }
  if (!std::holds_alternative<std::string>(request.prompt)) {
    refuse(
        "with `source_lang` and `target_lang`, T5 takes `prompt` as text, not token ids or "
        "`messages`");
  }
  direction.translates = true;
  direction.instruction = found->prefix;
}

}  // namespace spillway
