#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

// The blocks from which a family builds its model. `x` is the residual stream,
// [tokens, width].
namespace spillway {

// An index into Model::weights. Tied names share one.
using WeightId = int;

// x · weightᵀ + bias
struct Linear {
  WeightId weight = -1;  // [outputs, inputs]
  std::optional<WeightId> bias;
};

struct Norm {
  enum class Kind { layer, rms };
  Kind kind = Kind::layer;
  WeightId scale = -1;
  std::optional<WeightId> bias;
  float epsilon = 1e-5F;
};

// x + f(norm(x)), or with `after`, norm(x + f(x)).
struct ResidualNorm : Norm {
  bool after = false;
  std::optional<Norm> output;  // of f's result, before it is added
};

enum class Activation { none, relu, gelu, gelu_tanh, silu };

// x = norm(project(scale · tokens[id]) + positions[position + position_offset])
struct Embed {
  WeightId tokens = -1;
  float scale = 1;
  std::optional<Linear> project;
  std::optional<WeightId> positions;  // learned, or a computed table of sinusoids
  int position_offset = 0;
  std::optional<Norm> norm;
};

// Rotates element i of each head with element i + head_size / 2.
struct Rope {
  std::vector<float> frequencies;  // [head_size / 2], with the config's scaling applied
  float scale = 1;                 // of both cosine and sine
  bool operator==(const Rope&) const = default;
};

// T5's score bias, table[bucket(key position - query position)][head].
struct RelativeBias {
  WeightId table = -1;  // [buckets, heads]
  int max_distance = 128;
};

struct Attention {
  enum class Kind { causal, bidirectional, cross };
  Kind kind = Kind::causal;
  ResidualNorm norm;
  // Query, key and value: three matmuls, or one whose outputs are the three side by side.
  std::vector<Linear> inputs;
  Linear output;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;                 // of the scores
  int window = 0;                  // max keys that a query sees, its own included; 0 for no limit
  std::optional<Norm> query_norm;  // over each head, before rope
  std::optional<Norm> key_norm;
  std::optional<Rope> rope;
  std::optional<RelativeBias> relative_bias;
};

// down(activation(up(x))), or down(activation(gate(x)) · up(x)).
struct Mlp {
  std::optional<Linear> gate;
  Linear up;
  Activation activation = Activation::relu;
  Linear down;
};

struct FeedForward {
  ResidualNorm norm;
  Mlp mlp;
};

// Adds the `top_k` experts with the highest softmax(router(norm(x))), each weighted by that score.
struct MixtureOfExperts {
  Norm norm;
  Linear router;
  int top_k = 1;
  bool normalize_top_k = false;  // makes the chosen weights sum to one
  std::vector<Mlp> experts;
};

struct Normalize {
  Norm norm;
};

// Changes the width of the stream.
struct Project {
  Linear linear;
};

// logits = linear(scale · x)
struct Head {
  Linear linear;
  float scale = 1;
};

using Operation =
    std::variant<Embed, Attention, FeedForward, MixtureOfExperts, Normalize, Project, Head>;

// The smallest unit that the planner can assign to a rank.
struct Block {
  std::string name;  // the transformers module nearest to it, for people
  // The transformer layer it belongs to, numbered through the whole model, or -1. A layer's self-
  // and cross-attention have the same heads, and share one KV cache.
  int layer = -1;
  Operation operation;
};

}  // namespace spillway
