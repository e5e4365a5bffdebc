#include "cli/request_flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace spillway {
namespace {

using Kind = RequestFlag::Kind;

// A field that is missing here still gets a flag.
const std::vector<RequestFlag> described_flags = {
    {"prompt", Kind::prompt, "IDS", "Token ids in place of TEXT, such as [464,3139]"},
    {"messages", Kind::prompt, "JSON", "A whole chat in place of TEXT, as OpenAI's messages"},
    {"source_lang", Kind::text, "CODE", "Language of the input, such as fr", "--from"},
    {"target_lang", Kind::text, "CODE", "Language to translate into", "--to"},
    {"max_tokens", Kind::value, "N", "Longest answer; by default, what the context allows"},
    {"min_tokens", Kind::value, "N", "Shortest answer"},
    {"ignore_eos", Kind::toggle, "", "Go on past the end token"},
    {"stop", Kind::texts, "TEXT", "End the answer before this text; may be repeated"},
    {"temperature", Kind::value, "X", "0 is greedy; above 0 samples"},
    {"top_p", Kind::value, "X", "Sample from the likeliest tokens that add up to X"},
    {"top_k", Kind::value, "N", "Sample from the N likeliest tokens"},
    {"min_p", Kind::value, "X", "Sample from tokens at least X times as likely as the best"},
    {"seed", Kind::value, "N", "Makes sampling repeatable"},
    {"n", Kind::value, "N", "Answers to each prompt"},
    {"repetition_penalty", Kind::value, "X", "Above 1 discourages tokens already seen"},
    {"presence_penalty", Kind::value, "X", "Taken once from the logit of a token already written"},
    {"frequency_penalty", Kind::value, "X", "Taken from it for each time it was written"},
    {"no_repeat_ngram_size", Kind::value, "N", "Never repeat a run of N tokens"},
    {"logit_bias", Kind::value, "JSON", R"(Added to logits by token id: {"50256": -100})"},
    {"num_beams", Kind::value, "N", "Width of the beam search; 1 is none"},
    {"length_penalty", Kind::value, "X", "Above 0 favours longer beams"},
    {"early_stopping", Kind::value, "WHEN", "true, false or never, as in transformers"},
    {"logprobs", Kind::value, "N", "Report log-probabilities, with N alternatives a token"},
    {"echo", Kind::toggle, "", "Put the prompt before the answer"},
    {"return_token_ids", Kind::toggle, "", "Report token ids too"},
};

Json json_or_word(const std::string& word, const std::string& flag) {
  if (Json::accept(word)) return parse_json(word, flag);
  // People write numbers that JSON does not allow, such as ".5".
  double number = 0;
  const char* end = word.data() + word.size();
  const auto [rest, error] = std::from_chars(word.data(), end, number);
  return error == std::errc{} && rest == end && std::isfinite(number) ? Json(number) : Json(word);
}

Json value_of(const RequestFlag& flag, const std::vector<std::string>& words) {
  const std::string& word = words.back();
  switch (flag.kind) {
    case Kind::text:
      return word;
    case Kind::texts:
      return words;
    case Kind::prompt:
      return word.starts_with('[') ? parse_json(word, flag.names()) : Json(word);
    default:
      return json_or_word(word, flag.names());
  }
}

}  // namespace

std::string RequestFlag::names() const {
  std::string name = "--" + field;
  std::ranges::replace(name, '_', '-');
  return alias.empty() ? name : alias + "," + name;
}

std::vector<RequestFlag> request_flags() {
  std::vector<RequestFlag> flags;
  for (const std::string& field : request_fields()) {
    const auto found = std::ranges::find(described_flags, field, &RequestFlag::field);
    flags.push_back(found != described_flags.end() ? *found : RequestFlag{field});
  }
  return flags;
}

void set_request_defaults(const RequestWords& given, ModelOptions& options) {
  Json fields = Json::object();
  for (const RequestFlag& flag : request_flags()) {
    const auto words = given.find(flag.field);
    if (words != given.end()) fields[flag.field] = value_of(flag, words->second);
  }
  options.defaults = parse_request(fields, options.defaults);
  try {
    options.defaults_json = fields.dump();
  } catch (const Json::type_error&) {
    refuse("the command line holds text that is not UTF-8");
  }
}

}  // namespace spillway
