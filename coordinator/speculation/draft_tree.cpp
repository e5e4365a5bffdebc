#include "coordinator/speculation/draft_tree.h"

#include <algorithm>
#include <cmath>

namespace spillway {
namespace {

constexpr int longest_repeat = 24;
constexpr int phrase_length = 4;

// A draft's top token matches the model's far more often than its probability says, so sharpen it.
constexpr double draft_temperature = 0.3;

struct Repeat {
  int matched = 0;
  std::span<const Token> rest;
};

// The latest place in `text` with the longest match of the end of `sequence`, and what follows it.
Repeat find_repeat(std::span<const Token> sequence, std::span<const Token> text) {
  const auto ending = sequence.last(std::min<std::size_t>(sequence.size(), 2 * phrase_length));
  Repeat best;
  for (auto end = std::ssize(text) - 1; end > 0 && best.matched < std::ssize(ending); --end) {
    const auto before = text.first(end);
    const auto matched =
        std::mismatch(ending.rbegin(), ending.rend(), before.rbegin(), before.rend()).first -
        ending.rbegin();
    if (matched > best.matched) best = {static_cast<int>(matched), text.subspan(end)};
  }
  return best;
}

}  // namespace

double AcceptanceRate::of(DraftSource origin) const {
  const Record& record = records_[static_cast<int>(origin)];
  return std::min(record.right / record.predicted, 1.0);
}

void AcceptanceRate::record(DraftSource origin, double predicted, bool right) {
  constexpr double fading = 0.97;
  Record& record = records_[static_cast<int>(origin)];
  record = {record.right * fading + (right ? 1 : 0), record.predicted * fading + predicted};
}

DraftTree::DraftTree(Token last, int max_depth, const AcceptanceRate& acceptance)
    : max_depth_(max_depth), acceptance_(&acceptance), nodes_{{.token = last}} {}

std::optional<int> DraftTree::child(int parent, Token token) const {
  for (int node = parent + 1; node < std::ssize(nodes_); ++node) {
    if (nodes_[node].parent == parent && nodes_[node].token == token) return node;
  }
  return std::nullopt;
}

std::vector<int> DraftTree::path(int node) const {
  std::vector<int> path(nodes_[node].depth + 1);
  for (; node >= 0; node = nodes_[node].parent) path[nodes_[node].depth] = node;
  return path;
}

void DraftTree::add_repeat(std::span<const Token> sequence, std::span<const Token> source) {
  auto [matched, rest] =
      std::max(find_repeat(sequence, sequence), find_repeat(sequence, source),
               [](const Repeat& a, const Repeat& b) { return a.matched < b.matched; });
  if (matched < 2) return;
  int node = 0;
  for (int at = 0; at < std::min({longest_repeat, max_depth_, static_cast<int>(rest.size())});
       ++at) {
    const int length = matched + at;
    const DraftSource origin = length >= phrase_length ? DraftSource::phrase
                               : length == 3           ? DraftSource::triple
                                                       : DraftSource::pair;
    node = add(node, rest[at], origin, 1);
  }
  update_chances();
}

void DraftTree::add_forced(std::span<const Token> tokens) {
  int node = 0;
  for (const Token token : tokens.first(std::min<std::size_t>(tokens.size(), max_depth_))) {
    node = add(node, token, DraftSource::forced_text, 1);
  }
  update_chances();
}

void DraftTree::add_draft(int node, const SampleResult& sampled) {
  nodes_[node].drafted = true;
  for (Node& earlier : nodes_) {
    if (earlier.parent == node) earlier.confidence = 0;
  }
  const auto weight = [&](const Candidate& candidate) {
    return std::exp((candidate.score - sampled.candidates.front().score) / draft_temperature);
  };
  double total = 0;
  for (const Candidate& candidate : sampled.candidates) total += weight(candidate);
  for (const Candidate& candidate : sampled.candidates) {
    add(node, candidate.token, DraftSource::greedy_draft, weight(candidate) / total);
  }
  if (sampled.candidates.empty() && sampled.token >= 0)
    add(node, sampled.token, DraftSource::sampled_draft, 1);
  update_chances();
}

double DraftTree::gain_of_draft(int node, DraftSource origin) const {
  double gain = nodes_[node].chance * acceptance_->of(origin);
  for (const Node& candidate : nodes_) {
    if (candidate.parent == node) gain -= candidate.chance;
  }
  return std::max(gain, 0.0);
}

int DraftTree::add(int parent, Token token, DraftSource origin, double confidence) {
  const int node = child(parent, token).value_or(nodes_.size());
  if (node == std::ssize(nodes_)) {
    nodes_.push_back({.token = token, .parent = parent, .depth = nodes_[parent].depth + 1});
  }
  nodes_[node].origin = origin;
  nodes_[node].confidence = confidence;
  return node;
}

void DraftTree::update_chances() {
  for (Node& node : std::span(nodes_).subspan(1)) {
    node.chance = nodes_[node.parent].chance * node.confidence * acceptance_->of(node.origin);
  }
}

void DraftTree::record_acceptance(int node, Token token, AcceptanceRate& acceptance) const {
  double predicted = 0;
  bool right = false;
  DraftSource origin{};
  for (const Node& candidate : nodes_) {
    if (candidate.parent != node || candidate.confidence == 0) continue;
    origin = candidate.origin;
    predicted += candidate.confidence;
    right = right || candidate.token == token;
  }
  if (predicted > 0) acceptance.record(origin, predicted, right);
}

}  // namespace spillway
