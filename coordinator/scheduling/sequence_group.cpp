#include "coordinator/scheduling/sequence_group.h"

#include <algorithm>
#include <span>
#include <utility>

#include "coordinator/decoding/inherit.h"

namespace spillway {

SequenceGroup::SequenceGroup(std::unique_ptr<DecodeStrategy> strategy, KvAllocator& cache)
    : strategy_(std::move(strategy)),
      cache_(&cache),
      chains_(1),
      next_sample_position_(strategy_->first_sampled_position()),
      results_(1) {}

// Decoder tokens hang below their source in the prefix tree, since their keys depend on it.
Slot SequenceGroup::last_of(const Chain& chain) const {
  if (!chain.empty()) return chain.back();
  return source_.empty() ? PrefixTree::root : source_.back();
}

void SequenceGroup::reuse_slots() {
  Chain& chain = chains_[sequences_sent_];
  const std::size_t known = chain.size();
  if (chain.empty()) fork_from_sibling();
  if (may_follow_ && source_.empty()) follow_prefix();
  if (chain.size() == known) return;

  const std::size_t resumable = cache_->windowed.resumable_length(chain, known);
  supersedes_ = resumable < chain.size();
  if (supersedes_) {
    if (resumable > 0) cache_->full.share(chain[resumable - 1]);
    cache_->full.release(chain.back());
    chain.resize(resumable);
  }
  cache_->windowed.pin(chain, pins_);
}

void SequenceGroup::follow_prefix() {
  const std::vector<Token>& tokens = strategy_->sequences()[sequences_sent_];
  Chain& chain = chains_[sequences_sent_];
  while (std::ssize(chain) < next_sample_position_) {
    const auto slot = cache_->full.follow(last_of(chain), tokens[chain.size()]);
    if (!slot) return;
    chain.push_back(*slot);
    has_followed_ = true;
  }
}

// Recomputed beams must share their common prefix again, or they might not fit.
void SequenceGroup::fork_from_sibling() {
  const auto& sequences = strategy_->sequences();
  std::span<const Slot> longest;
  for (std::size_t sibling = 0; sibling < chains_.size(); ++sibling) {
    const auto known =
        std::span(sequences[sibling])
            .first(std::min<std::size_t>(chains_[sibling].size(), next_sample_position_));
    const std::size_t common =
        std::ranges::mismatch(known, sequences[sequences_sent_]).in1 - known.begin();
    if (common > longest.size()) longest = std::span(chains_[sibling]).first(common);
  }
  if (longest.empty()) return;
  cache_->full.share(longest.back());
  chains_[sequences_sent_].assign(longest.begin(), longest.end());
}

SequenceGroup::Need SequenceGroup::prepare() {
  const int source = static_cast<int>(strategy_->part().source.size() - source_.size());
  const std::size_t known = chains_[sequences_sent_].size();
  if (source == 0) reuse_slots();
  if (chains_[sequences_sent_].size() != known) slide_window();
  return {.min_tokens = source + 1, .all = tokens_ready()};
}

int SequenceGroup::tokens_ready() const {
  if (sequences_ready() == 0) return 0;
  std::size_t tokens = strategy_->part().source.size() - source_.size();
  for (std::size_t sequence = sequences_sent_; sequence < chains_.size(); ++sequence) {
    tokens += strategy_->sequences()[sequence].size() - chains_[sequence].size();
  }
  return static_cast<int>(tokens);
}

int SequenceGroup::add_to(Step& step, int tokens, std::vector<int>& targets) {
  if (!std::exchange(started_, true)) reused_tokens_ = static_cast<int>(chains_.front().size());
  int left = tokens;
  const bool has_source = !strategy_->part().source.empty();
  if (has_source) {
    add_source(step);
    left -= static_cast<int>(step.sources.back().tokens.size());
  }
  while (left > 0 && sequences_ready() > 0) {
    reuse_slots();  // which may take up idle slots that were counted as available
    const int num_tokens = std::min(left, cache_->available());
    if (num_tokens == 0) break;
    Segment& segment = step.segments.emplace_back(next_segment(num_tokens, targets));
    if (has_source) segment.source = static_cast<int>(step.sources.size()) - 1;
    left -= static_cast<int>(segment.tokens.size());
  }
  return tokens - left;
}

void SequenceGroup::add_source(Step& step) {
  Source& source = step.sources.emplace_back();
  if (source_.empty()) {
    source.tokens = strategy_->part().source;
    source_.reserve(source.tokens.size());
    for (const Token token : source.tokens)
      source_.push_back(cache_->full.append(last_of({}), token));
    source.slots = source_;
  }
  source.sequence = source_.back();
}

Segment SequenceGroup::next_segment(int tokens, std::vector<int>& targets) {
  const std::vector<Token>& sequence = strategy_->sequences()[sequences_sent_];
  Chain& chain = chains_[sequences_sent_];
  const int length = static_cast<int>(sequence.size());
  const int first = static_cast<int>(chain.size());
  const int end = first + std::min(tokens, length - first);

  Segment segment{.tokens = {sequence.begin() + first, sequence.begin() + end},
                  .sequence = chain.empty() ? empty_sequence : chain.back()};
  if (chain.empty()) cache_->full.share(last_of(chain));
  for (const Token token : segment.tokens) {
    chain.push_back(cache_->full.append(last_of(chain), token, std::exchange(supersedes_, false)));
    cache_->windowed.assign(chain.back(), pins_);
    cache_->windowed.list(chain.back(), segment.window_slots);
  }
  segment.slots.assign(chain.begin() + first, chain.end());

  for (; next_sample_position_ < end; ++next_sample_position_) {
    segment.samples.emplace_back(strategy_->sample_request(sequences_sent_, next_sample_position_))
        .row = next_sample_position_ - first;
    targets.push_back(next_sample_position_ + 1 == length ? sequences_sent_ : prompt_score);
  }
  if (end == length) {
    ++sequences_sent_;
    next_sample_position_ = length - 1;
  }
  return segment;
}

bool SequenceGroup::receive(int target, SampleResult sampled) {
  if (!sampled.finite) {
    for (const Chain& chain : chains_) cache_->full.withdraw(last_of(chain));
  }
  if (target == prompt_score) {
    strategy_->score_prompt(sampled);
    return false;
  }
  results_[target] = std::move(sampled);
  if (++results_received_ < std::ssize(results_) || start_over()) return false;
  end_round();
  return true;
}

// A NaN spreads to the earlier tokens of its chunk, so it may have come from another request
// through the prefix cache. Such a group gets one retry, with slots of its own.
bool SequenceGroup::start_over() {
  if (!has_followed_ || std::ranges::all_of(results_, &SampleResult::finite)) return false;
  release();
  has_followed_ = may_follow_ = false;
  sequences_sent_ = results_received_ = 0;
  return true;
}

bool SequenceGroup::is_decoding() const {
  return strategy_->settings().beams == 1 && sequences_sent_ == 0 && !chains_.front().empty() &&
         chains_.front().size() + 1 == strategy_->sequences().front().size() &&
         next_sample_position_ == std::ssize(chains_.front());
}

void SequenceGroup::adopt(Slot slot, SampleResult sampled) {
  cache_->full.publish(slot);
  cache_->full.share(slot);
  cache_->full.release(chains_.front().back());
  chains_.front().push_back(slot);
  results_.front() = std::move(sampled);
  end_round();
}

void SequenceGroup::end_round() {
  const std::vector<int> parents = strategy_->advance(results_);
  for (const int parent : parents) {
    if (!chains_[parent].empty()) cache_->full.share(chains_[parent].back());
  }
  for (const Chain& chain : chains_) {
    if (!chain.empty()) cache_->full.release(chain.back());
  }
  chains_ = inherit(std::move(chains_), parents);
  results_.resize(chains_.size());
  sequences_sent_ = results_received_ = 0;
  if (!finished()) next_sample_position_ = strategy_->first_sampled_position();
}

void SequenceGroup::release() {
  for (Chain& chain : chains_) {
    if (!chain.empty()) cache_->full.release(chain.back());
    chain = {};
  }
  cache_->full.release(last_of({}));
  source_ = {};
  cache_->windowed.unpin(pins_);
}

void SequenceGroup::slide_window() {
  cache_->windowed.unpin(pins_);
  for (const Chain& chain : chains_) cache_->windowed.pin(chain, pins_);
}

int SequenceGroup::slots_at(int answer_tokens) const {
  const PromptPart& part = strategy_->part();
  // Beams mostly differ in their last few tokens: about a quarter of an answer.
  const int other_beams = (strategy_->settings().beams - 1) * (answer_tokens / 4 + 1);
  return static_cast<int>(part.source.size() + part.prefix.size()) + answer_tokens + other_beams;
}

int SequenceGroup::slots_to_come(int answer_tokens) const {
  const PromptPart& part = strategy_->part();
  const int held = static_cast<int>(source_.size() + chains_.back().size());
  const int answered =
      static_cast<int>(chains_.back().size()) - static_cast<int>(part.prefix.size());
  return std::max(0, slots_at(answer_tokens) - (answered > 0 ? slots_at(answered) : held));
}

}  // namespace spillway
