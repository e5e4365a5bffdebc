#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "model/model.h"

// The ops that blocks are lowered to. The executor runs them, and the prefetch order, the
// workspace, the KV cache and the planner's costs are all folds over them.
namespace spillway {

// The buffers of a rank's workspace, which all of its blocks share.
enum class BufferId {
  residual,    // float32
  input,       // a block's input, in the type that matmuls take
  wide,        // float32: queries, keys and values side by side, a gate, or a result to be added
  inner,       // what a block's last matmul takes
  routed,      // the rows of the input that one expert takes
  encoder_kv,  // the keys and values of one encoder layer, which no step keeps
  logits,      // float32
};
constexpr int buffer_count = 7;

// What a tensor has one row for.
enum class Rows {
  tokens,   // of the stage: source tokens in the encoder, and the decoder's in the decoder
  sources,  // source tokens, in the decoder; in the `input` buffer, this is the encoder's output
  routed,   // the tokens that chose one expert
  samples,
};

// Some columns of a matrix at the start of a buffer.
struct Tensor {
  BufferId buffer = BufferId::residual;
  std::int64_t columns = 0;
  Rows rows = Rows::tokens;
  std::int64_t first_column = 0;
  std::int64_t stride = columns;

  Tensor slice(std::int64_t first, std::int64_t count, Rows of) const {
    return {buffer, count, of, first_column + first, stride};
  }
};

// Each group has an allocator of its own, and its layers share one numbering of slots. Recurrent
// state would be one more: a window of one slot, which holds the state after its token.
enum class KvGroup {
  full,      // a slot for every token, sources included
  windowed,  // a slot for each token within the window of a running sequence
  encoder,   // the `encoder_kv` buffer
};

// A layer's self- and cross-attention share one.
struct KvLayer {
  KvGroup group = KvGroup::full;
  int layer = 0;
  int heads = 0;
  int head_size = 0;

  std::int64_t columns() const { return std::int64_t{2} * heads * head_size; }
};

// output (+)= scale · table[token or position + offset]
struct LookUpOp {
  WeightId table = -1;
  bool by_position = false;
  int offset = 0;
  float scale = 1;
  bool add = false;
  Tensor output;
  Tensor staging;  // for the rows of a table that is not on the device
};

// output (+)= input, in the output's type
struct CopyOp {
  Tensor input;
  Tensor output;
  bool add = false;
};

struct NormOp {
  Norm norm;
  Tensor input;
  Tensor output;
};

// output (+)= activation(linear(input)) · gate
struct MatmulOp {
  Linear linear;
  Tensor input;
  Tensor output;
  Activation activation = Activation::none;
  std::optional<Tensor> gate;
  bool add = false;
};

struct RopeOp {
  const Rope* rope = nullptr;  // the model's
  Tensor heads;
};

struct StoreKvOp {
  KvLayer kv;
  Tensor keys_and_values;
};

struct AttentionOp {
  const Attention* attention = nullptr;  // the model's
  KvLayer kv;
  Tensor queries;
  Tensor output;
};

// Routes each token, runs every expert on its tokens, and adds the weighted results to the output
// in the experts' order, so that a token's sum does not depend on its batch.
struct ExpertsOp {
  int top_k = 1;
  bool normalize_top_k = false;
  Tensor router_logits;
  Tensor input;
  Tensor output;
  std::vector<std::vector<MatmulOp>> experts;  // from the first's input to the last's output
};

// Samples from linear(scale · residual), for as many rows at a time as the logits buffer holds.
struct SampleOp {
  float scale = 1;
  MatmulOp logits;
};

using Op = std::variant<LookUpOp, CopyOp, NormOp, MatmulOp, RopeOp, StoreKvOp, AttentionOp,
                        ExpertsOp, SampleOp>;

struct WeightUse {
  enum class Access {
    sequential,  // read whole, in an order that is known before the step
    routed,      // likewise, but for only some of the tokens
    lookup,      // a few rows, or a small weight that is always on the device
  };

  WeightId id = -1;
  Access access = Access::lookup;
  Rows rows = Rows::tokens;  // that a matrix multiplies
  double share = 1;          // of the tokens, if it is routed
};

// What some ops need, in the order in which they run.
struct Resources {
  std::vector<WeightUse> weights;
  std::vector<Tensor> tensors;
  std::vector<AttentionOp> attention;
};

Resources resources_of(const std::vector<Op>& ops);

}  // namespace spillway
