#include "coordinator/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "coordinator/scheduling/step_shares.h"

namespace spillway {
namespace {

// Batch rows get at least one in five free slots, so interactive load cannot starve them.
constexpr int departures_per_promotion = 5;

// When a step is shared out, all batch rows together count as one request, with this id.
constexpr std::uint64_t batch_rows = std::numeric_limits<std::uint64_t>::max();

KvAllocator make_allocator(const SchedulerConfig& config) {
  const Pipeline& pipeline = config.pipeline;
  const bool has_own_slots = pipeline.window_slots() < pipeline.cache_slots;
  return {{pipeline.cache_slots, !config.has_encoder},
          {has_own_slots ? config.window : 0, pipeline.window_slots()}};
}

}  // namespace

Scheduler::Scheduler(const SchedulerConfig& config)
    : config_(config),
      cache_(make_allocator(config)),
      speculator_(config.speculation, config.pipeline.step_tokens, cache_) {}

Scheduler::GroupId Scheduler::add(std::unique_ptr<DecodeStrategy> strategy, std::uint64_t owner,
                                  bool interactive) {
  // An interactive request's Nth group queues beside the Nth request after it, so that the
  // sentences of a long text do not delay other requests.
  if (std::exchange(last_owner_, owner) != owner) next_position_ = owners_++;
  const QueueKey key{.is_batch = !interactive,
                     .position = interactive ? next_position_++ : 0,
                     .arrival = arrivals_++};
  const GroupId id = key.arrival;
  waiting_.emplace(key, Entry{id, owner, SequenceGroup(std::move(strategy), cache_)});
  keys_.emplace(id, key);
  return id;
}

void Scheduler::promote_one(QueueKey vacancy) {
  for (Queue* queue : {&running_, &waiting_}) {
    const auto first_batch_row = queue->lower_bound({.is_batch = true});
    if (first_batch_row == queue->end()) continue;
    auto node = queue->extract(first_batch_row);
    keys_[node.mapped().id] = node.key() = vacancy;
    queue->insert(std::move(node));
    return;
  }
}

void Scheduler::remove(GroupId id) {
  const auto key = keys_.extract(id);
  if (!key) return;
  if (auto node = running_.extract(key.mapped())) {
    speculator_.drop(node.mapped().group);
    node.mapped().group.release();
    if (!node.key().is_batch && ++interactive_departures_ % departures_per_promotion == 0) {
      vacancies_.push_back(node.key());
    }
  }
  waiting_.erase(key.mapped());
}

std::size_t Scheduler::running_owners() const {
  std::vector<std::uint64_t> owners;
  for (const auto& [key, entry] : running_) {
    if (owners.empty() || owners.back() != entry.owner) owners.push_back(entry.owner);
  }
  std::ranges::sort(owners);
  return std::ranges::unique(owners).begin() - owners.begin();
}

int Scheduler::expected_answer(const SequenceGroup& group) const {
  const DecodeStrategy& strategy = group.strategy();
  const int usual = static_cast<int>(answer_scale_ * prior_answer_length(strategy.part()));
  // An answer that has outrun the estimate is expected to go on a little longer.
  return likely_answer(strategy.settings(), strategy.part(),
                       std::max(usual, strategy.generated() + usual / 8 + 1));
}

void Scheduler::admit() {
  for (const QueueKey vacancy : std::exchange(vacancies_, {})) promote_one(vacancy);
  if (waiting_.empty()) return;
  // An interactive group need only fit beside those ahead of it, since it can preempt the rest.
  struct Budget {
    std::int64_t slots;
    std::int64_t sequences;
    std::int64_t window_slots;
    int window;

    // The group will hold `all_slots` in the end, and has yet to allocate `more_slots` of them.
    bool take(const SequenceGroup& group, int all_slots, int more_slots) {
      const int beams = group.strategy().settings().beams;
      slots -= more_slots;
      sequences -= beams;
      window_slots -= std::min(all_slots, beams * window);
      return slots >= 0 && sequences >= 0 && window_slots >= 0;
    }
  };
  const std::int64_t rows =
      std::int64_t{config_.pipeline.steps_in_flight} * config_.pipeline.step_tokens;
  const WindowAllocator& windowed = cache_.windowed;
  const int for_prefill = std::min(config_.pipeline.step_tokens, windowed.capacity() / 4);
  Budget all{cache_.full.available(), rows, windowed.capacity() - for_prefill, windowed.window()};
  Budget interactive = all;
  interactive.slots = cache_.full.capacity();
  for (const auto& [key, entry] : running_) {
    const int answer = expected_answer(entry.group);
    all.take(entry.group, entry.group.slots_at(answer), entry.group.slots_to_come(answer));
  }

  auto ahead = running_.begin();
  const bool first_in_queue = running_.empty() || waiting_.begin()->first < running_.begin()->first;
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
    if (!fits && !fits_ahead && !(first_in_queue && end == waiting_.begin())) break;
    source_tokens += std::ssize(group.strategy().part().source);
  }

  // A step that encodes must page in the encoder too, so wait until enough sources can share it.
  const bool is_trickle =
      config_.paged && config_.has_encoder && !first_in_queue && end != waiting_.end() &&
      waiting_.begin()->first.is_batch &&
      source_tokens < std::min(config_.pipeline.step_tokens / 2, cache_.full.capacity() / 8);
  if (is_trickle) return;
  while (waiting_.begin() != end) running_.insert(waiting_.extract(waiting_.begin()));
}

// The size limits of the next step. Nothing if every micro-batch is already in flight.
std::optional<MicroBatches> Scheduler::next_micro_batch() const {
  std::int64_t sequences = 0;
  bool has_prompts = false;
  for (const auto& [key, entry] : running_) {
    sequences += entry.group.strategy().settings().beams;
    has_prompts = has_prompts || entry.group.tokens_ready() > entry.group.sequences_ready();
  }
  const MicroBatches share = split_into_micro_batches(config_.pipeline, config_.ranks, sequences);
  if (std::ssize(in_flight_) >= share.count && !has_prompts) return std::nullopt;
  return share;
}

// Each request's token budget in the next step. Empty if groups simply fill the step in order.
Scheduler::OwnerShares Scheduler::owner_shares(int tokens) const {
  if (!favors_latency_) return {};
  OwnerShares shares;  // at first, each owner's index in `demands`
  std::vector<Demand> demands;
  for (const auto& [key, entry] : running_) {
    const auto [place, is_new] =
        shares.try_emplace(key.is_batch ? batch_rows : entry.owner, demands.size());
    if (is_new) demands.push_back({.is_batch = key.is_batch});
    Demand& demand = demands[place->second];
    demand.tokens = std::min(demand.tokens + entry.group.tokens_ready(), 1 << 30);
    demand.sequences += entry.group.strategy().settings().beams;
    demand.generated = std::max(demand.generated, entry.group.strategy().generated());
  }
  // A paged step takes as long with few rows as with many, so it is shared but never shortened.
  const auto granted = share_step(demands, config_.paged ? tokens : config_.balanced_rows, tokens);
  for (auto& [owner, share] : shares) share = granted[share];
  return shares;
}

// Preemption: evicts groups behind `place`, last first. Returns how many of `slots` are available.
int Scheduler::preempt_for(Queue::iterator place, int slots) {
  while (cache_.available() < slots && std::next(place) != running_.end()) {
    auto node = running_.extract(std::prev(running_.end()));
    node.mapped().group.release();
    if (node.mapped().counted) ++counts_.preemptions;
    waiting_.insert(std::move(node));
  }
  return std::min(slots, cache_.available());
}

std::optional<Step> Scheduler::next_step() {
  // A speculative step depends on the one before, so it goes through the pipeline alone.
  const int max_in_flight = speculator_.active() ? 1 : config_.pipeline.steps_in_flight;
  if (std::ssize(in_flight_) >= max_in_flight) return std::nullopt;
  if (cache_.windowed.window() > 0) {
    for (auto& [key, entry] : running_) entry.group.slide_window();
  }
  std::optional<Step> step;
  if (speculator_.active() || start_speculating()) {
    step = speculator_.next_step(/*hurry=*/!waiting_.empty());
    if (step) in_flight_.emplace_back();
  }
  if (!step) step = schedule_step();
  if (step) step->id = counts_.steps++;
  return step;
}

// Speculates only if steps have rows to spare, and it idles no stage that would otherwise work.
bool Scheduler::start_speculating() {
  const std::size_t max_groups = config_.pipeline.steps_in_flight == 1 ? Speculator::max_groups : 1;
  if (!in_flight_.empty() || !waiting_.empty() || running_.size() > max_groups) return false;
  std::vector<SequenceGroup*> groups;
  for (auto& [key, entry] : running_) {
    if (!entry.counted || !entry.group.is_decoding()) return false;
    groups.push_back(&entry.group);
  }
  return speculator_.begin(groups);
}

std::optional<Step> Scheduler::schedule_step() {
  admit();
  const std::optional<MicroBatches> share = next_micro_batch();
  if (!share) return std::nullopt;
  int sequences_left = share->sequences;
  int tokens_left = share->tokens;
  int beyond_share = config_.pipeline.step_tokens - tokens_left;
  OwnerShares shares = owner_shares(tokens_left);

  Step step;
  SentStep sent;
  for (auto place = running_.begin(); place != running_.end() && sequences_left > 0; ++place) {
    Entry& entry = place->second;
    if (entry.group.sequences_ready() == 0) continue;
    int unshared = tokens_left + beyond_share;
    int& owner_left =
        shares.empty() ? unshared : shares.at(place->first.is_batch ? batch_rows : entry.owner);
    if (owner_left <= 0 && !shares.empty()) continue;
    const SequenceGroup::Need need = entry.group.prepare();
    // A step's first source may exceed the token budget, or a long one would wait behind decoding.
    if (need.min_tokens > 1) {
      tokens_left = std::clamp(need.min_tokens, tokens_left, tokens_left + beyond_share);
      beyond_share = 0;
    }
    const int wanted =
        std::min({need.all, tokens_left,
                  std::max(std::min(owner_left, cache_.windowed.available()), need.min_tokens)});
    // Later groups may not overtake this one, or a long source could starve.
    if (wanted < need.min_tokens) break;
    const int tokens = preempt_for(place, wanted);
    if (tokens < need.min_tokens) {
      if (place == running_.begin()) overflow_ = {entry.owner, entry.group.strategy().generated()};
      break;
    }
    const int added = entry.group.add_to(step, tokens, sent.targets);
    tokens_left -= added;
    owner_left -= added;
    // A prefill chunk that samples nothing does not count against the micro-batch's sequences.
    if (shares.empty() || sent.targets.size() > sent.groups.size()) {
      sequences_left -= entry.group.strategy().settings().beams;
    }
    sent.groups.resize(sent.targets.size(), entry.id);
    count_start(entry);
  }
  if (step.segments.empty()) return std::nullopt;
  in_flight_.push_back(std::move(sent));
  return step;
}

void Scheduler::count_start(Entry& entry) {
  if (std::exchange(entry.counted, true)) return;
  const PromptPart& part = entry.group.strategy().part();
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
  const SentStep sent = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (speculator_.active()) return complete_speculation(std::move(result));

  std::vector<Progress> progress;
  for (std::size_t sample = 0; sample < sent.groups.size(); ++sample) {
    const auto key = keys_.find(sent.groups[sample]);
    if (key == keys_.end()) continue;
    const auto running = running_.find(key->second);
    Entry& entry = running != running_.end() ? running->second : waiting_.at(key->second);
    const bool round_ended =
        entry.group.receive(sent.targets[sample], std::move(result.samples.at(sample)));
    report(entry, progress);
    if (!round_ended) continue;
    ++counts_.generated_tokens;
    if (entry.group.finished()) finish(entry);
  }
  return progress;
}

std::vector<Scheduler::Progress> Scheduler::complete_speculation(StepResult result) {
  const int tokens = speculator_.complete(result.samples);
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
  const PromptPart& part = entry.group.strategy().part();
  const int generated = entry.group.strategy().generated();
  const double scale = static_cast<double>(generated) / prior_answer_length(part);
  // An answer that hit its limit gives only a lower bound on the length.
  constexpr double memory = 64;
  if (generated < part.max_tokens || scale > answer_scale_) {
    answer_scale_ += (scale - answer_scale_) / memory;
  }
  remove(entry.id);
}

}  // namespace spillway
