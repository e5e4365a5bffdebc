#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/decoding/stop_filter.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/prepared_request.h"
#include "tokenizer/text_stream.h"

namespace spillway {

// Which of a request's `n` answers a DecodeStrategy writes, and which part of it.
struct AnswerPlace {
  int index = 0;
  int part = 0;
};

// Assembles decoded tokens into a request's answers: detokenizes them, joins the parts in order,
// and cuts at a stop string or at `max_tokens`.
class Reply {
 public:
  // Both must outlive the reply. Without a tokenizer, answers have no text.
  Reply(const PreparedRequest& request, const Tokenizer* tokenizer);

  const PreparedRequest& request() const { return *request_; }

  // An incremental detokenizer for a part's answer, if there is a tokenizer.
  std::optional<TextStream> open_text(int part) const;
  // What an answer's next token adds to its text, for a StopFilter.
  std::string decode(TextStream& text, Token token) const;

  // Adds the next prompt token's log-probability. The first token has none.
  void add_prompt_score(const SampleResult& sampled);
  // The next token of a part; `ending` comes with its last. Parts may come in any order.
  void add(AnswerPlace place, SampleResult sampled, std::optional<FinishReason> ending);
  void fail(std::string reason);

  bool wants(int index) const { return !partials_[index].completion.finish_reason; }
  bool finished() const { return error_ || open_answers_ == 0; }
  const std::optional<std::string>& error() const { return error_; }

  // What is new since the last call.
  std::vector<Completion> take_deltas();
  Answer take_answer();

 private:
  struct Backlog {
    std::vector<SampleResult> results;
    std::optional<FinishReason> ending;
  };

  struct PartialAnswer {
    Completion completion;
    StopFilter stops;
    std::vector<Backlog> parts;
    int part = -1;  // the one being written
    std::optional<TextStream> text;
    bool cut = false;  // whether some part reached its limit
    struct {
      std::size_t text = 0, tokens = 0, logprobs = 0;
      bool ending = false;
    } streamed;
  };

  void write(PartialAnswer& partial);
  void begin_part(PartialAnswer& partial);
  void write_token(PartialAnswer& partial, const SampleResult& sampled, bool is_last);
  void finish(PartialAnswer& partial, FinishReason reason);
  PositionLogprobs describe(const SampleResult& sampled) const;

  const PreparedRequest* request_;
  const Tokenizer* tokenizer_;
  std::vector<PartialAnswer> partials_;
  int open_answers_;
  std::size_t unscored_prompt_ = 0;
  std::optional<std::string> error_;
};

}  // namespace spillway
