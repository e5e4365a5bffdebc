#include "planner/search/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "planner/search/packing.h"

namespace spillway {
namespace {

// Smaller gains are below what the model of time can tell.
constexpr double min_gain = 1e-4;
// Of the working ranks, and again of the idle ones, how many are offered another rank's work.
constexpr std::size_t max_takers = 4;

// Up to this many ways to cut a model are all tried.
constexpr double max_cuts_listed = 2500;
// Where sizing starts: the most requests and tokens, and a step in flight for each rank.
constexpr Sizing generous = {99, 2, 99, 1};

bool beats(const Solution& one, const Solution& other) {
  return one.trial.cost < Cost{other.trial.cost.missing, other.trial.cost.seconds * (1 - min_gain)};
}

// Deals the layers out in several ways to several sets of ranks, then improves the best deals one
// move at a time.
class PartitionSearch {
 public:
  PartitionSearch(const Problem& problem, std::int64_t effort)
      : problem_(problem),
        partitioner_(problem.sized, problem.groups, problem.cluster,
                     min_pipeline(problem.sized.model, problem.workload)),
        allowance_(effort),
        effort_(effort),
        by_speed_(ranks_by([](const RankDevice& device, const Node&) { return device.flops; })),
        by_memory_(ranks_by([](const RankDevice& device, const Node& node) {
          return static_cast<double>(device.is_gpu() ? device.gpu_memory : node.cpu);
        })) {}

  Solution fastest() {
    if (is_small()) return best_of_every_cut();
    std::vector<Solution> guesses = first_guesses();
    effort_ = allowance_;
    Solution best =
        best_refined(std::move(guesses), [&](Solution& solution) { improve(solution); });
    for (const HostShare share : {HostShare::none, HostShare::equal, HostShare::whole}) {
      if (best.trial.cost.missing == 0 || allowance_ == 0) break;
      auto packed = pack_atoms(problem_, share);
      if (!packed) continue;
      effort_ = allowance_;
      seen_.clear();
      Solution improved = *evaluate(std::move(*packed), {});
      improve(improved);
      if (beats(improved, best)) best = std::move(improved);
    }
    return best;
  }

  Solution keeping_to(PartitionRule rule) {
    std::vector<Rank> ranks(problem_.cluster.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    Solution solution = *evaluate(partitioner_.deal(rule, ranks), {});
    while (solution.trial.cost.missing > 0 && take_a_step(solution)) {
    }
    if (solution.trial.cost.missing > 0) {
      seen_.clear();
      effort_ = allowance_;
      return fastest();
    }
    size_thoroughly(solution);
    return solution;
  }

 private:
  bool is_small() const {
    const auto free =
        std::ranges::count(problem_.groups.block_groups, std::optional<Rank>(), &BlockGroup::rank);
    return allowance_ > 0 && std::pow(problem_.cluster.size(), free) <= max_cuts_listed;
  }

  Solution best_of_every_cut() {
    const std::vector<BlockGroup>& block_groups = problem_.groups.block_groups;
    Partition partition;
    for (const BlockGroup& block_group : block_groups)
      partition.rank_of_group.push_back(block_group.rank.value_or(0));
    std::vector<Solution> all;
    for (std::size_t digit = 0; digit < block_groups.size();) {
      Solution& solution = all.emplace_back(*evaluate(partition, generous));
      Trial from_below = Sizer(problem_, solution.layout).best_near({});
      if (from_below.cost < solution.trial.cost) solution.trial = std::move(from_below);
      for (digit = 0; digit < block_groups.size(); ++digit) {
        if (block_groups[digit].rank) continue;
        if (++partition.rank_of_group[digit] < problem_.cluster.size()) break;
        partition.rank_of_group[digit] = 0;
      }
    }
    effort_ = allowance_;
    return best_refined(std::move(all), [&](Solution& solution) { size_thoroughly(solution); });
  }

  // Refines as many as the effort allows, the most promising first.
  Solution best_refined(std::vector<Solution> starts, auto refine) {
    std::ranges::stable_sort(starts, {}, [](const Solution& start) { return start.trial.cost; });
    Solution best = starts.front();
    for (auto start = starts.begin(); start != starts.end() && effort_ > 0; ++start) {
      refine(*start);
      if (beats(*start, best)) best = std::move(*start);
    }
    return best;
  }

  // Best first, and a host's ranks together among equals.
  std::vector<Rank> ranks_by(auto merit) const {
    const Cluster& cluster = problem_.cluster;
    std::vector<Rank> ranks(cluster.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::stable_sort(ranks, {}, [&](Rank rank) {
      return std::pair(-merit(cluster.ranks[rank], cluster.node_of(rank)),
                       cluster.node_of(rank).host);
    });
    return ranks;
  }

  void spend(std::int64_t trials, const Layout& layout) {
    effort_ -=
        trials * (std::ssize(problem_.groups.weight_groups) + 8 * std::ssize(layout.shards) + 40);
  }

  // Nothing if these cuts have been tried before.
  std::optional<Solution> evaluate(Partition partition, const Sizing& near) {
    if (!seen_.insert(partition.rank_of_group).second) return std::nullopt;
    Layout layout = lay_out(problem_.sized, problem_.cluster,
                            problem_.groups.by_block(partition.rank_of_group));
    Sizer sizer(problem_, layout);
    Trial trial = sizer.best_near(near);
    spend(sizer.trials() + 8, layout);
    return Solution{std::move(partition), std::move(layout), std::move(trial)};
  }

  bool size_thoroughly(Solution& solution) {
    Sizer sizer(problem_, solution.layout);
    Trial trial = sizer.best_of_all();
    spend(sizer.trials(), solution.layout);
    if (!(trial.cost < solution.trial.cost)) return false;
    solution.trial = std::move(trial);
    return true;
  }

  std::vector<Solution> first_guesses() {
    std::vector<Solution> guesses;
    const auto guess = [&](PartitionRule rule, std::span<const Rank> ranks) {
      if (auto solution = evaluate(partitioner_.deal(rule, ranks), generous)) {
        guesses.push_back(std::move(*solution));
      }
    };
    const int maximum = std::min<int>(problem_.cluster.size(), problem_.groups.block_groups.size());
    for (const int width : widths_up_to(maximum)) {
      for (const PartitionRule rule : {PartitionRule::by_speed_while_room, PartitionRule::by_speed,
                                       PartitionRule::by_memory, PartitionRule::in_order}) {
        guess(rule, std::span(by_speed_).first(width));
        if (by_memory_ != by_speed_) guess(rule, std::span(by_memory_).first(width));
      }
    }
    return guesses;
  }

  void improve(Solution& solution) {
    size_thoroughly(solution);
    for (bool moved = true; moved;) {
      moved = false;
      while (take_a_step(solution)) moved = true;
      moved = moved && effort_ > 0 && size_thoroughly(solution);
    }
  }

  // The working ranks, the most pressed first.
  static std::vector<Rank> givers(const Solution& solution) {
    std::vector<std::pair<double, Rank>> pressures;
    for (std::size_t i = 0; i < solution.layout.shards.size(); ++i) {
      const Rank rank = solution.layout.shards[i].rank;
      double pressure = std::ranges::count(solution.trial.shortfalls, rank, &Shortfall::rank);
      if (solution.trial.shortfalls.empty()) {
        const Busy& busy = solution.trial.timing.busy[i];
        pressure = busy.compute + busy.memory + busy.upload + busy.disk;
      }
      pressures.emplace_back(-pressure, rank);
    }
    std::ranges::sort(pressures);
    std::vector<Rank> ranks;
    ranks.reserve(pressures.size());
    for (const auto& [pressure, rank] : pressures) ranks.push_back(rank);
    return ranks;
  }

  std::vector<Rank> takers(const std::vector<Rank>& working) const {
    std::vector<Rank> ranks(working.rbegin(),
                            working.rbegin() + std::min(working.size(), max_takers));
    for (const auto* order : {&by_speed_, &by_memory_}) {
      const std::size_t enough = ranks.size() + max_takers / 2;
      for (auto rank = order->begin(); rank != order->end() && ranks.size() < enough; ++rank) {
        if (std::ranges::count(working, *rank) + std::ranges::count(ranks, *rank) == 0) {
          ranks.push_back(*rank);
        }
      }
    }
    return ranks;
  }

  // Takes the best of these moves, if it is an improvement.
  bool take_best(Solution& solution, std::vector<Partition> moves) {
    bool improved = false;
    for (Partition& partition : moves) {
      if (effort_ <= 0) break;
      auto moved = evaluate(std::move(partition), solution.trial.sizing);
      if (!moved || !beats(*moved, solution)) continue;
      solution = std::move(*moved);
      improved = true;
    }
    return improved;
  }

  bool take_a_step(Solution& solution) {
    const std::vector<Rank> working = givers(solution);
    std::vector<Partition> virtual_stages;
    for (const int count : widths_up_to(problem_.groups.block_groups.size() / working.size())) {
      virtual_stages.push_back(
          partitioner_.in_ring_order({solution.partition.rank_of_group, count}));
    }
    if (take_best(solution, std::move(virtual_stages))) return true;
    const std::vector<Rank> others = takers(working);
    for (const Rank from : working) {
      for (const Rank to : others) {
        if (effort_ <= 0) return false;
        if (from != to && take_best(solution, partitioner_.moves(solution.partition, from, to)))
          return true;
      }
    }
    return false;
  }

  const Problem& problem_;
  Partitioner partitioner_;
  std::int64_t allowance_;
  std::int64_t effort_;  // what is left of it
  std::vector<Rank> by_speed_;
  std::vector<Rank> by_memory_;
  std::set<std::vector<Rank>> seen_;
};

}  // namespace

Solution search_pipeline(const Problem& problem, std::optional<PartitionRule> rule,
                         std::int64_t effort) {
  PartitionSearch search(problem, effort);
  return rule ? search.keeping_to(*rule) : search.fastest();
}

std::vector<int> widths_up_to(int maximum) {
  std::vector<int> widths;
  for (unsigned width = 1; static_cast<int>(width) < maximum;
       width += std::max(1U, std::bit_floor(width) / 2)) {
    widths.push_back(static_cast<int>(width));
  }
  widths.push_back(maximum);
  return widths;
}

}  // namespace spillway
