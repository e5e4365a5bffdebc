#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "program/step.h"

namespace spillway {

// Where a guess comes from.
enum class DraftSource {
  pair,    // what followed the last two tokens when they appeared before
  triple,  // or the last three
  phrase,  // or more
  greedy_draft,
  sampled_draft,
};

// How often each guesser has lately been right, over how often it claimed to be.
class AcceptanceRate {
 public:
  double of(DraftSource origin) const;
  void record(DraftSource origin, double claimed, bool right);

 private:
  struct Record {
    double right;
    double claimed;
  };
  std::array<Record, 5> records_{{{1, 4}, {2, 4}, {3, 4}, {7.6, 8}, {6.4, 8}}};
};

// Possible continuations of one sequence. Node 0 is its last token, and parents come first.
class DraftTree {
 public:
  struct Node {
    Token token = 0;
    int parent = -1;
    int depth = 0;
    DraftSource origin = DraftSource::pair;
    double claim = 1;   // the guesser's odds that it follows its parent
    double chance = 1;  // that the answer goes through it
    bool drafted = false;
    std::optional<Slot> slot;
  };

  // Nothing is guessed deeper than `max_depth`.
  DraftTree(Token last, int max_depth, const AcceptanceRate& acceptance);

  std::vector<Node>& nodes() { return nodes_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  std::optional<int> child(int parent, Token token) const;
  // From node 0 to `node`.
  std::vector<int> path(int node) const;
  bool can_draft(int node) const {
    return !nodes_[node].drafted && nodes_[node].depth < max_depth_;
  }

  // Guesses that the sequence goes on as its end once did, in itself or in its source.
  void add_repeat(std::span<const Token> sequence, std::span<const Token> source);
  // What a draft says follows `node`, in place of earlier guesses.
  void add_draft(int node, const SampleResult& sampled);

  // The tokens that a draft at `node` is likely to add to those guessed already.
  double gain_of_draft(int node, DraftSource origin) const;

  // Scores the guesses at what follows `node`, now that `token` is known to.
  void judge(int node, Token token, AcceptanceRate& acceptance) const;

 private:
  int add(int parent, Token token, DraftSource origin, double claim);
  void update_chances();

  int max_depth_;
  const AcceptanceRate* acceptance_;
  std::vector<Node> nodes_;
};

}  // namespace spillway
