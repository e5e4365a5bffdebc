#include "coordinator/decoding/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

#include "coordinator/decoding/inherit.h"

namespace spillway {

BeamSearch::BeamSearch(Reply& reply, int part) : DecodeStrategy(reply, {.part = part}) {
  beams_.push_back({.text = settings().stop.empty() ? std::nullopt : reply.open_text(part),
                    .stops = StopFilter(settings().stop)});
}

void BeamSearch::complete(SampleRequest& sample, int /*generated*/) const {
  sample.candidates = candidates();
  sample.renormalize = settings().checkpoint->renormalize;
}

// Enough to continue every beam, even if each one's best tokens are all end tokens.
int BeamSearch::candidates() const {
  const int end_tokens =
      static_cast<int>(settings().checkpoint->end_tokens.size() + settings().stop_tokens.size());
  return std::max(2, 1 + end_tokens) * settings().beams;
}

float BeamSearch::per_token(float score, int tokens) const {
  return score / static_cast<float>(std::pow(tokens, settings().length_penalty));
}

std::vector<int> BeamSearch::extend(std::span<SampleResult> results) {
  const std::vector<Extension> extensions = best_extensions(results);
  std::vector<Beam> beams;
  std::vector<int> parents;
  std::vector<Token> tokens;
  for (int rank = 0; rank < std::ssize(extensions) && std::ssize(beams) < settings().beams;
       ++rank) {
    const Extension& extension = extensions[rank];
    Beam beam = grow(extension, results[extension.parent]);
    const auto ending =
        beam.stops.stopped() ? FinishReason::stop : ending_with(extension.candidate.token);
    if (!ending) {
      beams.push_back(std::move(beam));
      parents.push_back(extension.parent);
      tokens.push_back(extension.candidate.token);
    } else if (rank < settings().beams) {
      keep_finished(extension, std::move(beam), *ending);
    }
  }
  beams_ = std::move(beams);
  sequences_ = inherit(std::move(sequences_), parents);
  for (std::size_t beam = 0; beam < tokens.size(); ++beam) sequences_[beam].push_back(tokens[beam]);

  if (can_improve()) return parents;
  write_answers();
  sequences_.clear();
  return {};
}

std::vector<BeamSearch::Extension> BeamSearch::best_extensions(
    std::span<const SampleResult> results) const {
  std::vector<Extension> extensions;
  extensions.reserve(results.size() * candidates());
  for (int parent = 0; parent < std::ssize(results); ++parent) {
    for (Candidate candidate : results[parent].candidates) {
      candidate.score += beams_[parent].score;
      extensions.push_back({parent, candidate});
    }
  }
  const auto order = [](const Extension& extension) {
    return std::tuple(-extension.candidate.score, extension.parent, extension.candidate.token);
  };
  const auto kept = std::min<std::ptrdiff_t>(candidates(), std::ssize(extensions));
  std::ranges::partial_sort(extensions, extensions.begin() + kept, {}, order);
  extensions.resize(kept);
  return extensions;
}

BeamSearch::Beam BeamSearch::grow(const Extension& extension, const SampleResult& sampled) const {
  const Candidate& candidate = extension.candidate;
  Beam beam = beams_[extension.parent];
  beam.score = candidate.score;
  if (settings().logprobs >= 0) {
    beam.results.push_back(std::make_shared<const SampleResult>(
        SampleResult{.token = candidate.token, .logprob = candidate.logprob, .top = sampled.top}));
  }
  if (beam.text) beam.stops.push(reply_->decode(*beam.text, candidate.token));
  return beam;
}

void BeamSearch::keep_finished(const Extension& extension, Beam beam, FinishReason reason) {
  const std::vector<Token>& sequence = sequences_[extension.parent];
  Finished finished{.score = per_token(beam.score, generated() + 1),
                    .tokens = {sequence.end() - generated(), sequence.end()},
                    .results = std::move(beam.results),
                    .reason = reason};
  finished.tokens.push_back(extension.candidate.token);
  const auto place =
      std::ranges::upper_bound(finished_, finished.score, std::greater{}, &Finished::score);
  finished_.insert(place, std::move(finished));
  if (std::ssize(finished_) > settings().beams) finished_.pop_back();
}

bool BeamSearch::can_improve() const {
  if (beams_.empty()) return false;
  if (std::ssize(finished_) < settings().beams) return true;
  if (settings().early_stopping == EarlyStopping::at_once) return false;
  const bool may_gain_by_length =
      settings().early_stopping == EarlyStopping::never && settings().length_penalty > 0;
  const int length = may_gain_by_length ? part().max_tokens : generated() + 1;
  return per_token(beams_.front().score, length) > finished_.back().score;
}

void BeamSearch::write_answers() {
  for (int index = 0; index < settings().answers; ++index) {
    // Forced tokens can leave fewer different answers than were asked for.
    const Finished& answer = finished_[std::min<std::size_t>(index, finished_.size() - 1)];
    for (std::size_t at = 0; at < answer.tokens.size(); ++at) {
      const bool is_last = at + 1 == answer.tokens.size();
      reply_->add(
          {index, place_.part},
          answer.results.empty() ? SampleResult{.token = answer.tokens[at]} : *answer.results[at],
          is_last ? std::optional(answer.reason) : std::nullopt);
    }
  }
}

}  // namespace spillway
