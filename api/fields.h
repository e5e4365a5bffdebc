#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "coordinator/requests/request.h"

namespace spillway {

// Reads the fields of a JSON object one by one, so that unread ones can be refused by name. Null
// counts as unset. The object and the names must outlive the reader.
class Fields {
 public:
  // `what` names the object in the refusal, if it is something else.
  Fields(const Json& object, std::string_view what);

  // Null if unset.
  const Json* take(std::string_view name);
  const Json& required(std::string_view name);

  std::optional<std::string> text(std::string_view name);
  std::string required_text(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<int> count(std::string_view name);

  // The request fields not yet read, as an object for `parse_request`.
  Json take_request_fields();

  // For fields that cannot change the answer.
  void ignore(std::initializer_list<std::string_view> names);
  // For unsupported features: accepts only the values that leave them off.
  void allow_only(std::string_view name, const std::vector<Json>& neutral_values);

  void refuse_others() const;

 private:
  bool taken(std::string_view name) const;

  const Json& object_;
  std::vector<std::string_view> taken_;
};

// As `parse_request`, for the fields that a call's raw prompts share. Refuses those of a chat.
Request prompt_settings(Json fields, const Request& defaults);

// A request for each prompt. Refuses a list so long that the copies of `settings` would take far
// more memory than the HTTP body did.
std::vector<Request> requests_for(const Json& prompts, const Request& settings,
                                  std::string_view field);

// A field that is a string or a list of strings, as a list.
Json text_list(const Json& value, std::string_view field);

}  // namespace spillway
