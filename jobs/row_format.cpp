#include "jobs/row_format.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/size.h"
#include "coordinator/requests/chat_prompt.h"

namespace spillway {
namespace {

using Kind = RowFormat::Kind;
using Shape = ParsedRow::Shape;

Shape shape_before_parsing(Kind kind) {
  if (kind == Kind::text) return Shape::text;
  if (kind == Kind::text_to_json) return Shape::text_as_object;
  return kind == Kind::json ? Shape::error_only : Shape::openai;
}

Json parse_object(std::string_view line) {
  // The parser would take a zero byte for the end of the text.
  if (line.find('\0') != std::string_view::npos) refuse("the line holds a zero byte");
  Json fields;
  try {
    fields = parse_json(line, "the line");
  } catch (const Refusal& refusal) {
    // The parser quotes what it read last: users' text, of any length, that would reach the log.
    std::string_view reason = refusal.what();
    reason = reason.substr(0, reason.find("; last read"));
    refuse("{}{}", reason,
           reason.ends_with("invalid literal")
               ? " (JSON has no NaN, Infinity, None, single quotes or comments)"
               : "");
  }
  if (!fields.is_object()) refuse("the line is a JSON {}, not an object", fields.type_name());
  return fields;
}

bool is_openai_line(const Json& fields, Kind kind) {
  if (kind == Kind::openai) return true;
  if (fields.contains("prompt") || fields.contains("messages")) return false;
  return kind == Kind::mostly_openai || (fields.contains("custom_id") && fields.contains("body"));
}

void read_openai_line(const Json& fields, const std::string& only_url, const Request& defaults,
                      ParsedRow& row) {
  row.shape = Shape::openai;
  const Json id = fields.value("custom_id", Json());
  if (!id.is_string() && !id.is_number_integer()) refuse("custom_id must be a string");
  row.custom_id = id.dump();
  if (fields.value("method", Json("POST")) != "POST") refuse("method must be \"POST\"");
  const Json url = fields.value("url", Json());
  if (!url.is_string()) refuse("url must be a string such as \"/v1/chat/completions\"");
  if (!only_url.empty() && url != only_url)
    refuse("url must be the batch's endpoint, {}", only_url);
  const auto body = fields.find("body");
  if (body == fields.end() || !body->is_object()) refuse("body must be an object");

  row.endpoint = openai_endpoint(url.get<std::string>());
  OpenAiCall call = parse_openai_call(row.endpoint, *body, defaults);
  if (call.stream) refuse("a row of a batch cannot stream");
  row.requests = std::move(call.requests);
}

void read_object(const Json& fields, const Request& defaults, ParsedRow& row) {
  row.shape = Shape::object;
  for (const auto& field : fields.items()) {
    if (std::ranges::find(request_fields(), field.key()) == request_fields().end()) {
      row.unread_fields.push_back(field.key());
    }
  }
  Request request = parse_request(fields, defaults);
  if (std::holds_alternative<std::monostate>(request.prompt)) {
    refuse("the row has neither \"prompt\" nor \"messages\"");
  }
  row.requests.push_back(std::move(request));
}

void read_requests(const RowFormat& format, Request defaults, ParsedRow& row) {
  const Kind kind = format.kind;
  if (row.source.too_long()) {
    if (row.shape == Shape::text_as_object) row.shape = Shape::error_only;
    refuse("the line is longer than the limit of {}", format_size(max_line_bytes));
  }
  if (row.source.blank()) return;
  format.memory.check_text(std::ssize(row.source.text));
  if (kind == Kind::text || kind == Kind::text_to_json) {
    row.requests.push_back(request_for_text(row.source.text, std::move(defaults)));
    return;
  }
  const Json fields = parse_object(row.source.text);
  if (is_openai_line(fields, kind)) {
    read_openai_line(fields, format.only_url, defaults, row);
  } else {
    read_object(fields, defaults, row);
  }
}

std::uint64_t seed_for(std::uint64_t job_seed, std::int64_t row, std::int64_t request) {
  const std::array place{row, request};
  return XXH3_64bits_withSeed(place.data(), sizeof place, job_seed) >> 1;
}

std::string escape_line(std::string_view text) {
  std::string line;
  for (const char letter : text) {
    if (letter == '\\' || letter == '\n' || letter == '\r') line += '\\';
    line += letter == '\n' ? 'n' : letter == '\r' ? 'r' : letter;
  }
  return line;
}

Json completion_json(const Request& request, const Answer& answer, const Completion& completion) {
  Json output;
  output["text"] = completion.text;
  output["finish_reason"] = name_of(completion.finish_reason.value_or(FinishReason::stop));
  output["usage"] = usage_json(answer.prompt_tokens.size(), completion.tokens.size());
  report_losses(completion, output);
  if (request.logprobs) output["logprobs"] = logprobs_json(completion.logprobs);
  if (request.return_token_ids.value_or(false)) {
    output["prompt_token_ids"] = answer.prompt_tokens;
    output["token_ids"] = completion.tokens;
  }
  return output;
}

Json output_json(const ParsedRow& row, std::span<const Answer> answers) {
  if (answers.empty()) return completion_json({}, {}, {});
  Json outputs = Json::array();
  for (const Completion& completion : answers[0].completions) {
    outputs.push_back(completion_json(row.requests[0], answers[0], completion));
  }
  return outputs.size() == 1 ? std::move(outputs[0]) : std::move(outputs);
}

// Splices text, since parsing and printing again could change the user's numbers and escapes.
std::string with_field(std::string_view object, const std::string& key, const Json& value) {
  const std::size_t open = object.find('{');
  const std::size_t last = object.find_last_not_of(" \t\r", object.rfind('}') - 1);
  return fmt::format("{}{}{}: {}}}", object.substr(open, last + 1 - open), last == open ? "" : ", ",
                     json_text(key), json_text(value));
}

std::string object_line(const RowFormat& format, const ParsedRow& row,
                        std::span<const Answer> answers) {
  std::string made = "{}";
  if (row.shape == Shape::text_as_object) made = with_field(made, "prompt", row.source.text);
  const std::string& object = row.shape == Shape::object ? row.source.text : made;
  if (!row.error) return with_field(object, format.output_key, output_json(row, answers));
  return with_field(object, format.error_key,
                    {{"line", row.source.line}, {"message", row.error->message}});
}

std::string openai_line(const RowFormat& format, const ParsedRow& row,
                        std::span<const Answer> answers) {
  const std::string id = fmt::format("{:016x}", row.source.hash() ^ format.id_salt);
  const int status = row.error ? http_status(*row.error) : 200;
  std::string body;
  Json error;
  if (row.error) {
    body = json_text(openai_error(status, row.error->message, error_code(*row.error)));
    error = {{"code", status == 400 ? "invalid_request" : "server_error"},
             {"message", row.error->message},
             {"line", row.source.line}};
  } else {
    body = openai_response({.endpoint = row.endpoint, .requests = row.requests},
                           {id, format.model, format.created}, answers);
  }
  return fmt::format(R"({{"id":"batch_req_{0}","custom_id":{1},)"
                     R"("response":{{"status_code":{2},"request_id":"req_{0}","body":{3}}},)"
                     R"("error":{4}}})",
                     id, row.custom_id, status, body, json_text(error));
}

}  // namespace

ParsedRow RowFormat::parse(Row source) const {
  ParsedRow row{.source = std::move(source), .shape = shape_before_parsing(kind)};
  Request unseeded = defaults;
  unseeded.seed.reset();
  try {
    read_requests(*this, std::move(unseeded), row);
  } catch (const Refusal& refusal) {
    row.error = error_of(refusal);
  }
  for (std::int64_t place = 0; place < std::ssize(row.requests); ++place) {
    auto& seed = row.requests[place].seed;
    if (!seed) seed = seed_for(defaults.seed.value_or(0), row.source.index, place);
  }
  return row;
}

FinishedRow RowFormat::finish(const ParsedRow& row, std::span<const Answer> answers) const {
  FinishedRow finished{
      .index = row.source.index, .line = row.source.line, .input_hash = row.source.hash()};
  if (row.error) {
    finished.error = row.error->message;
    answers = {};
  }
  for (const Answer& answer : answers) {
    for (const Completion& completion : answer.completions) {
      finished.truncated |= completion.prompt_truncated;
      finished.unknown_tokens += completion.unknown_tokens;
      finished.cut |= completion.finish_reason == FinishReason::length;
    }
  }
  if (row.shape == Shape::openai) {
    finished.text = openai_line(*this, row, answers);
  } else if (row.shape != Shape::text) {
    finished.text = object_line(*this, row, answers);
  } else if (!answers.empty()) {
    finished.text = escape_line(answers[0].completions.at(0).text);
  }
  return finished;
}

}  // namespace spillway
