#include "jobs/order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace spillway {
namespace {

using Prompt = std::span<const Token>;

constexpr std::size_t min_shared_tokens = 8;

struct Entry {
  std::size_t place = 0;
  std::size_t length = 0;
  std::size_t shared = 0;  // tokens in common with the prompt that sorts before it
};

// A subtree of the prompts' prefix tree.
struct Group {
  std::span<const Entry> members;
  std::size_t earliest = 0;  // index in the input
  int length_class = 0;      // lengths within a factor of two are alike
};

// Splits sorted prompts into those that share much more than all of them do, in input order.
std::vector<Group> split(std::span<const Entry> sorted) {
  const std::size_t common =
      sorted.size() < 2 ? 0 : std::ranges::min(sorted.subspan(1), {}, &Entry::shared).shared;
  std::vector<Group> groups;
  for (const Entry& entry : sorted) {
    if (groups.empty() || entry.shared < common + min_shared_tokens) {
      groups.push_back({.members = {&entry, 0}, .earliest = entry.place});
    }
    Group& group = groups.back();
    group.members = {group.members.data(), group.members.size() + 1};
    group.earliest = std::min(group.earliest, entry.place);
    group.length_class = std::max<int>(group.length_class, std::bit_width(entry.length));
  }
  std::ranges::sort(groups, {}, &Group::earliest);
  return groups;
}

void append(const Group& group, std::vector<std::size_t>& order) {
  if (group.members.size() == 1) return order.push_back(group.earliest);
  for (const Group& part : split(group.members)) append(part, order);
}

}  // namespace

std::vector<std::size_t> starting_order(std::span<const Prompt> prompts) {
  std::vector<std::size_t> order(std::min(leading_rows, prompts.size()));
  std::iota(order.begin(), order.end(), 0);

  std::vector<Entry> sorted;
  for (std::size_t place = order.size(); place < prompts.size(); ++place) {
    sorted.push_back({place, prompts[place].size()});
  }
  std::ranges::stable_sort(sorted, std::ranges::lexicographical_compare,
                           [&](const Entry& entry) { return prompts[entry.place]; });
  for (std::size_t at = 1; at < sorted.size(); ++at) {
    const Prompt prompt = prompts[sorted[at].place];
    sorted[at].shared =
        std::ranges::mismatch(prompt, prompts[sorted[at - 1].place]).in1 - prompt.begin();
  }

  std::vector<Group> groups = split(sorted);
  std::ranges::stable_sort(groups.begin() + std::ssize(groups) / 2, groups.end(),
                           std::ranges::greater(), &Group::length_class);
  for (const Group& group : groups) append(group, order);
  return order;
}

}  // namespace spillway
