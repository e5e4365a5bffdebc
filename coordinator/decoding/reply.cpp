#include "coordinator/decoding/reply.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "coordinator/decoding/constrained_answer.h"

namespace spillway {
namespace {

// Chinese and Japanese put nothing between sentences, but their translations may need a space.
std::string_view break_after(std::string_view text, std::string_view original) {
  const bool ends_in_ascii = !text.empty() && text.back() > ' ' && text.back() <= '~';
  return original.empty() && ends_in_ascii ? " " : original;
}

template <typename Items>
Items take_new(const Items& items, std::size_t& taken) {
  return Items(items.begin() + std::exchange(taken, items.size()), items.end());
}

}  // namespace

Reply::Reply(const PreparedRequest& request, const Tokenizer* tokenizer)
    : request_(&request), tokenizer_(tokenizer), open_answers_(request.settings.answers) {
  for (int index = 0; index < open_answers_; ++index) {
    partials_.push_back({.completion = {.index = index,
                                        .text = request.echo,
                                        .prompt_truncated = request.truncated},
                         .stops = StopFilter(request.settings.stop),
                         .parts = std::vector<Backlog>(request.parts.size())});
  }
  if (request.parts.empty()) {
    for (PartialAnswer& partial : partials_) {
      partial.completion.text += partial.stops.push(request.ending);
      finish(partial, FinishReason::stop);
    }
  } else if (request.settings.scores_prompt) {
    unscored_prompt_ = request.prompt_tokens.size();
    add_prompt_score({.token = request.prompt_tokens.front(),
                      .logprob = std::numeric_limits<float>::quiet_NaN()});
  }
}

std::optional<TextStream> Reply::open_text(int part) const {
  if (!tokenizer_) return std::nullopt;
  const std::span<const Token> prefix = request_->parts[part].prefix;
  return TextStream(*tokenizer_, request_->continues_prompt ? prefix : prefix.first(0),
                    request_->settings.decoding);
}

std::string Reply::decode(TextStream& text, Token token) const {
  const Settings& settings = request_->settings;
  if (settings.is_end(token)) return {};
  if (std::ranges::count(settings.hidden_tokens, token) == 0) return text.push(token);
  return text.finish() + hidden_token(token);
}

void Reply::add_prompt_score(const SampleResult& sampled) {
  const PositionLogprobs position = describe(sampled);
  --unscored_prompt_;
  for (PartialAnswer& partial : partials_) {
    partial.completion.logprobs.push_back(position);
    write(partial);
  }
}

void Reply::add(AnswerPlace place, SampleResult sampled, std::optional<FinishReason> ending) {
  PartialAnswer& partial = partials_[place.index];
  partial.parts[place.part].results.push_back(std::move(sampled));
  partial.parts[place.part].ending = ending;
  write(partial);
}

void Reply::fail(std::string reason) {
  if (!error_) error_ = std::move(reason);
}

// Writes the parts in order, up to the first token that has not arrived.
void Reply::write(PartialAnswer& partial) {
  if (unscored_prompt_ > 0) return;
  if (partial.part < 0) begin_part(partial);
  while (!partial.completion.finish_reason) {
    Backlog& backlog = partial.parts[partial.part];
    for (const SampleResult& sampled : backlog.results) {
      write_token(partial, sampled, backlog.ending && &sampled == &backlog.results.back());
      if (partial.completion.finish_reason) return;
    }
    backlog.results.clear();
    if (!backlog.ending) return;

    partial.cut = partial.cut || backlog.ending == FinishReason::length;
    if (partial.text) partial.completion.text += partial.stops.push(partial.text->finish());
    partial.text.reset();
    if (partial.part + 1 == std::ssize(partial.parts)) {
      partial.completion.text += partial.stops.push(request_->ending);
      finish(partial, partial.cut ? FinishReason::length : FinishReason::stop);
    } else if (std::ssize(partial.completion.tokens) >= request_->settings.max_tokens) {
      finish(partial, FinishReason::length);
    } else {
      begin_part(partial);
    }
  }
}

void Reply::begin_part(PartialAnswer& partial) {
  const std::string& lead = request_->parts[++partial.part].lead;
  std::string& text = partial.completion.text;
  text += partial.stops.push(partial.part == 0 ? lead : break_after(text, lead));
  partial.text = open_text(partial.part);
  if (partial.stops.stopped()) finish(partial, FinishReason::stop);
}

void Reply::write_token(PartialAnswer& partial, const SampleResult& sampled, bool is_last) {
  const Settings& settings = request_->settings;
  Completion& completion = partial.completion;
  if (settings.max_tokens == 0) return;
  completion.tokens.push_back(sampled.token);
  if (settings.logprobs >= 0) completion.logprobs.push_back(describe(sampled));
  const bool is_reasoning =
      request_->grammar && constrained_tokens(*request_, completion.tokens).value_or(0) == 0;
  if (partial.text && !is_reasoning) {
    completion.text += partial.stops.push(decode(*partial.text, sampled.token));
    if (sampled.token == tokenizer_->unknown_token() && !settings.is_end(sampled.token)) {
      ++completion.unknown_tokens;
    }
  }
  if (partial.stops.stopped() ||
      (!is_last && std::ssize(completion.tokens) >= settings.max_tokens)) {
    finish(partial, FinishReason::length);
  }
}

// A stop string overrules `reason`, unless an earlier sentence was cut.
void Reply::finish(PartialAnswer& partial, FinishReason reason) {
  std::string& text = partial.completion.text;
  if (partial.text) text += partial.stops.push(partial.text->finish());
  text += partial.stops.finish();
  if (partial.stops.stopped()) reason = partial.cut ? FinishReason::length : FinishReason::stop;
  partial.completion.finish_reason = reason;
  --open_answers_;
}

PositionLogprobs Reply::describe(const SampleResult& sampled) const {
  const auto named = [&](Token token, float logprob) {
    std::string bytes =
        tokenizer_ ? tokenizer_->token_bytes(token) : "token_id:" + std::to_string(token);
    return TokenLogprob{token, std::move(bytes), logprob};
  };
  PositionLogprobs position{.chosen = named(sampled.token, sampled.logprob)};
  position.top.reserve(sampled.top.size());
  for (const auto& [token, logprob] : sampled.top) position.top.push_back(named(token, logprob));
  return position;
}

std::vector<Completion> Reply::take_deltas() {
  std::vector<Completion> deltas;
  if (unscored_prompt_ > 0) return deltas;
  for (PartialAnswer& partial : partials_) {
    const Completion& whole = partial.completion;
    auto& streamed = partial.streamed;
    if (streamed.ending || (streamed.tokens == whole.tokens.size() && !whole.finish_reason))
      continue;
    streamed.ending = whole.finish_reason.has_value();
    deltas.push_back({.index = whole.index,
                      .text = take_new(whole.text, streamed.text),
                      .tokens = take_new(whole.tokens, streamed.tokens),
                      .logprobs = take_new(whole.logprobs, streamed.logprobs),
                      .finish_reason = whole.finish_reason,
                      .prompt_truncated = streamed.ending && whole.prompt_truncated,
                      .unknown_tokens = streamed.ending ? whole.unknown_tokens : 0});
  }
  return deltas;
}

Answer Reply::take_answer() {
  Answer answer{.prompt_tokens = request_->prompt_tokens};
  for (PartialAnswer& partial : partials_)
    answer.completions.push_back(std::move(partial.completion));
  return answer;
}

}  // namespace spillway
