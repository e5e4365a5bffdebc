#include "coordinator/request.h"

#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace spillway {
namespace {

constexpr int largest_int = std::numeric_limits<int>::max();

// One field of a request, to be read as some type or refused by name.
struct Field {
  std::string_view name;
  const Json& value;

  [[noreturn]] void must_be(std::string_view what) const {
    if (!value.is_number()) refuse("`{}` must be {}", name, what);
    refuse("`{}` must be {}, not {}", name, what, value.dump());
  }

  bool flag() const {
    if (!value.is_boolean()) must_be("true or false");
    return value.get<bool>();
  }

  std::string text() const {
    if (!value.is_string()) must_be("a string");
    return value.get<std::string>();
  }

  bool is_within(double least, double most) const {
    return value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
  }

  float number(double least, double most) const {
    if (!is_within(least, most)) must_be(fmt::format("a number from {} to {}", least, most));
    return value.get<float>();
  }

  int integer(int least, int most = largest_int) const {
    // Tables saved from data frames write 5 as 5.0.
    if (!is_within(least, most) || value.get<int>() != value.get<double>()) {
      must_be(fmt::format("a whole number from {} to {}", least, most));
    }
    return value.get<int>();
  }
};

void read_prompt(const Field& field, Request& request) {
  if (field.value.is_string()) {
    request.prompt = field.text();
    return;
  }
  constexpr std::string_view expected = "a string or a list of token ids";
  if (!field.value.is_array()) field.must_be(expected);
  std::vector<Token> tokens;
  tokens.reserve(field.value.size());
  for (const Json& id : field.value) {
    if (!id.is_number()) field.must_be(expected);
    tokens.push_back(Field{"prompt[]", id}.integer(0));
  }
  request.prompt = std::move(tokens);
}

void read_messages(const Field& field, Request& request) {
  const auto has_role = [](const Json& message) {
    return message.is_object() && message.contains("role") && message["role"].is_string();
  };
  const Json& messages = field.value;
  if (!messages.is_array() || messages.empty() ||
      !std::all_of(messages.begin(), messages.end(), has_role)) {
    field.must_be("a list of objects, each with a `role` and its `content`");
  }
  request.prompt = Chat{messages.dump()};
}

void read_stop(const Field& field, Request& request) {
  const Json list = field.value.is_array() ? field.value : Json::array({field.value});
  const auto fits = [](const Json& stop) {
    if (!stop.is_string()) return false;
    const auto& text = stop.get_ref<const std::string&>();
    return !text.empty() && text.size() <= max_stop_bytes;
  };
  if (list.size() > max_stops || !std::all_of(list.begin(), list.end(), fits)) {
    field.must_be(fmt::format("a string of 1 to {} bytes, or a list of at most {}", max_stop_bytes,
                              max_stops));
  }
  request.stop = list.get<std::vector<std::string>>();
}

void read_seed(const Field& field, Request& request) {
  if (!field.value.is_number_integer()) field.must_be("a whole number of at most 64 bits");
  request.seed = field.value.get<std::uint64_t>();
}

void read_logit_bias(const Field& field, Request& request) {
  constexpr std::string_view expected = "an object from token ids to numbers";
  if (!field.value.is_object()) field.must_be(expected);
  auto& biases = request.logit_bias.emplace();
  for (const auto& [key, bias] : field.value.items()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc{} || end != key.data() + key.size() || token < 0) {
      field.must_be(expected);
    }
    biases[token] = Field{"logit_bias[]", bias}.number(-100, 100);
  }
}

void read_early_stopping(const Field& field, Request& request) {
  if (field.value == "never") {
    request.early_stopping = EarlyStopping::never;
  } else if (field.value.is_boolean()) {
    request.early_stopping = field.flag() ? EarlyStopping::at_once : EarlyStopping::heuristic;
  } else {
    field.must_be(R"(true, false or "never")");
  }
}

struct Reader {
  std::string_view name;
  void (*read)(const Field& field, Request& request);
};

// clang-format off
constexpr Reader readers[] = {
    {"prompt", read_prompt},
    {"messages", read_messages},
    {"source_lang", [](auto& f, auto& r) { r.source_lang = f.text(); }},
    {"target_lang", [](auto& f, auto& r) { r.target_lang = f.text(); }},
    {"max_tokens", [](auto& f, auto& r) { r.max_tokens = f.integer(0); }},
    {"min_tokens", [](auto& f, auto& r) { r.min_tokens = f.integer(0); }},
    {"ignore_eos", [](auto& f, auto& r) { r.ignore_eos = f.flag(); }},
    {"stop", read_stop},
    {"temperature", [](auto& f, auto& r) { r.temperature = f.number(0, 100); }},
    {"top_p", [](auto& f, auto& r) { r.top_p = f.number(0, 1); }},
    {"top_k", [](auto& f, auto& r) { r.top_k = std::max(f.integer(-1), 0); }},
    {"min_p", [](auto& f, auto& r) { r.min_p = f.number(0, 1); }},
    {"seed", read_seed},
    {"n", [](auto& f, auto& r) { r.n = f.integer(1, max_answers); }},
    {"repetition_penalty", [](auto& f, auto& r) { r.repetition_penalty = f.number(0.01, 100); }},
    {"presence_penalty", [](auto& f, auto& r) { r.presence_penalty = f.number(-2, 2); }},
    {"frequency_penalty", [](auto& f, auto& r) { r.frequency_penalty = f.number(-2, 2); }},
    {"no_repeat_ngram_size", [](auto& f, auto& r) { r.no_repeat_ngram_size = f.integer(0); }},
    {"logit_bias", read_logit_bias},
    {"num_beams", [](auto& f, auto& r) { r.num_beams = f.integer(1, max_beams); }},
    {"length_penalty", [](auto& f, auto& r) { r.length_penalty = f.number(-5, 5); }},
    {"early_stopping", read_early_stopping},
    {"logprobs", [](auto& f, auto& r) { r.logprobs = f.integer(0, max_logprobs); }},
    {"echo", [](auto& f, auto& r) { r.echo = f.flag(); }},
    {"return_token_ids", [](auto& f, auto& r) { r.return_token_ids = f.flag(); }},
};
// clang-format on

}  // namespace

const std::vector<std::string>& request_fields() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const Reader& reader : readers) all.emplace_back(reader.name);
    return all;
  }();
  return names;
}

Request parse_request(const Json& fields, const Request& defaults) {
  if (!fields.is_object()) refuse("a request must be a JSON object, not {}", fields.type_name());
  const auto given = [&](std::string_view name) -> const Json* {
    const auto found = fields.find(name);
    return found == fields.end() || found->is_null() ? nullptr : &*found;
  };
  Request request = defaults;
  for (const auto& [name, read] : readers) {
    if (const Json* value = given(name)) read({name, *value}, request);
  }

  if (given("prompt") && given("messages")) refuse("give `prompt` or `messages`, not both");
  if (given("min_tokens") && given("max_tokens") && request.min_tokens > request.max_tokens) {
    refuse("`min_tokens` ({}) is above `max_tokens` ({})", *request.min_tokens,
           *request.max_tokens);
  }
  // Sampling and beams exclude each other: the one named here cancels the one inherited.
  if (request.temperature > 0 && request.num_beams > 1) {
    if (!given("num_beams")) {
      request.num_beams = 1;
    } else if (!given("temperature")) {
      request.temperature = 0;
    } else {
      refuse("beam search cannot sample: set `num_beams` to 1 or `temperature` to 0");
    }
  }
  return request;
}

}  // namespace spillway
