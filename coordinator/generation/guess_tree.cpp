#include "coordinator/generation/guess_tree.h"

#include <algorithm>
#include <cmath>

namespace spillway {
namespace {

constexpr int longest_repeat = 24;
constexpr int phrase_length = 4;

// A draft's likeliest token is the model's likeliest far more often than its probability says.
constexpr double draft_temperature = 0.3;

struct Repeat {
  int matched = 0;
  std::span<const Token> rest;
};

// The latest place in `text` that matches most of the end of `sequence`, and what follows there.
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

double Trust::of(Guesser guesser) const {
  const Record& record = records_[static_cast<int>(guesser)];
  return std::min(record.right / record.claimed, 1.0);
}

void Trust::record(Guesser guesser, double claimed, bool right) {
  constexpr double fading = 0.97;
  Record& record = records_[static_cast<int>(guesser)];
  record = {record.right * fading + (right ? 1 : 0), record.claimed * fading + claimed};
}

GuessTree::GuessTree(Token last, int most_depth, const Trust& trust)
    : most_depth_(most_depth), trust_(&trust), nodes_{{.token = last}} {}

std::optional<int> GuessTree::child(int parent, Token token) const {
  for (int node = parent + 1; node < std::ssize(nodes_); ++node) {
    if (nodes_[node].parent == parent && nodes_[node].token == token) return node;
  }
  return std::nullopt;
}

std::vector<int> GuessTree::path(int node) const {
  std::vector<int> path(nodes_[node].depth + 1);
  for (; node >= 0; node = nodes_[node].parent) path[nodes_[node].depth] = node;
  return path;
}

void GuessTree::add_repeat(std::span<const Token> sequence, std::span<const Token> source) {
  auto [matched, rest] =
      std::max(find_repeat(sequence, sequence), find_repeat(sequence, source),
               [](const Repeat& a, const Repeat& b) { return a.matched < b.matched; });
  if (matched < 2) return;
  int node = 0;
  for (int at = 0; at < std::min({longest_repeat, most_depth_, static_cast<int>(rest.size())});
       ++at) {
    const int length = matched + at;
    const Guesser guesser = length >= phrase_length ? Guesser::phrase
                            : length == 3           ? Guesser::triple
                                                    : Guesser::pair;
    node = add(node, rest[at], guesser, 1);
  }
  update_chances();
}

void GuessTree::add_draft(int node, const Choice& choice) {
  nodes_[node].drafted = true;
  for (Node& earlier : nodes_) {
    if (earlier.parent == node) earlier.claim = 0;
  }
  const auto weight = [&](const Candidate& candidate) {
    return std::exp((candidate.score - choice.candidates.front().score) / draft_temperature);
  };
  double total = 0;
  for (const Candidate& candidate : choice.candidates) total += weight(candidate);
  for (const Candidate& candidate : choice.candidates) {
    add(node, candidate.token, Guesser::greedy_draft, weight(candidate) / total);
  }
  if (choice.candidates.empty() && choice.token >= 0)
    add(node, choice.token, Guesser::sampled_draft, 1);
  update_chances();
}

double GuessTree::gain_of_draft(int node, Guesser guesser) const {
  double gain = nodes_[node].chance * trust_->of(guesser);
  for (const Node& guess : nodes_) {
    if (guess.parent == node) gain -= guess.chance;
  }
  return std::max(gain, 0.0);
}

int GuessTree::add(int parent, Token token, Guesser guesser, double claim) {
  const int node = child(parent, token).value_or(nodes_.size());
  if (node == std::ssize(nodes_)) {
    nodes_.push_back({.token = token, .parent = parent, .depth = nodes_[parent].depth + 1});
  }
  nodes_[node].guesser = guesser;
  nodes_[node].claim = claim;
  return node;
}

void GuessTree::update_chances() {
  for (Node& node : std::span(nodes_).subspan(1)) {
    node.chance = nodes_[node.parent].chance * node.claim * trust_->of(node.guesser);
  }
}

void GuessTree::judge(int node, Token token, Trust& trust) const {
  double claimed = 0;
  bool right = false;
  Guesser guesser{};
  for (const Node& guess : nodes_) {
    if (guess.parent != node || guess.claim == 0) continue;
    guesser = guess.guesser;
    claimed += guess.claim;
    right = right || guess.token == token;
  }
  if (claimed > 0) trust.record(guesser, claimed, right);
}

}  // namespace spillway
