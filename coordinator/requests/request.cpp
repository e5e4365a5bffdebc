#include "coordinator/requests/request.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "coordinator/requests/field_value.h"
#include "coordinator/requests/request_fields.h"

namespace spillway {

Json Request::template_variables() const {
  if (chat_template_kwargs.empty()) return Json::object();
  return parse_json(chat_template_kwargs, "`chat_template_kwargs`");
}

const std::vector<std::string>& request_fields() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const RequestField& entry : request_field_table()) all.emplace_back(entry.name);
    return all;
  }();
  return names;
}

Request parse_request(const Json& fields, const Request& defaults) {
  if (!fields.is_object()) refuse("a request must be a JSON object, not {}", fields.type_name());
  const auto given = [&](std::string_view name) { return !field(fields, name).is_null(); };
  Request request = defaults;
  for (const RequestField& entry : request_field_table()) {
    const Json& value = field(fields, entry.name);
    if (!value.is_null()) entry.read({entry.name, value, fields}, request);
  }

  if (given("prompt") && given("messages")) refuse("give `prompt` or `messages`, not both");
  const bool gives_min = given("min_tokens") || given("min_new_tokens");
  const bool gives_max =
      given("max_tokens") || given("max_new_tokens") || given("max_completion_tokens");
  if (gives_min && gives_max && request.min_tokens > request.max_tokens) {
    refuse("`min_tokens` ({}) is above `max_tokens` ({})", *request.min_tokens,
           *request.max_tokens);
  }
  // Sampling and beams exclude each other: the one named here cancels the one inherited.
  if (request.temperature > 0 && request.num_beams > 1) {
    if (!given("num_beams")) {
      request.num_beams = 1;
    } else if (!given("temperature") && !given("do_sample")) {
      request.temperature = 0;
    } else {
      refuse("beam search cannot sample: set `num_beams` to 1 or `temperature` to 0");
    }
  }
  return request;
}

}  // namespace spillway
