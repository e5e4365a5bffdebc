#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "coordinator/requests/chat_prompt.h"
#include "coordinator/requests/workload.h"
#include "jobs/row_format.h"
#include "runtime/runtime.h"
#include "transport/collective.h"

namespace spillway {
namespace {

constexpr Bytes max_input_bytes = 16 * mib;

// Without what an editor or `echo` adds: a byte order mark, carriage returns, the last line's end.
std::string read_standard_input() {
  if (isatty(STDIN_FILENO) != 0) note("type the prompt, then Ctrl-D");
  std::string text;
  for (char letter = 0; std::cin.get(letter);) {
    if (letter == '\n' && text.ends_with('\r')) text.pop_back();
    text += letter;
    if (std::ssize(text) > max_input_bytes) {
      refuse("standard input is longer than {} MiB; `spillway batch` takes files of prompts",
             max_input_bytes / mib);
    }
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.ends_with('\n')) text.pop_back();
  if (text.empty()) refuse("there is no prompt: give TEXT, or send it to standard input");
  return text;
}

Request request_of(const RunOptions& options, const Runtime& runtime) {
  Request request = options.defaults;
  const bool has_prompt = !std::holds_alternative<std::monostate>(request.prompt);
  if (has_prompt && options.text) refuse("give only one of TEXT, --prompt and --messages");
  if (std::holds_alternative<Chat>(request.prompt)) {
    if (request.chat == false) refuse("--raw needs text, not --messages");
    return request;
  }
  if (std::holds_alternative<std::vector<Token>>(request.prompt)) {
    if (request.chat == true) refuse("--chat and --system need text, not token ids");
    return request;
  }
  if (!has_prompt) request.prompt = options.text ? *options.text : read_standard_input();
  if (!request.chat) request.chat = is_instruct(runtime.model(), runtime.tokenizer());
  return request_for_text(std::get<std::string>(request.prompt), request);
}

// Brings an answer from the engine's thread, which must not wait for a slow terminal or pipe.
class AnswerStream {
 public:
  void add_text(const std::string& text) {
    const std::lock_guard lock(mutex_);
    unprinted_ += text;
    changed_.notify_one();
  }

  void finish(Outcome outcome) {
    const std::lock_guard lock(mutex_);
    outcome_ = std::move(outcome);
    changed_.notify_one();
  }

  Outcome print_until_finished() {
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return outcome_ || !unprinted_.empty(); });
      if (unprinted_.empty()) return std::move(*outcome_);
      const std::string text = std::exchange(unprinted_, {});
      lock.unlock();
      print_result(text);
    }
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string unprinted_;
  std::optional<Outcome> outcome_;
};

// As a row of a .jsonl job.
std::string json_line(const Request& request, const Answer& answer) {
  const ParsedRow row{
      .source = {.text = "{}"}, .shape = ParsedRow::Shape::object, .requests = {request}};
  return RowFormat{.kind = RowFormat::Kind::json}.finish(row, std::span(&answer, 1)).text;
}

void warn_of_losses(const Request& request, const Answer& answer) {
  if (answer.completions.front().prompt_truncated) {
    warn("the prompt was cut to {} tokens", answer.prompt_tokens.size());
  }
  int unknown = 0;
  for (const Completion& completion : answer.completions) unknown += completion.unknown_tokens;
  if (unknown > 0) {
    warn("the answer lacks text that the model's vocabulary cannot spell (unknown tokens: {})",
         unknown);
  }
  const auto cut = std::ranges::find(answer.completions, std::optional(FinishReason::length),
                                     &Completion::finish_reason);
  if (cut != answer.completions.end() && std::ssize(cut->tokens) != request.max_tokens) {
    warn("the answer was cut at its length limit, after {} tokens", cut->tokens.size());
  }
}

void print_answer(Engine& engine, const Request& request, const Prepared& prepared) {
  // Plain text cannot hold several answers, or numbers beside them.
  const bool as_json = request.n > 1 || request.logprobs || request.return_token_ids == true;
  const auto stream = std::make_shared<AnswerStream>();
  Listener listener{.on_done = [stream](Outcome outcome) { stream->finish(std::move(outcome)); }};
  if (!as_json) {
    listener.on_delta = [stream](const Completion& delta) {
      if (delta.index == 0) stream->add_text(delta.text);
    };
  }
  const Bytes fixed = memory_need(*prepared).fixed;
  const auto claim = std::make_shared<MemorySemaphore::Claim>(engine.memory(), fixed);
  claim->request(/*interactive=*/true);
  engine.submit({prepared, std::move(listener), Priority::interactive, claim, fixed});

  const Outcome outcome = stream->print_until_finished();
  if (const auto* error = std::get_if<RequestError>(&outcome)) fail("{}", error->message);
  const auto& answer = std::get<Answer>(outcome);
  print_result(as_json ? json_line(request, answer) + "\n" : "\n");
  warn_of_losses(request, answer);
}

}  // namespace

ExitStatus execute(const RunOptions& options, Transport& transport) {
  Runtime runtime(transport, options.model);
  const Tokenizer* tokenizer = runtime.tokenizer();
  Request request;
  Workload workload;
  on_rank_0(transport, [&] {
    request = request_of(options, runtime);
    if (tokenizer == nullptr) request.return_token_ids = true;
    workload = estimate_workload(runtime.model(), tokenizer, std::span(&request, 1), 1);
  });
  const Placement& placement = runtime.place(options.placement, workload);

  // A bad request is refused before any rank spends time on loading.
  Prepared prepared;
  on_rank_0(transport, [&] {
    prepared = RequestPreparer(runtime.model(), tokenizer, request_limits(placement.plan))
                   .prepare(request);
  });

  return runtime.run([&](Engine& engine) {
    print_answer(engine, request, prepared);
    return ExitStatus::done;
  });
}

}  // namespace spillway
