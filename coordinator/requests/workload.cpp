#include "coordinator/requests/workload.h"

#include <algorithm>

#include "base/error.h"
#include "coordinator/requests/request_limits.h"
#include "coordinator/requests/request_processor.h"

namespace spillway {
namespace {

constexpr int usual_prompt = 64;
// What a plan must allow for unseen prompts and for answers without a limit, in tokens.
constexpr int unseen_prompt = 1024;
constexpr int unlimited_answer = 256;
// For each token of the vocabulary: room for 2,000 masks, in RequestMemory::grammars.
constexpr Bytes memory_for_grammars = 1 * kib;

// Totals over the sequence groups of a sample.
struct Tally {
  std::int64_t requests = 0;
  std::int64_t strategies = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t answer_tokens = 0;
  Bytes expected_memory = 0;
  Workload extremes{.longest_prompt = 1, .longest_answer = 1};

  void add(const PreparedRequest& request, bool limited) {
    const Settings& settings = request.settings;
    const int copies = settings.beams > 1 ? 1 : settings.answers;
    ++requests;
    extremes.sequences = std::max(extremes.sequences, settings.beams);
    expected_memory += request.memory.expected;
    extremes.needed_request_memory = std::max(
        extremes.needed_request_memory, RequestMemory::total_for_claim(request.memory.expected));
    extremes.wanted_request_memory = std::max(
        extremes.wanted_request_memory, RequestMemory::total_for_claim(request.memory.max_bytes));
    for (const PromptPart& part : request.parts) {
      const int prompt = static_cast<int>((part.source.empty() ? part.prefix : part.source).size());
      const int answer = likely_answer(settings, part, prior_answer_length(part));
      strategies += copies;
      prompt_tokens += std::int64_t{copies} * prompt;
      answer_tokens += std::int64_t{copies} * answer;
      const int longest = limited
                              ? part.max_tokens
                              : std::min(part.max_tokens, std::max(unlimited_answer, 2 * answer));
      extremes.longest_prompt = std::max(extremes.longest_prompt, prompt);
      extremes.longest_answer = std::max(extremes.longest_answer, longest);
      extremes.wanted_answer = std::max(extremes.wanted_answer, part.max_tokens);
    }
  }
};

// For a request whose prompt, and perhaps languages, are not known yet.
PreparedRequest placeholder_request(const RequestProcessor& processor, const Model& model,
                                    const Request& request) {
  const int prompt = std::min(usual_prompt, model.context / 2);
  PromptPart part{.source = std::vector<Token>(model.has_encoder() ? prompt : 0),
                  .prefix = std::vector<Token>(model.has_encoder() ? 1 : prompt)};
  const Settings settings = processor.settings(request);
  part.max_tokens = std::min<int>(settings.max_tokens, model.context - std::ssize(part.prefix));
  PreparedRequest imagined{.settings = settings,
                           .parts = {std::move(part)},
                           .prompt_tokens = std::vector<Token>(prompt)};
  imagined.memory = memory_need(request, imagined, model.vocabulary);
  return imagined;
}

}  // namespace

Workload estimate_workload(const Model& model, const Tokenizer* tokenizer,
                           std::span<const Request> sample, std::int64_t requests) {
  const auto show = [&](const auto& visit) { std::ranges::for_each(sample, visit); };
  return estimate_workload(model, tokenizer, RequestSample(show), requests);
}

Workload estimate_workload(const Model& model, const Tokenizer* tokenizer,
                           const RequestSample& sample, std::int64_t requests) {
  const RequestProcessor processor(model, tokenizer, read_checkpoint_settings(model));
  std::int64_t prompts_seen = 0;
  bool has_constraints = false;
  Tally tally;
  sample([&](const Request& request) {
    const bool has_prompt = !std::holds_alternative<std::monostate>(request.prompt);
    prompts_seen += has_prompt;
    has_constraints = has_constraints || request.constraint;
    try {
      tally.add(
          has_prompt ? processor.prepare(request) : placeholder_request(processor, model, request),
          request.max_tokens.has_value());
    } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): its own turn will report it
    }
  });
  if (tally.strategies == 0) {
    tally.add(placeholder_request(processor, model, {.num_beams = 1}), false);
  }

  Workload workload = tally.extremes;
  workload.goal = requests == 1 ? Workload::Goal::latency : Workload::Goal::throughput;
  const double searches_each = static_cast<double>(tally.strategies) / tally.requests;
  workload.requests = static_cast<std::int64_t>(std::clamp(searches_each * requests, 1.0, 1e15));
  workload.prompt_tokens = static_cast<int>(divide_up(tally.prompt_tokens, tally.strategies));
  workload.answer_tokens = std::max<int>(1, divide_up(tally.answer_tokens, tally.strategies));
  // A job keeps as many rows waiting in the engine as could run.
  const Bytes open =
      2 * std::min<std::int64_t>(requests, 1 << 20) * (tally.expected_memory / tally.requests);
  workload.wanted_request_memory =
      std::max(workload.wanted_request_memory, RequestMemory::total_for_claim(open / 3 * 4));
  if (has_constraints) workload.wanted_request_memory += memory_for_grammars * model.vocabulary;
  if (prompts_seen < requests) {
    const int max_prompt = model.has_encoder() ? model.context : model.context - 1;
    workload.longest_prompt =
        std::clamp(std::max(2 * workload.longest_prompt, unseen_prompt), 1, max_prompt);
  }
  return workload;
}

void include_largest(Workload& workload, const Workload& largest) {
  const auto raise = [&](auto Workload::* member) {
    workload.*member = std::max(workload.*member, largest.*member);
  };
  raise(&Workload::sequences);
  raise(&Workload::longest_prompt);
  raise(&Workload::longest_answer);
  raise(&Workload::wanted_answer);
  raise(&Workload::needed_request_memory);
  raise(&Workload::wanted_request_memory);
}

}  // namespace spillway
