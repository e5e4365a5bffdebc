#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/request.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

// Which of the three routes a call came by.
enum class TgiRoute { generate, generate_stream, either };

struct TgiCall {
  std::vector<std::string> inputs;
  std::vector<Request> requests;  // one for each input
  bool full_text = false;
  bool details = false;
  bool stream = false;
};

TgiCall parse_tgi_call(const Json& json, TgiRoute route, const Request& defaults,
                       const Tokenizer& tokenizer);

// Answers in TGI's shapes.
class TgiFormat {
 public:
  TgiFormat(TgiCall call, const Tokenizer& tokenizer);

  Json whole(std::size_t input, const Answer& answer) const;

  // An event for each token. That of the last token waits for `last_event`.
  std::vector<std::string> events(const Completion& delta);
  std::string last_event(const Answer& answer);

 private:
  const Request& settings() const { return call_.requests.front(); }
  bool is_special(Token token) const;
  Json token_json(const TokenLogprob& token) const;
  Json top_tokens(const PositionLogprobs& position) const;
  Json next_event(const std::string& text);
  std::string generated_text(std::size_t input, const Answer& answer) const;
  Json summary(const Answer& answer) const;

  TgiCall call_;
  const Tokenizer& tokenizer_;
  // Of a stream:
  PositionLogprobs token_;  // the newest
  bool holding_ = false;    // its event has not been sent
  std::string unsent_text_;
  int sent_ = 0;
};

}  // namespace spillway
