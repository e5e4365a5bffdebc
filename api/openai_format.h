#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/request.h"

// The bodies of OpenAI's completion and chat calls, for the server and for lines of a batch file.
namespace spillway {

enum class OpenAiEndpoint { completions, chat };

// Of "/v1/completions" and "/v1/chat/completions"; refuses any other.
OpenAiEndpoint openai_endpoint(std::string_view url);

struct OpenAiCall {
  OpenAiEndpoint endpoint = OpenAiEndpoint::completions;
  std::vector<Request> requests;  // one for each prompt; never empty
  bool stream = false;
  bool stream_usage = false;
};

// Refuses, by name, a field that would change the answer and is not supported.
OpenAiCall parse_openai_call(OpenAiEndpoint endpoint, const Json& body, const Request& defaults);

// The fields that every chunk of one reply repeats.
struct OpenAiLabel {
  std::string id;  // without its "cmpl-" or "chatcmpl-"
  std::string model;
  std::int64_t created = 0;  // seconds since 1970
};

// As JSON text. `answers` go with `call.requests`.
std::string openai_response(const OpenAiCall& call, const OpenAiLabel& label,
                            std::span<const Answer> answers);

// The chunks of one streamed reply, as JSON text.
class OpenAiChunks {
 public:
  // `answers_each` is the resolved `n`, which may be the checkpoint's.
  OpenAiChunks(OpenAiCall call, OpenAiLabel label, int answers_each);

  // A delta of the answer to `call.requests[request]`.
  std::string chunk(std::size_t request, const Completion& delta);
  // The closing chunk, if the call asked for it.
  std::optional<std::string> usage(std::span<const Answer> answers) const;

 private:
  struct ChoiceState {
    bool started = false;
    std::size_t characters = 0;
  };

  OpenAiCall call_;
  OpenAiLabel label_;
  int answers_each_;
  std::vector<ChoiceState> choices_;
};

// 400, 500, or 503 for a request that was cancelled or ran out of memory.
int http_status(const RequestError& error);
// Null unless OpenAI has a name for the cause.
const char* error_code(const RequestError& error);

// {"error": {"message", "type", "param", "code"}}. The message need not be UTF-8: use `json_text`.
Json openai_error(int status, std::string_view message, const char* code);

}  // namespace spillway
