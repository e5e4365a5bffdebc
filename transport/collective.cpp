#include "transport/collective.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "transport/archive.h"

namespace spillway {
namespace {

template <typename Value>
std::vector<Value> gather_values(Transport& transport, const Value& value) {
  transport.send(0, Channel::setup, to_payload(value));
  if (transport.rank() != 0) return {};
  std::vector<Value> values(transport.size());
  for (Rank from = 0; from < transport.size(); ++from) {
    values[from] = from_payload<Value>(transport.receive_from(from, Channel::setup));
  }
  return values;
}

template <typename Value>
Value broadcast_value(Transport& transport, const Value& value) {
  if (transport.rank() != 0) return from_payload<Value>(transport.receive_from(0, Channel::setup));
  const Payload payload = to_payload(value);
  for (Rank to = 1; to < transport.size(); ++to) transport.send(to, Channel::setup, payload);
  return value;
}

using Outcome = std::optional<Failure>;

// Each distinct reason once, after the ranks that gave it.
Outcome merge(const Transport& transport, const std::vector<Outcome>& by_rank) {
  std::vector<std::string> lines;
  bool refused = true;
  for (auto first = by_rank.begin(); first != by_rank.end(); ++first) {
    if (!*first || std::find(by_rank.begin(), first, *first) != first) continue;
    std::vector<std::string> names;
    for (Rank rank = 0; rank < transport.size(); ++rank) {
      if (by_rank[rank] == *first) names.push_back(transport.name(rank));
    }
    if (names.size() == by_rank.size()) return *first;
    lines.push_back(fmt::format("{}: {}", fmt::join(names, ", "), (*first)->reason));
    refused = refused && (*first)->refused;
  }
  if (lines.empty()) return std::nullopt;
  return Failure{fmt::format("{}", fmt::join(lines, "\n")), refused};
}

}  // namespace

std::vector<std::string> gather(Transport& transport, const std::string& text) {
  return gather_values(transport, text);
}

std::string broadcast(Transport& transport, const std::string& text) {
  return broadcast_value(transport, text);
}

void together(Transport& transport, const std::function<void()>& work) {
  const Outcome merged = merge(transport, gather_values(transport, failure_of(work)));
  if (const Outcome agreed = broadcast_value(transport, merged)) agreed->raise();
}

void on_rank_0(Transport& transport, const std::function<void()>& work) {
  const Outcome own = transport.rank() == 0 ? failure_of(work) : std::nullopt;
  if (const Outcome agreed = broadcast_value(transport, own)) agreed->raise();
}

}  // namespace spillway
