#include "coordinator/jobs/order.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace spillway {
namespace {

using Prompt = std::span<const Token>;

bool share_a_prefix(Prompt left, Prompt right) {
  constexpr std::size_t worth_sharing = 8;
  return left.size() >= worth_sharing && right.size() >= worth_sharing &&
         std::ranges::equal(left.first(worth_sharing), right.first(worth_sharing));
}

struct Group {
  std::span<const std::size_t> members;
  int length_class = 0;      // lengths within a factor of two are alike
  std::size_t earliest = 0;  // member, in the input
};

}  // namespace

std::vector<std::size_t> starting_order(std::span<const Prompt> prompts) {
  std::vector<std::size_t> sorted(prompts.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, std::ranges::lexicographical_compare,
                           [&](std::size_t place) { return prompts[place]; });

  std::vector<Group> groups;
  for (std::size_t at = 0; at < sorted.size(); ++at) {
    const Prompt prompt = prompts[sorted[at]];
    if (at == 0 || !share_a_prefix(prompts[sorted[at - 1]], prompt)) {
      groups.push_back({.members = {&sorted[at], 0}, .earliest = sorted[at]});
    }
    Group& group = groups.back();
    group.members = {group.members.data(), group.members.size() + 1};
    group.length_class = std::max<int>(group.length_class, std::bit_width(prompt.size()));
    group.earliest = std::min(group.earliest, sorted[at]);
  }
  std::ranges::sort(groups, {}, [](const Group& group) {
    return std::pair(-group.length_class, group.earliest);
  });

  std::vector<std::size_t> order;
  for (const Group& group : groups) {
    order.insert(order.end(), group.members.begin(), group.members.end());
  }
  return order;
}

}  // namespace spillway
