#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "coordinator/requests/workload.h"
#include "runtime/placement.h"
#include "transport/collective.h"

namespace spillway {
namespace {

// A default length is clamped to the context length, but an explicit one is refused.
void check_lengths(const Model& model, const PlanOptions& options, const Workload& workload) {
  for (const auto& [option, tokens] : {std::pair("--prompt-tokens", options.prompt_tokens),
                                       std::pair("--answer-tokens", options.answer_tokens)}) {
    if (tokens > model.context) {
      refuse("{} {} is more than the {}-token context length of {}", option, tokens, model.context,
             model.name);
    }
  }
  const int answer = std::max<int>(options.answer_tokens, 1);
  if (!model.has_encoder() && answer > model.context - workload.prompt_tokens) {
    refuse(
        "a prompt of {} tokens and an answer of {} exceed the {}-token context length of {}; "
        "lower --prompt-tokens or --answer-tokens",
        workload.prompt_tokens, answer, model.context, model.name);
  }
}

Workload workload_to_plan(const Model& model, const PlanOptions& options) {
  const std::int64_t requests = options.requests > 0 ? options.requests : Workload().requests;
  Workload workload = estimate_workload(model, nullptr, std::span(&options.defaults, 1), requests);
  if (options.prompt_tokens > 0)
    workload.prompt_tokens = workload.longest_prompt = options.prompt_tokens;
  if (options.answer_tokens > 0)
    workload.answer_tokens = workload.longest_answer = options.answer_tokens;
  check_lengths(model, options, workload);
  return workload;
}

}  // namespace

ExitStatus execute(const PlanOptions& options, Transport& transport) {
  Model model;
  if (transport.rank() != 0) set_log_level(LogLevel::error);  // all would log the same messages
  together(transport, [&] { model = model_to_plan(options.model); });
  Workload workload;
  on_rank_0(transport, [&] { workload = workload_to_plan(model, options); });
  const auto explanation =
      explain_placement(transport, model, options.placement, workload, options.cluster);
  on_rank_0(transport, [&] {
    const Report report = explanation->advised_report();
    const std::string& draft = explanation->draft;
    if (!options.html.empty()) write_file(options.html, report_page(report));
    print_result(options.json ? report_json(report) : report_text(report));
    if (draft.empty()) return;
    if (options.json) return note("{}", draft);  // a saved plan has no draft
    print_result(fmt::format("draft       {}\n", draft));
  });
  return ExitStatus::done;
}

}  // namespace spillway
