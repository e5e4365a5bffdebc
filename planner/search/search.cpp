#include "planner/search/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

namespace spillway {
namespace {

constexpr double min_gain = 1e-4;  // smaller gains are below what the cost model can tell
constexpr int usual_rounds = 8;
constexpr int max_rounds = 128;          // for budgets that nearly fit, where few partitions may do
constexpr int moves_per_choice = 12;     // in a round, for each block group and pair of ranks
constexpr std::int64_t min_moves = 800;  // since even the smallest model has many sizes to try
constexpr std::size_t finalists = 2;     // starting points on which every size is tried
// How much worse a move may typically be at the start of a round: as a share of the time or, while
// the partition does not fit, as a share of an average block group's bytes.
constexpr double time_temperature = 0.05;
constexpr double memory_temperature = 0.3;

constexpr std::array starting_rules = {PartitionRule::by_speed_while_room, PartitionRule::by_speed,
                                       PartitionRule::by_memory, PartitionRule::in_order};

// Simulated annealing over the partition and the sizes together. Each round starts from a partition
// made by rule, first lowers the missing bytes until it fits, and then lowers the time.
class Search {
 public:
  Search(const Problem& problem, std::int64_t effort)
      : problem_(problem),
        groups_(problem.groups.block_groups),
        evaluator_(problem),
        effort_(effort / (usual_rounds + 2)),
        moves_(std::int64_t{moves_per_choice} * problem.cluster.size() *
               (problem.cluster.size() - 1) *
               std::ranges::count(groups_, std::optional<Rank>(), &BlockGroup::rank)),
        group_bytes_(problem.groups.bytes() / std::ssize(groups_)),
        may_be_resident_(problem.groups.bytes() < problem.cluster.device_memory()) {}

  Solution run(std::optional<PartitionRule> rule) && {
    const std::vector<Solution> starts = starting_points(rule);
    best_ = starts.front();
    if (effort_ == 0) return std::move(best_);
    if (rule) ranks_by_rule_ = best_.partition.rank_of_group;
    if (moves_ > 0 && !(rule && fits(best_))) {
      for (int round = 0; round < (nearly_fits() ? max_rounds : usual_rounds); ++round) {
        anneal(starts[round % starts.size()], 1, round % 2 == 1 && may_be_resident_ && !rule);
      }
      for (const double heat : {0.4, 0.1}) anneal(best_, heat, false);
    }
    if (fits(best_)) best_.evaluation = evaluator_.best_of_all(best_.layout);
    // Changing one size at a time can miss a partition's best sizes, and so rank it too low.
    for (Solution start : std::span(starts).first(std::min(starts.size(), finalists))) {
      if (!fits(start) || start.partition.rank_of_group == best_.partition.rank_of_group) continue;
      start.evaluation = evaluator_.best_of_all(start.layout);
      keep_if_best(start);
    }
    return std::move(best_);
  }

 private:
  static bool fits(const Solution& solution) { return solution.evaluation.cost.missing == 0; }
  bool nearly_fits() const {
    return may_be_resident_ && !fits(best_) && best_.evaluation.cost.missing < group_bytes_;
  }

  // Among equals, fewer stages win. Under a named rule, each block group that departs from it
  // counts as doubling the time.
  Cost cost_of(const Solution& solution) const {
    Cost cost = solution.evaluation.cost;
    cost.seconds *= 1 + 2 * min_gain * solution.layout.stages.size();
    for (std::size_t i = 0; i < ranks_by_rule_.size(); ++i) {
      if (ranks_by_rule_[i] != solution.partition.rank_of_group[i]) cost.seconds *= 2;
    }
    return cost;
  }

  void keep_if_best(const Solution& solution) {
    const Cost record = cost_of(best_);
    if (cost_of(solution) < Cost{record.missing, record.seconds * (1 - min_gain)}) best_ = solution;
  }

  Solution laid_out(Partition partition) const {
    Layout layout = lay_out(problem_.sized, problem_.cluster,
                            problem_.groups.by_block(partition.rank_of_group));
    return {std::move(partition), std::move(layout)};
  }

  // Each rule on several numbers of the fastest ranks, and of the largest. The best comes first.
  std::vector<Solution> starting_points(std::optional<PartitionRule> named) {
    const Cluster& cluster = problem_.cluster;
    std::vector<Rank> ranks(cluster.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::vector<Solution> starts;
    std::set<std::vector<Rank>> seen;
    const auto add = [&](PartitionRule rule, std::size_t width) {
      Partition partition = partition_by_rule(problem_, rule, std::span(ranks).first(width));
      if (!seen.insert(partition.rank_of_group).second) return;
      Solution& start = starts.emplace_back(laid_out(std::move(partition)));
      start.evaluation = evaluator_.best_by_axis(start.layout);
    };
    if (named) {
      add(*named, ranks.size());
      return starts;
    }
    for (const bool by_speed : {true, false}) {
      const std::vector<Rank> before = ranks;
      std::ranges::sort(ranks, {}, [&](Rank rank) {
        const RankDevice& device = cluster.ranks[rank];
        const double merit = by_speed ? device.flops : cluster.budget(rank, own_tier(device));
        return std::tuple(-merit, cluster.node_of(rank).host, rank);
      });
      if (!by_speed && ranks == before) break;
      for (const int width : widths_up_to(std::min(ranks.size(), groups_.size()))) {
        for (const PartitionRule rule : starting_rules) add(rule, width);
      }
    }
    std::ranges::stable_sort(starts, {}, [](const Solution& one) { return one.evaluation.cost; });
    return starts;
  }

  // Time says nothing of how near a partition is to holding every weight, or more requests, on its
  // devices. Missing bytes do, so a `resident` round first makes that goal fit.
  void anneal(Solution current, double heat, bool resident) {
    if (resident) current.evaluation = evaluator_.evaluate(current.layout, resident_goal(), true);
    for (double left = 1; left > 0;) {
      const std::int64_t evaluations = evaluator_.evaluations();
      Solution next = neighbour(current, resident && !fits(current));
      keep_if_best(next);

      const double slack = -heat * left * std::log((random_() + 1.0) / 0x1p32);
      Cost limit = cost_of(current);
      if (!fits(current)) limit.missing += slack * memory_temperature * group_bytes_;
      limit.seconds *= 1 + slack * time_temperature;
      const double work =
          (2.0 + evaluator_.evaluations() - evaluations) *
          (problem_.groups.weight_groups.size() + 8 * next.layout.shards.size() + 40);
      left -= std::max(work / effort_, 1.0 / std::max(moves_, min_moves));
      if (cost_of(next) < limit) current = std::move(next);
    }
  }

  // The smallest sizes or, once a plan is resident, a little more than it has.
  Sizing resident_goal() {
    if (!fits(best_) || best_.evaluation.offloads) return {};
    Sizing sizing = best_.evaluation.sizing;
    const Axis axis = one_in(3) ? tokens_axis : concurrency_axis;
    sizing[axis] = std::min(sizing[axis] + 1, evaluator_.choices()[axis] - 1);
    return sizing;
  }

  Solution neighbour(const Solution& current, bool resident) {
    Solution next = laid_out(moved(current));
    Evaluation& best = next.evaluation;
    const auto offer = [&](Evaluation other) {
      if (other.cost < best.cost) best = std::move(other);
    };
    best = evaluator_.evaluate(next.layout, current.evaluation.sizing, resident);
    if (fits(current) ? one_in(64) : fits(next)) offer(evaluator_.best_by_axis(next.layout));
    for (int tries = 0; fits(current) && tries < 2; ++tries) {
      offer(evaluator_.evaluate(next.layout, resized(best.sizing)));
    }
    return next;
  }

  Sizing resized(Sizing sizing) {
    for (const Sizing before = sizing; sizing == before || one_in(3);) {
      const int axis = below(sizing.size());
      const int choices = evaluator_.choices()[axis];
      const int adjacent = std::clamp(sizing[axis] + (one_in(2) ? 1 : -1), 0, choices - 1);
      sizing[axis] = one_in(3) ? below(choices) : adjacent;
    }
    return sizing;
  }

  Partition moved(const Solution& solution) {
    Partition partition = solution.partition;
    const std::vector<RankShard>& shards = solution.layout.shards;
    const bool reorders = one_in(6);
    if (reorders) {
      const int virtual_stages = one_of(widths_up_to(groups_.size() / shards.size()));
      partition.virtual_stages = one_in(6) ? 0 : one_in(2) ? 1 : virtual_stages;
      for (int& places : partition.rotation) places = one_in(3) ? below(groups_.size()) : 0;
    }
    if (one_in(12)) {  // starts afresh, with one rank added, dropped or replaced
      std::vector<Rank> ranks = {below(problem_.cluster.size())};
      const Rank dropped = below(problem_.cluster.size());
      for (const RankShard& shard : shards) {
        if (shard.rank != dropped && shard.rank != ranks[0]) ranks.push_back(shard.rank);
      }
      partition.rank_of_group =
          partition_by_rule(problem_, one_of(starting_rules), ranks).rank_of_group;
    } else {
      for (bool more = !reorders || one_in(2); more; more = one_in(4)) {
        exchange(partition.rank_of_group, solution);
      }
    }
    order_layers(problem_, partition);
    return partition;
  }

  // Gives some block groups of one rank to another, and perhaps takes others back.
  void exchange(std::vector<Rank>& ranks, const Solution& solution) {
    const std::vector<Shortfall>& shortfalls = solution.evaluation.shortfalls;
    const std::vector<RankShard>& shards = solution.layout.shards;
    const Rank from =
        (!shortfalls.empty() && one_in(2)) ? one_of(shortfalls).rank : one_of(shards).rank;
    Rank to = from;
    while (to == from) to = one_in(3) ? below(problem_.cluster.size()) : one_of(shards).rank;

    const bool everything = one_in(8);
    std::vector<int> given = held_by(ranks, from, everything);
    std::vector<int> taken = one_in(2) ? held_by(ranks, to, everything) : std::vector<int>();
    if (!everything && !given.empty()) {
      if (!one_in(5)) given.resize(one_in(2) ? 1 : 1 + below(1 + below(given.size())));
      if (!taken.empty()) {
        const std::size_t as_large =
            given.size() * groups_[given[0]].bytes / groups_[taken[0]].bytes;
        taken.resize(std::min(taken.size(), (one_in(3) ? 1 : as_large) + below(2)));
      }
    }
    for (const int group : given) ranks[group] = to;
    for (const int group : taken) ranks[group] = from;
  }

  // The block groups that a rank may give up, from a random one on. Unless `everything` is wanted,
  // they are of one kind: encoder layers, decoder layers, or what lies outside the layers.
  std::vector<int> held_by(const std::vector<Rank>& ranks, Rank rank, bool everything) {
    std::array<std::vector<int>, 3> kinds;
    for (int i = 0; i < std::ssize(ranks); ++i) {
      const int kind = everything || !groups_[i].layer_of ? 2 : *groups_[i].layer_of;
      if (ranks[i] == rank && !groups_[i].rank) kinds[kind].push_back(i);
    }
    const auto empty = std::ranges::remove_if(kinds, &std::vector<int>::empty);
    if (empty.size() == kinds.size()) return {};
    std::vector<int> held = std::move(kinds[below(kinds.size() - empty.size())]);
    std::ranges::rotate(held, held.begin() + below(held.size()));
    return held;
  }

  // The standard distributions differ between libraries, so plans would too.
  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <typename Values>
  const Values::value_type& one_of(const Values& values) {
    return values[below(values.size())];
  }

  const Problem& problem_;
  const std::vector<BlockGroup>& groups_;
  Evaluator evaluator_;
  std::int64_t effort_;  // for each round, which ends when this or `moves_` is spent
  std::int64_t moves_;
  Bytes group_bytes_;  // on average
  bool may_be_resident_;
  std::vector<Rank> ranks_by_rule_;  // empty without a named rule
  Solution best_;
  std::mt19937 random_;  // has its default seed, so that plans are repeatable
};

}  // namespace

Solution search_pipeline(const Problem& problem, std::optional<PartitionRule> rule,
                         std::int64_t effort) {
  return Search(problem, effort).run(rule);
}

std::vector<int> widths_up_to(int max_width) {
  std::vector<int> widths;
  for (unsigned width = 1; static_cast<int>(width) < max_width;
       width += std::max(1U, std::bit_floor(width) / 2)) {
    widths.push_back(static_cast<int>(width));
  }
  widths.push_back(max_width);
  return widths;
}

}  // namespace spillway
