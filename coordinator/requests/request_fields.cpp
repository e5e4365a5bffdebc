#include "coordinator/requests/request_fields.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "coordinator/requests/constraint_fields.h"
#include "coordinator/requests/field_value.h"

namespace spillway {
namespace {

using Field = FieldValue;

constexpr std::size_t max_template_variables = 256;

std::vector<Token> token_list(const Field& field, std::string_view expected) {
  if (!field.value.is_array()) field.must_be(expected);
  const std::string item = fmt::format("{}[]", field.name);
  std::vector<Token> tokens;
  tokens.reserve(field.value.size());
  for (const Json& id : field.value) {
    if (!id.is_number()) field.must_be(expected);
    tokens.push_back(Field{item, id, field.request}.integer(0));
  }
  return tokens;
}

void read_prompt(const Field& field, Request& request) {
  if (field.value.is_string()) {
    request.prompt = field.text();
  } else {
    request.prompt = token_list(field, "a string or a list of token ids");
  }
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

void require_chat(const Field& field) {
  if (field.sibling("prompt").is_null()) return;
  refuse("`{}` is for `messages`: a raw prompt does not go through the chat template", field.name);
}

// Merges with the inherited ones, as vLLM does with a server's defaults.
void read_template_kwargs(const Field& field, Request& request) {
  if (!field.value.is_object() || field.value.size() > max_template_variables) {
    field.must_be(fmt::format("an object of at most {} variables", max_template_variables));
  }
  if (field.value.empty()) return;
  require_chat(field);
  for (const char* name :
       {"messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message"}) {
    if (field.value.contains(name)) refuse("`{}` cannot set `{}`", field.name, name);
  }
  Json variables = request.template_variables();
  variables.update(field.value);
  request.chat_template_kwargs = json_text(variables);
}

// As in vLLM, it also reaches the templates that know only `enable_thinking`.
void read_reasoning_effort(const Field& field, Request& request) {
  const Json levels = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  if (std::find(levels.begin(), levels.end(), field.value) == levels.end()) {
    field.must_be("one of " + levels.dump());
  }
  require_chat(field);
  Json variables = request.template_variables();
  variables["reasoning_effort"] = field.value;
  if (!field.sibling("chat_template_kwargs").contains("enable_thinking")) {
    variables["enable_thinking"] = field.value != "none";
  }
  request.chat_template_kwargs = json_text(variables);
}

void read_continue_final_message(const Field& field, Request& request) {
  if (field.flag()) require_chat(field);
  if (field.flag() != request.continue_final_message) request.add_generation_prompt = !field.flag();
  request.continue_final_message = field.flag();
}

void read_add_generation_prompt(const Field& field, Request& request) {
  request.add_generation_prompt = field.flag();
  if (!field.flag()) return require_chat(field);
  if (field.sibling("continue_final_message") == true) {
    refuse("`continue_final_message` and `add_generation_prompt` cannot both be true");
  }
  request.continue_final_message = false;
}

void read_max_tokens(const Field& field, Request& request) {
  request.max_tokens = field.integer(0);
}
void read_min_tokens(const Field& field, Request& request) {
  request.min_tokens = field.integer(0);
}

void read_stop_token_ids(const Field& field, Request& request) {
  const std::string expected = fmt::format("a list of at most {} token ids", max_stops);
  if (field.value.size() > max_stops) field.must_be(expected);
  request.stop_token_ids =
      field.value.is_number() ? std::vector<Token>{field.integer(0)} : token_list(field, expected);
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

// text-generation-inference's rule: a setting that reshapes the distribution turns sampling on.
void read_do_sample(const Field& field, Request& request) {
  const auto given = [&](std::string_view name) { return !field.sibling(name).is_null(); };
  const float temperature = given("temperature") ? *request.temperature : 1;
  const bool samples = field.flag() || temperature != 1 || (given("top_k") && request.top_k > 0) ||
                       (given("top_p") && request.top_p < 1);
  request.temperature = samples ? temperature : 0;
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
    biases[token] = Field{"logit_bias[]", bias, field.request}.number(-100, 100);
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

// A count in OpenAI's completions, and true or false in its chats.
void read_logprobs(const Field& field, Request& request) {
  if (!field.value.is_boolean()) {
    request.logprobs = field.integer(0, max_logprobs);
  } else {
    request.logprobs = field.flag() ? std::optional(0) : std::nullopt;
  }
}

void read_top_logprobs(const Field& field, Request& request) {
  const int alternatives = field.integer(0, max_logprobs);
  if (request.logprobs) {
    request.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse("`top_logprobs` needs `logprobs` to be true");
  }
}

// For a feature that is not supported: clients send the values that leave it off.
void allow_only(const Field& field, std::initializer_list<Json> neutral_values) {
  if (std::ranges::count(neutral_values, field.value) > 0) return;
  refuse("`{}` is not supported, other than as {}", field.name, neutral_values.begin()->dump());
}

void only_null(const Field& field, Request& /*request*/) {
  refuse("`{}` is not supported", field.name);
}
void only_false(const Field& field, Request& /*request*/) { allow_only(field, {false}); }
void only_empty(const Field& field, Request& /*request*/) { allow_only(field, {Json::array()}); }
void only_no_tool(const Field& field, Request& /*request*/) { allow_only(field, {"none", "auto"}); }

using enum FlagKind;

// clang-format off
constexpr RequestField table[] = {
    {"prompt", read_prompt,
     prompt, "IDS", "Token ids in place of TEXT, such as [464,3139]"},
    {"messages", read_messages,
     prompt, "JSON", "A whole chat in place of TEXT, as OpenAI's messages"},
    {"source_lang", [](auto& f, auto& r) { r.source_lang = f.text(); },
     text, "CODE", "Language of the input, such as fr", "--from"},
    {"target_lang", [](auto& f, auto& r) { r.target_lang = f.text(); },
     text, "CODE", "Language to translate into", "--to"},

    {"chat_template_kwargs", read_template_kwargs,
     value, "JSON", R"(Variables for the chat template: {"enable_thinking": false})"},
    {"reasoning_effort", read_reasoning_effort,
     text, "LEVEL", "none, low, medium or high, for chat templates that read it"},
    {"continue_final_message", read_continue_final_message,
     toggle, "", "Go on writing the chat's last message"},
    {"add_generation_prompt", read_add_generation_prompt,
     value, "BOOL", "false leaves out the opening of the assistant's turn"},

    {"max_tokens", read_max_tokens,
     value, "N", "Max tokens to generate; by default, up to the context length"},
    {"max_new_tokens", read_max_tokens, value, "N", "transformers' name for --max-tokens"},
    {"max_completion_tokens", read_max_tokens, value, "N", "OpenAI's name for --max-tokens"},
    {"min_tokens", read_min_tokens, value, "N", "Min tokens to generate"},
    {"min_new_tokens", read_min_tokens, value, "N", "transformers' name for --min-tokens"},
    {"ignore_eos", [](auto& f, auto& r) { r.ignore_eos = f.flag(); },
     toggle, "", "Go on past the end token"},
    {"stop", read_stop,
     texts, "TEXT", "End the answer before this text; may be repeated"},
    {"stop_token_ids", read_stop_token_ids,
     value, "IDS", "End the answer at any of these tokens, such as [13,198]"},

    {"guided_choice", read_choice,
     texts, "TEXT", "The answer is one of these; repeat for each", "--choice"},
    {"guided_regex", read_regex,
     text, "REGEX", "The whole answer matches this", "--regex"},
    {"guided_json", read_json_schema,
     file, "FILE", "The answer is JSON that fits this schema", "--json-schema"},
    {"guided_grammar", read_grammar,
     file, "FILE", "The answer follows this GBNF grammar", "--grammar"},
    {"response_format", read_response_format,
     value, "JSON", R"(As OpenAI's: {"type": "json_object"})"},
    {"structured_outputs", read_structured_outputs,
     value, "JSON", R"(As vLLM's: {"choice": ["yes", "no"]})"},
    {"json_schema", read_json_schema},
    {"grammar", read_tgi_grammar},

    {"temperature", [](auto& f, auto& r) { r.temperature = f.number(0, 100); },
     value, "X", "0 is greedy; above 0 samples"},
    {"top_p", [](auto& f, auto& r) { r.top_p = f.number(0, 1); },
     value, "X", "Sample from the likeliest tokens that add up to X"},
    {"top_k", [](auto& f, auto& r) { r.top_k = std::max(f.integer(-1), 0); },
     value, "N", "Sample from the N likeliest tokens"},
    {"min_p", [](auto& f, auto& r) { r.min_p = f.number(0, 1); },
     value, "X", "Sample from tokens at least X times as likely as the best"},
    {"do_sample", read_do_sample,
     toggle, "", "Sample, at temperature 1 unless another is given"},
    {"seed", read_seed,
     value, "N", "Makes sampling repeatable"},
    {"n", [](auto& f, auto& r) { r.n = f.integer(1, max_answers); },
     value, "N", "Answers to each prompt"},

    {"repetition_penalty", [](auto& f, auto& r) { r.repetition_penalty = f.number(0.01, 100); },
     value, "X", "Above 1 discourages tokens already seen"},
    {"presence_penalty", [](auto& f, auto& r) { r.presence_penalty = f.number(-2, 2); },
     value, "X", "Subtracted once from the logit of a token already generated"},
    {"frequency_penalty", [](auto& f, auto& r) { r.frequency_penalty = f.number(-2, 2); },
     value, "X", "Subtracted from that logit for each occurrence"},
    {"no_repeat_ngram_size", [](auto& f, auto& r) { r.no_repeat_ngram_size = f.integer(0); },
     value, "N", "Never repeat a run of N tokens"},
    {"logit_bias", read_logit_bias,
     value, "JSON", R"(Added to logits by token id: {"50256": -100})"},

    {"num_beams", [](auto& f, auto& r) { r.num_beams = f.integer(1, max_beams); },
     value, "N", "Width of the beam search; 1 is none"},
    {"length_penalty", [](auto& f, auto& r) { r.length_penalty = f.number(-5, 5); },
     value, "X", "Above 0 favours longer beams"},
    {"early_stopping", read_early_stopping,
     value, "WHEN", "true, false or never, as in transformers"},

    {"logprobs", read_logprobs,
     value, "N", "Report log-probabilities, with N alternatives per token"},
    {"top_logprobs", read_top_logprobs,
     value, "N", "The number of alternatives, after --logprobs true"},
    {"echo", [](auto& f, auto& r) { r.echo = f.flag(); },
     toggle, "", "Put the prompt before the answer"},
    {"return_token_ids", [](auto& f, auto& r) { r.return_token_ids = f.flag(); },
     toggle, "", "Report token ids too"},
    {"skip_special_tokens", [](auto& f, auto& r) { r.skip_special_tokens = f.flag(); },
     value, "BOOL", "false keeps special tokens in the text"},
    {"clean_up_tokenization_spaces",
     [](auto& f, auto& r) { r.clean_up_tokenization_spaces = f.flag(); },
     value, "BOOL", "Whether to remove spaces before punctuation"},

    // Features of other servers that would change the answer, and are not supported.
    {"tools", only_empty},
    {"functions", only_empty},
    {"tool_choice", only_no_tool},
    {"function_call", only_no_tool},
    {"web_search_options", only_null},
    {"structural_tag", only_null},
    {"modalities", [](auto& f, auto&) { allow_only(f, {Json::array({"text"})}); }},
    {"verbosity", [](auto& f, auto&) { allow_only(f, {"medium"}); }},
    {"thinking_token_budget", only_null},
    {"suffix", [](auto& f, auto&) { allow_only(f, {""}); }},
    {"best_of", [](auto& f, auto& r) { allow_only(f, {r.n.value_or(1)}); }},
    {"use_beam_search", only_false},
    {"typical_p", [](auto& f, auto&) { allow_only(f, {1}); }},
    {"watermark", only_false},
    {"bad_words", only_empty},
    {"bad_words_ids", only_empty},
    {"allowed_token_ids", only_null},
    {"logits_processors", only_empty},
    {"prompt_logprobs", only_null},
    {"include_stop_str_in_output", only_false},
    {"truncate_prompt_tokens", only_null},
    {"chat_template", only_null},
    {"add_special_tokens",
     [](auto& f, auto&) { allow_only(f, {f.sibling("messages").is_null()}); }},
    {"adapter_id", only_null},
};
// clang-format on

}  // namespace

std::span<const RequestField> request_field_table() { return table; }

}  // namespace spillway
