#include "coordinator/speculation/speculator.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

constexpr int max_real_rows = 128;
constexpr int max_depth = 48;
constexpr int draft_candidates = 4;
constexpr double negligible_chance = 0.01;
// The first cycle has no measured times to go by.
constexpr int first_drafts = 8;
constexpr double first_chance = 0.1;
// Drafting that has stopped paying off is retried this often, in case the text has changed.
constexpr int cycles_between_tries = 64;

double seconds(auto duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

Speculator::Speculator(Speculation speculation, int step_tokens, KvAllocator& cache)
    : speculation_(std::move(speculation)),
      max_rows_(std::min(step_tokens, max_real_rows)),
      cache_(&cache) {}

bool Speculator::begin(std::span<SequenceGroup* const> groups) {
  if (!speculation_.enabled || std::exchange(sits_one_out_, false) || groups.empty() ||
      std::ssize(groups) >= std::min(max_rows_, cache_->available())) {
    return false;
  }
  active_ = true;
  began_ = speculation_.clock();
  ++cycles_without_draft_;
  for (SequenceGroup* group : groups) {
    const DecodeStrategy& strategy = group->strategy();
    const std::vector<Token>& sequence = strategy.sequences().front();
    const int depth = std::min(max_depth, strategy.part().max_tokens - strategy.generated() - 1);
    DraftTree tree(sequence.back(), depth, acceptance_);
    if (const auto forced = strategy.forced_continuation(); forced.empty()) {
      tree.add_repeat(sequence, strategy.part().source);
    } else {
      tree.add_forced(forced);
    }
    tree.nodes().front().slot = fork(group->decoded_sequence(), sequence.back());
    drafts_.push_back({group, std::move(tree)});
  }
  return true;
}

Slot Speculator::fork(Slot sequence, Token token) {
  const Slot slot = cache_->full.fork_scratch(sequence, token);
  cache_->windowed.assign(slot, pins_);
  return slot;
}

void Speculator::drop(const SequenceGroup& group) {
  const auto found = std::ranges::find(drafts_, &group, &DraftState::group);
  if (found != drafts_.end()) release(*found);
}

// The value of a token in seconds: its recent cost, capped at that of a plain step.
double Speculator::token_seconds() const {
  const int groups = static_cast<int>(drafts_.size());
  return std::min(seconds_ / tokens_, real_cost_.of(groups) / groups);
}

// As many nodes as fit in a step and in the KV cache, each after its parent.
std::vector<Speculator::Row> Speculator::likeliest(bool draft, double min_chance) {
  std::vector<Row> rows;
  for (int owner = 0; owner < std::ssize(drafts_); ++owner) {
    const auto& [group, tree] = drafts_[owner];
    for (int node = 0; group && node < std::ssize(tree.nodes()); ++node) {
      const bool is_likely =
          node == 0 || tree.nodes()[node].chance >= std::max(min_chance, negligible_chance);
      if (is_likely && (!draft || tree.can_draft(node))) rows.push_back({owner, node});
    }
  }
  std::ranges::sort(rows, {}, [&](Row row) { return std::pair(-node_at(row).chance, row.node); });
  int slots = cache_->available();
  const auto end =
      std::ranges::find_if(rows, [&](Row row) { return !node_at(row).slot && --slots < 0; });
  rows.resize(std::min<std::ptrdiff_t>(end - rows.begin(), max_rows_));
  std::ranges::sort(rows, {}, [](Row row) { return std::pair(row.owner, row.node); });
  return rows;
}

// None if a draft step is not worth its time.
std::vector<Speculator::Row> Speculator::rows_to_draft() {
  if (!speculation_.has_draft) return {};
  if (!real_cost_.known())
    return drafts_in_cycle_ < first_drafts ? likeliest(true, first_chance) : std::vector<Row>{};

  const double row_seconds = draft_cost_.per_row() + real_cost_.per_row();
  std::vector<Row> rows = likeliest(true, row_seconds / token_seconds());
  double gain = 0;
  for (const Row row : rows) {
    const bool samples = drafts_[row.owner].group->strategy().settings().sampling.temperature > 0;
    gain += drafts_[row.owner].tree.gain_of_draft(
        row.node, samples ? DraftSource::sampled_draft : DraftSource::greedy_draft);
  }
  const int count = static_cast<int>(rows.size());
  const bool pays = gain * token_seconds() > draft_cost_.of(count) + count * real_cost_.per_row();
  if (!pays && cycles_without_draft_ < cycles_between_tries) rows.clear();
  return rows;
}

std::optional<Step> Speculator::next_step(bool hurry) {
  rows_ = hurry ? std::vector<Row>{} : rows_to_draft();
  drafting_ = !rows_.empty();
  if (drafting_) {
    cycles_without_draft_ = 0;
    ++drafts_in_cycle_;
  } else {
    rows_ = likeliest(false,
                      real_cost_.known() ? real_cost_.per_row() / token_seconds() : first_chance);
  }
  if (rows_.empty()) {
    end_cycle();
    return std::nullopt;
  }
  sent_ = speculation_.clock();
  Step step{.draft = drafting_};
  const Row* previous = nullptr;
  for (const Row& row : rows_) add_row(step, row, std::exchange(previous, &row));
  return step;
}

// The verification step reuses a draft token's slot, and overwrites it.
void Speculator::add_row(Step& step, Row row, const Row* previous) {
  auto& [group, tree] = drafts_[row.owner];
  DraftTree::Node& node = node_at(row);
  if (!node.slot) node.slot = fork(*tree.nodes()[node.parent].slot, node.token);

  std::vector<Token> sequence = group->strategy().sequences().front();
  sequence.pop_back();
  for (const int ancestor : tree.path(row.node)) sequence.push_back(tree.nodes()[ancestor].token);

  const bool same_group = previous && previous->owner == row.owner;
  const bool has_source = group->source_sequence() != empty_sequence;
  if (has_source && !same_group) step.sources.push_back({.sequence = group->source_sequence()});
  if (!same_group || previous->node != node.parent) {
    step.segments.push_back(
        {.sequence = node.parent < 0 ? group->decoded_sequence() : *tree.nodes()[node.parent].slot,
         .source = has_source ? static_cast<int>(step.sources.size()) - 1 : -1});
  }
  Segment& segment = step.segments.back();
  SampleRequest& sample =
      segment.samples.emplace_back(group->strategy().sample_request_after(sequence));
  sample.row = static_cast<int>(segment.tokens.size());
  segment.tokens.push_back(node.token);
  segment.slots.push_back(*node.slot);
  cache_->windowed.list(*node.slot, segment.window_slots);
  if (!step.draft) return;
  sample.logprobs = -1;
  if (sample.sampling.temperature == 0) sample.candidates = draft_candidates;
}

int Speculator::complete(std::span<SampleResult> results) {
  const auto now = speculation_.clock();
  (drafting_ ? draft_cost_ : real_cost_)
      .record(static_cast<int>(rows_.size()), seconds(now - sent_));
  if (drafting_) {
    for (std::size_t at = 0; at < rows_.size(); ++at) {
      drafts_[rows_[at].owner].tree.add_draft(rows_[at].node, results[at]);
    }
    return 0;
  }

  int tokens = 0;
  // A NaN in a draft row may spread to real rows, so a plain step must find where it came from.
  sits_one_out_ = !std::ranges::all_of(results, &SampleResult::finite);
  for (int owner = 0; !sits_one_out_ && owner < std::ssize(drafts_); ++owner) {
    if (drafts_[owner].group) tokens += accept(owner, results);
  }
  constexpr double fading = 0.9;
  tokens_ = tokens_ * fading + std::max(tokens, 1);
  seconds_ = seconds_ * fading + std::max(seconds(now - began_), 1e-9);
  end_cycle();
  return tokens;
}

// Walks down the tree for as long as the model sampled a drafted token.
int Speculator::accept(int owner, std::span<SampleResult> results) {
  auto& [group, tree] = drafts_[owner];
  int tokens = 0;
  for (std::optional<int> node = 0; node && !group->finished(); ++tokens) {
    const auto row = std::ranges::find(rows_, Row{owner, *node});
    if (row == rows_.end()) break;
    SampleResult& sampled = results[row - rows_.begin()];
    const Token token = sampled.token;
    tree.record_acceptance(*node, token, acceptance_);
    group->adopt(*node_at(*row).slot, std::move(sampled));
    node = tree.child(*node, token);
  }
  return tokens;
}

void Speculator::release(DraftState& drafts) {
  for (DraftTree::Node& node : drafts.tree.nodes()) {
    if (node.slot) cache_->full.release(*std::exchange(node.slot, std::nullopt));
  }
  drafts.group = nullptr;
}

void Speculator::end_cycle() {
  for (DraftState& drafts : drafts_) release(drafts);
  drafts_.clear();
  cache_->windowed.unpin(pins_);
  drafts_in_cycle_ = 0;
  active_ = false;
}

}  // namespace spillway
