#include "coordinator/requests/memory_need.h"

#include <algorithm>
#include <variant>

#include "coordinator/requests/prepared_request.h"
#include "coordinator/requests/request.h"

namespace spillway {
namespace {

// Each counts every copy, the slack of growing vectors, and the reply's JSON as values and text.
constexpr Bytes request_bytes = 3 * kib;
constexpr Bytes part_bytes = 256;
constexpr Bytes answer_bytes = 1 * kib;
constexpr Bytes sequence_bytes = 768;
constexpr Bytes prompt_token_bytes = 16;
constexpr Bytes context_token_bytes = 28;  // per sequence: its id and slot, here and in a step
constexpr Bytes answer_token_bytes = 48;
constexpr Bytes backlog_token_bytes = 128;  // of a sentence that waits for an earlier one
constexpr Bytes listed_id_bytes = 56;
constexpr Bytes logprob_bytes = 256;
constexpr Bytes bias_bytes = 56;
constexpr Bytes text_copies = 4;
constexpr Bytes mask_copies = 3;  // in a step, in its message, and in the worker
constexpr Bytes matcher_bytes = 16 * kib;
constexpr Bytes matched_token_bytes = 1 * kib;  // the parser's states after each of its bytes

Bytes prompt_text_bytes(const Request& request) {
  if (const auto* text = std::get_if<std::string>(&request.prompt)) return std::ssize(*text);
  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (!chat) return 0;
  return std::ssize(chat->messages) + std::ssize(request.chat_template_kwargs) +
         (request.system ? std::ssize(*request.system) : 0);
}

}  // namespace

MemoryNeed memory_need(const Request& request, const PreparedRequest& prepared, int vocabulary) {
  const Settings& settings = prepared.settings;
  const Bytes answers = settings.answers;
  const Bytes strategies = settings.beams > 1 ? 1 : answers;  // for each part
  const Bytes sequences = strategies * settings.beams;
  const Bytes parts = std::ssize(prepared.parts);
  const Bytes prompt = std::ssize(prepared.prompt_tokens);
  const Bytes biases = std::ssize(settings.penalties.biases) * bias_bytes;
  const Bytes position = settings.logprobs < 0 ? 0 : (settings.logprobs + 2) * logprob_bytes;
  const Bytes listed = request.return_token_ids == true ? listed_id_bytes : 0;

  MemoryNeed need;
  need.waiting = request_bytes + text_copies * prompt_text_bytes(request) + 2 * biases +
                 std::ssize(prepared.echo) + parts * part_bytes + prompt * prompt_token_bytes;
  for (const std::string& stop : settings.stop) need.waiting += text_copies * std::ssize(stop);

  need.fixed = need.waiting + parts * sequences * (sequence_bytes + biases) +
               answers * (answer_bytes + text_copies * std::ssize(prepared.echo) +
                          prompt * (listed + (settings.scores_prompt ? position : 0)));
  const Bytes kept = settings.beams > 1 ? answers : 1;
  need.per_round =
      settings.beams * (context_token_bytes + (settings.beams > 1 ? position / 4 : 0)) +
      kept * (answer_token_bytes + listed + position + (parts > 1 ? backlog_token_bytes : 0));

  if (request.constraint) {
    // A matcher has a mask of its own for scratch. GrammarCache bounds the compiled grammars.
    const Bytes mask = divide_up(vocabulary, 8);
    const Bytes source = std::ssize(request.constraint->text);
    need.waiting += source;
    need.fixed += source + strategies * (matcher_bytes + mask) + sequences * mask_copies * mask;
    need.per_round += matched_token_bytes;
  }

  for (const PromptPart& part : prepared.parts) {
    need.fixed += (sequences * std::ssize(part.prefix) + strategies * std::ssize(part.source)) *
                  context_token_bytes;
    // Log-probabilities could outgrow MemorySemaphore's spare quarter, so they are claimed in full.
    const bool in_full = settings.logprobs >= 0 && settings.names_max_tokens();
    need.min_bytes += certain_answer(settings, part);
    need.expected +=
        in_full ? part.max_tokens : likely_answer(settings, part, prior_answer_length(part));
    need.max_bytes += part.max_tokens;
  }
  for (Bytes* bytes : {&need.min_bytes, &need.expected, &need.max_bytes}) {
    *bytes = need.fixed + *bytes * strategies * need.per_round;
  }
  return need;
}

}  // namespace spillway
