#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "program/step.h"

namespace spillway {

// Where a draft token comes from: an n-gram match (prompt lookup), a draft step, or a constraint.
enum class DraftSource {
  pair,    // what followed the last two tokens when they appeared before
  triple,  // or the last three
  phrase,  // or more
  greedy_draft,
  sampled_draft,
  forced_text,  // which the model may yet split into other tokens
};

// For each DraftSource, its recent acceptances divided by those that it predicted.
class AcceptanceRate {
 public:
  double of(DraftSource origin) const;
  void record(DraftSource origin, double predicted, bool right);

 private:
  struct Record {
    double right;
    double predicted;
  };
  std::array<Record, 6> records_{{{1, 4}, {2, 4}, {3, 4}, {7.6, 8}, {6.4, 8}, {7.2, 8}}};
};

// Draft continuations of one sequence. Node 0 is its last token, and parents precede children.
class DraftTree {
 public:
  struct Node {
    Token token = 0;
    int parent = -1;
    int depth = 0;
    DraftSource origin = DraftSource::pair;
    double confidence = 1;  // its source's probability that it follows its parent
    double chance = 1;      // probability that the answer passes through it
    bool drafted = false;
    std::optional<Slot> slot;
  };

  DraftTree(Token last, int max_depth, const AcceptanceRate& acceptance);

  std::vector<Node>& nodes() { return nodes_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  std::optional<int> child(int parent, Token token) const;
  // From node 0 to `node`.
  std::vector<int> path(int node) const;
  bool can_draft(int node) const {
    return !nodes_[node].drafted && nodes_[node].depth < max_depth_;
  }

  // Prompt lookup: drafts what followed the sequence's last tokens earlier in it or in its source.
  void add_repeat(std::span<const Token> sequence, std::span<const Token> source);
  // Drafts the tokens that a constraint forces.
  void add_forced(std::span<const Token> tokens);
  // Replaces the children of `node` with a draft step's candidates.
  void add_draft(int node, const SampleResult& sampled);

  // The expected number of extra accepted tokens from a draft step at `node`.
  double gain_of_draft(int node, DraftSource origin) const;

  // Records whether the children of `node` included `token`, which the model chose.
  void record_acceptance(int node, Token token, AcceptanceRate& acceptance) const;

 private:
  int add(int parent, Token token, DraftSource origin, double confidence);
  void update_chances();

  int max_depth_;
  const AcceptanceRate* acceptance_;
  std::vector<Node> nodes_;
};

}  // namespace spillway
