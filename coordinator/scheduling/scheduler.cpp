#include "coordinator/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "coordinator/scheduling/step_shares.h"

namespace spillway {
namespace {

// Of this many urgent places that fall free, one goes to a patient task, so that none starves.
constexpr int departures_per_promotion = 5;

// Batch rows share a step with the urgent requests as if they were one request.
constexpr std::uint64_t batch_rows = std::numeric_limits<std::uint64_t>::max();

KvAllocator make_allocator(const Capacity& capacity) {
  const Pipeline& pipeline = capacity.pipeline;
  const bool has_own_slots = pipeline.window_slots() < pipeline.cache_slots;
  return {{pipeline.cache_slots, !capacity.has_encoder},
          {has_own_slots ? capacity.window : 0, pipeline.window_slots()}};
}

}  // namespace

Scheduler::Scheduler(const Capacity& capacity)
    : capacity_(capacity),
      cache_(make_allocator(capacity)),
      speculator_(capacity.speculation, capacity.pipeline.step_tokens, cache_) {}

Scheduler::GroupId Scheduler::add(std::unique_ptr<DecodeStrategy> strategy, std::uint64_t owner,
                                  bool interactive) {
  // An urgent request's Nth search stands beside the Nth request after it, so that the sentences
  // of a long text hold nobody up.
  if (std::exchange(last_owner_, owner) != owner) next_position_ = owners_++;
  const Turn turn{.is_batch = !interactive,
                  .position = interactive ? next_position_++ : 0,
                  .arrival = arrivals_++};
  const GroupId id = turn.arrival;
  waiting_.emplace(turn, Entry{id, owner, SequenceGroup(std::move(strategy), cache_)});
  turns_.emplace(id, turn);
  return id;
}

void Scheduler::promote_one(Turn vacancy) {
  for (Line* line : {&running_, &waiting_}) {
    const auto first_batch_row = line->lower_bound({.is_batch = true});
    if (first_batch_row == line->end()) continue;
    auto node = line->extract(first_batch_row);
    turns_[node.mapped().id] = node.key() = vacancy;
    line->insert(std::move(node));
    return;
  }
}

void Scheduler::remove(GroupId id) {
  const auto turn = turns_.extract(id);
  if (!turn) return;
  if (auto node = running_.extract(turn.mapped())) {
    speculator_.drop(node.mapped().group);
    node.mapped().group.release();
    if (!node.key().is_batch && ++interactive_departures_ % departures_per_promotion == 0) {
      vacancies_.push_back(node.key());
    }
  }
  waiting_.erase(turn.mapped());
}

std::size_t Scheduler::running_owners() const {
  std::vector<std::uint64_t> owners;
  for (const auto& [turn, entry] : running_) {
    if (owners.empty() || owners.back() != entry.owner) owners.push_back(entry.owner);
  }
  std::ranges::sort(owners);
  return std::ranges::unique(owners).begin() - owners.begin();
}

int Scheduler::expected_answer(const SequenceGroup& group) const {
  const DecodeStrategy& strategy = group.strategy();
  const int usual = static_cast<int>(answer_scale_ * prior_answer_length(strategy.part()));
  // An answer that has outrun the guess is expected to go on a while.
  return likely_answer(strategy.settings(), strategy.part(),
                       std::max(usual, strategy.generated() + usual / 8 + 1));
}

void Scheduler::admit() {
  for (const Turn vacancy : std::exchange(vacancies_, {})) promote_one(vacancy);
  if (waiting_.empty()) return;
  // An urgent task need only fit beside those ahead of it, since it can push the others out.
  struct Budget {
    std::int64_t slots;
    std::int64_t sequences;
    std::int64_t window_slots;
    int window;

    // `all_slots` is what the group will hold, and `more_slots` what it has yet to take of those.
    bool take(const SequenceGroup& group, int all_slots, int more_slots) {
      const int beams = group.strategy().settings().beams;
      slots -= more_slots;
      sequences -= beams;
      window_slots -= std::min(all_slots, beams * window);
      return slots >= 0 && sequences >= 0 && window_slots >= 0;
    }
  };
  const std::int64_t rows =
      std::int64_t{capacity_.pipeline.steps_in_flight} * capacity_.pipeline.step_tokens;
  const WindowAllocator& windowed = cache_.windowed;
  const int for_prefill = std::min(capacity_.pipeline.step_tokens, windowed.capacity() / 4);
  Budget all{cache_.full.available(), rows, windowed.capacity() - for_prefill, windowed.window()};
  Budget interactive = all;
  interactive.slots = cache_.full.capacity();
  for (const auto& [turn, entry] : running_) {
    const int answer = expected_answer(entry.group);
    all.take(entry.group, entry.group.slots_at(answer), entry.group.slots_to_come(answer));
  }

  auto ahead = running_.begin();
  const bool first_in_line = running_.empty() || waiting_.begin()->first < running_.begin()->first;
  std::int64_t source_tokens = 0;
  auto end = waiting_.begin();
  for (; end != waiting_.end(); ++end) {
    const SequenceGroup& group = end->second.group;
    const int slots = group.slots_at(expected_answer(group));
    const bool fits = all.take(group, slots, slots);
    for (; !end->first.is_batch && ahead != running_.end() && ahead->first < end->first; ++ahead) {
      const SequenceGroup& earlier = ahead->second.group;
      const int held = earlier.slots_at(expected_answer(earlier));
      interactive.take(earlier, held, held);
    }
    const bool fits_ahead = !end->first.is_batch && interactive.take(group, slots, slots);
    if (!fits && !fits_ahead && !(first_in_line && end == waiting_.begin())) break;
    source_tokens += std::ssize(group.strategy().part().source);
  }

  // A step that encodes reads the encoder too, which pays only for a wave of sources.
  const bool is_trickle =
      capacity_.paged && capacity_.has_encoder && !first_in_line && end != waiting_.end() &&
      waiting_.begin()->first.is_batch &&
      source_tokens < std::min(capacity_.pipeline.step_tokens / 2, cache_.full.capacity() / 8);
  if (is_trickle) return;
  while (waiting_.begin() != end) running_.insert(waiting_.extract(waiting_.begin()));
}

// The most that the next step takes. Nothing if the pipeline holds every micro-batch already.
std::optional<MicroBatches> Scheduler::next_share() const {
  std::int64_t sequences = 0;
  bool has_prompts = false;
  for (const auto& [turn, entry] : running_) {
    sequences += entry.group.strategy().settings().beams;
    has_prompts = has_prompts || entry.group.tokens_ready() > entry.group.sequences_ready();
  }
  const MicroBatches share =
      split_into_micro_batches(capacity_.pipeline, capacity_.ranks, sequences);
  if (std::ssize(in_flight_) >= share.count && !has_prompts) return std::nullopt;
  return share;
}

// Empty if tasks simply fill the step in order.
Scheduler::OwnerShares Scheduler::owner_shares(int tokens) const {
  if (!favors_latency_) return {};
  OwnerShares shares;  // first, the owner's place in `demands`
  std::vector<Demand> demands;
  for (const auto& [turn, entry] : running_) {
    const auto [place, is_new] =
        shares.try_emplace(turn.is_batch ? batch_rows : entry.owner, demands.size());
    if (is_new) demands.push_back({.is_batch = turn.is_batch});
    Demand& demand = demands[place->second];
    demand.tokens = std::min(demand.tokens + entry.group.tokens_ready(), 1 << 30);
    demand.sequences += entry.group.strategy().settings().beams;
    demand.generated = std::max(demand.generated, entry.group.strategy().generated());
  }
  // A paged step takes as long however few its rows, so it is shared but never shortened.
  const auto granted =
      share_step(demands, capacity_.paged ? tokens : capacity_.balanced_rows, tokens);
  for (auto& [owner, share] : shares) share = granted[share];
  return shares;
}

// Takes slots from the end of the line, up to `place`. Returns how many of `slots` are available.
int Scheduler::make_room(Line::iterator place, int slots) {
  while (cache_.available() < slots && std::next(place) != running_.end()) {
    auto node = running_.extract(std::prev(running_.end()));
    node.mapped().group.release();
    if (node.mapped().counted) ++counts_.preemptions;
    waiting_.insert(std::move(node));
  }
  return std::min(slots, cache_.available());
}

std::optional<Step> Scheduler::next_step() {
  // Guesses depend on the step before, so those steps go through the pipeline alone.
  const int max_in_flight = speculator_.active() ? 1 : capacity_.pipeline.steps_in_flight;
  if (std::ssize(in_flight_) >= max_in_flight) return std::nullopt;
  if (cache_.windowed.window() > 0) {
    for (auto& [turn, entry] : running_) entry.group.slide_window();
  }
  std::optional<Step> step;
  if (speculator_.active() || start_speculating()) {
    step = speculator_.next_step(/*hurry=*/!waiting_.empty());
    if (step) in_flight_.emplace_back();
  }
  if (!step) step = plain_step();
  if (step) step->id = counts_.steps++;
  return step;
}

// Only when steps have rows to spare, and no stage is left idle that would otherwise work.
bool Scheduler::start_speculating() {
  const std::size_t max_groups =
      capacity_.pipeline.steps_in_flight == 1 ? Speculator::max_groups : 1;
  if (!in_flight_.empty() || !waiting_.empty() || running_.size() > max_groups) return false;
  std::vector<SequenceGroup*> groups;
  for (auto& [turn, entry] : running_) {
    if (!entry.counted || !entry.group.is_decoding()) return false;
    groups.push_back(&entry.group);
  }
  return speculator_.begin(groups);
}

std::optional<Step> Scheduler::plain_step() {
  admit();
  const std::optional<MicroBatches> share = next_share();
  if (!share) return std::nullopt;
  int sequences_left = share->sequences;
  int tokens_left = share->tokens;
  int beyond_share = capacity_.pipeline.step_tokens - tokens_left;
  OwnerShares shares = owner_shares(tokens_left);

  Step step;
  Sent sent;
  for (auto place = running_.begin(); place != running_.end() && sequences_left > 0; ++place) {
    Entry& entry = place->second;
    if (entry.group.sequences_ready() == 0) continue;
    int unshared = tokens_left + beyond_share;
    int& owner_left =
        shares.empty() ? unshared : shares.at(place->first.is_batch ? batch_rows : entry.owner);
    if (owner_left <= 0 && !shares.empty()) continue;
    const SequenceGroup::Need need = entry.group.prepare();
    // A step's first source may exceed the share, or a long one would wait for the answers ahead.
    if (need.minimum > 1) {
      tokens_left = std::clamp(need.minimum, tokens_left, tokens_left + beyond_share);
      beyond_share = 0;
    }
    const int wanted =
        std::min({need.all, tokens_left,
                  std::max(std::min(owner_left, cache_.windowed.available()), need.minimum)});
    // Nobody overtakes, or a long source might never find room.
    if (wanted < need.minimum) break;
    const int tokens = make_room(place, wanted);
    if (tokens < need.minimum) {
      if (place == running_.begin()) overflow_ = {entry.owner, entry.group.strategy().generated()};
      break;
    }
    const int added = entry.group.add_to(step, tokens, sent.questions);
    tokens_left -= added;
    owner_left -= added;
    // A chunk of a long prompt leaves its place in the micro-batch to the requests behind it.
    if (shares.empty() || sent.questions.size() > sent.groups.size()) {
      sequences_left -= entry.group.strategy().settings().beams;
    }
    sent.groups.resize(sent.questions.size(), entry.id);
    count_start(entry);
  }
  if (step.segments.empty()) return std::nullopt;
  in_flight_.push_back(std::move(sent));
  return step;
}

void Scheduler::count_start(Entry& entry) {
  if (std::exchange(entry.counted, true)) return;
  const Part& part = entry.group.strategy().part();
  counts_.prompt_tokens += std::ssize(part.source.empty() ? part.prefix : part.source);
  counts_.reused_prompt_tokens += entry.group.reused_tokens();
  counts_.generated_tokens += entry.group.strategy().generated();
}

void Scheduler::report(Entry& entry, std::vector<Progress>& progress) {
  if (progress.empty() || progress.back().owner != entry.owner) progress.push_back({entry.owner});
  const int rounds = entry.group.strategy().generated();
  progress.back().rounds += rounds - std::exchange(entry.reported_rounds, rounds);
}

std::vector<Scheduler::Progress> Scheduler::complete(StepResult result) {
  if (in_flight_.empty() || result.step != counts_.steps - std::ssize(in_flight_)) {
    fail("the result of step {} is not the one that was due", result.step);
  }
  const Sent sent = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (speculator_.active()) return complete_speculation(std::move(result));

  std::vector<Progress> progress;
  for (std::size_t sample = 0; sample < sent.groups.size(); ++sample) {
    const auto turn = turns_.find(sent.groups[sample]);
    if (turn == turns_.end()) continue;
    const auto running = running_.find(turn->second);
    Entry& entry = running != running_.end() ? running->second : waiting_.at(turn->second);
    const bool round_ended =
        entry.group.receive(sent.questions[sample], std::move(result.results.at(sample)));
    report(entry, progress);
    if (!round_ended) continue;
    ++counts_.generated_tokens;
    if (entry.group.finished()) finish(entry);
  }
  return progress;
}

std::vector<Scheduler::Progress> Scheduler::complete_speculation(StepResult result) {
  const int tokens = speculator_.complete(result.results);
  counts_.generated_tokens += tokens;
  std::vector<Progress> progress;
  for (auto place = running_.begin(); tokens > 0 && place != running_.end();) {
    Entry& entry = place++->second;
    report(entry, progress);
    if (entry.group.finished()) finish(entry);
  }
  return progress;
}

void Scheduler::finish(const Entry& entry) {
  const Part& part = entry.group.strategy().part();
  const int generated = entry.group.strategy().generated();
  const double scale = static_cast<double>(generated) / prior_answer_length(part);
  // An answer that was cut says only that it would have been longer.
  constexpr double memory = 64;
  if (generated < part.max_tokens || scale > answer_scale_) {
    answer_scale_ += (scale - answer_scale_) / memory;
  }
  remove(entry.id);
}

}  // namespace spillway
