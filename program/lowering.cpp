#include "program/lowering.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

class Lowering {
 public:
  Lowering(const Model& model, int layer) : model_(model), layer_(layer) {}

  std::vector<Op> take_ops() && { return std::move(ops_); }

  void lower(const Embed& embed) {
    const std::int64_t columns = model_.weights[embed.tokens].columns;
    const Tensor x{BufferId::residual, embed.project ? outputs(*embed.project) : columns};
    const Tensor embedded = embed.project ? Tensor{BufferId::input, columns} : x;
    // As int8, looked-up rows fill whole blocks.
    const Tensor staging{BufferId::wide, std::max(columns, x.columns) + 64};
    emit(LookUpOp{
        .table = embed.tokens, .scale = embed.scale, .output = embedded, .staging = staging});
    if (embed.project) emit(MatmulOp{*embed.project, embedded, x});
    if (embed.positions) {
      emit(LookUpOp{.table = *embed.positions,
                    .by_position = true,
                    .offset = embed.position_offset,
                    .add = true,
                    .output = x,
                    .staging = staging});
    }
    if (embed.norm) emit(NormOp{*embed.norm, x, x});
  }

  void lower(const Attention& attention) {
    const std::int64_t query_width = attention.heads * attention.head_size;
    const std::int64_t key_width = attention.kv_heads * attention.head_size;
    const Rows key_rows = attention.kind == Attention::Kind::cross ? Rows::sources : Rows::tokens;
    const Tensor qkv{BufferId::wide, query_width + 2 * key_width};
    const Tensor queries = qkv.slice(0, query_width, Rows::tokens);
    const Tensor keys = qkv.slice(query_width, key_width, key_rows);
    const Tensor attended{BufferId::inner, query_width};
    const KvLayer kv{group_of(attention), layer_, attention.kv_heads, attention.head_size};

    const Tensor input = begin_residual(attention.norm);
    for (std::int64_t column = 0; const Linear& linear : attention.inputs) {
      const Rows rows = column == 0 ? Rows::tokens : key_rows;
      emit(MatmulOp{linear, input.slice(0, input.columns, rows),
                    qkv.slice(column, outputs(linear), rows)});
      column += outputs(linear);
    }
    if (attention.query_norm) emit(NormOp{*attention.query_norm, queries, queries});
    if (attention.key_norm) emit(NormOp{*attention.key_norm, keys, keys});
    if (attention.rope) {
      emit(RopeOp{&*attention.rope, qkv.slice(0, query_width + key_width, Rows::tokens)});
    }
    emit(StoreKvOp{kv, qkv.slice(query_width, 2 * key_width, key_rows)});
    emit(AttentionOp{&attention, kv, queries, attended});
    end_residual(attention.norm, MatmulOp{attention.output, attended});
  }

  void lower(const FeedForward& block) {
    std::vector<MatmulOp> matmuls = lower_mlp(block.mlp, begin_residual(block.norm));
    ops_.insert(ops_.end(), matmuls.begin(), matmuls.end() - 1);
    end_residual(block.norm, matmuls.back());
  }

  void lower(const MixtureOfExperts& block) {
    ExpertsOp op{.top_k = block.top_k,
                 .normalize_top_k = block.normalize_top_k,
                 .router_logits = {BufferId::wide, outputs(block.router)},
                 .input = begin_residual({block.norm}),
                 .output = residual()};
    emit(MatmulOp{block.router, op.input, op.router_logits});
    for (const Mlp& expert : block.experts) {
      op.experts.push_back(lower_mlp(expert, {BufferId::routed, model_.width, Rows::routed}));
    }
    emit(std::move(op));
  }

  void lower(const Normalize& block) { emit(NormOp{block.norm, residual(), residual()}); }

  void lower(const Project& block) {
    const Tensor input{BufferId::input, model_.width};
    emit(CopyOp{residual(), input});
    emit(MatmulOp{block.linear, input, {BufferId::residual, outputs(block.linear)}});
  }

  void lower(const Head& head) {
    const Tensor input{BufferId::input, model_.weights[head.linear.weight].columns, Rows::samples};
    emit(SampleOp{head.scale,
                  {head.linear, input, {BufferId::logits, outputs(head.linear), Rows::samples}}});
  }

 private:
  void emit(Op op) { ops_.push_back(std::move(op)); }
  Tensor residual() const { return {BufferId::residual, model_.width}; }
  std::int64_t outputs(const Linear& linear) const { return model_.weights[linear.weight].rows; }

  static KvGroup group_of(const Attention& attention) {
    if (attention.kind == Attention::Kind::bidirectional) return KvGroup::encoder;
    return attention.window > 0 ? KvGroup::windowed : KvGroup::full;
  }

  // Returns the block's input.
  Tensor begin_residual(const ResidualNorm& norm) {
    const Tensor input{BufferId::input, model_.width};
    emit(norm.after ? Op(CopyOp{residual(), input}) : NormOp{norm, residual(), input});
    return input;
  }

  // Adds the result of the block's last matmul to the residual stream.
  void end_residual(const ResidualNorm& norm, MatmulOp last) {
    last.add = !norm.output;
    last.output = last.add ? residual() : Tensor{BufferId::wide, model_.width};
    emit(last);
    if (norm.output) {
      emit(NormOp{*norm.output, last.output, last.output});
      emit(CopyOp{last.output, residual(), /*add=*/true});
    }
    if (norm.after) emit(NormOp{norm, residual(), residual()});
  }

  std::vector<MatmulOp> lower_mlp(const Mlp& mlp, const Tensor& input) const {
    const Tensor inner{BufferId::inner, outputs(mlp.up), input.rows};
    const MatmulOp down{mlp.down, inner, {BufferId::wide, model_.width, input.rows}};
    if (!mlp.gate) return {{mlp.up, input, inner, mlp.activation}, down};
    const Tensor gate{BufferId::wide, inner.columns, input.rows};
    return {{*mlp.gate, input, gate, mlp.activation},
            {mlp.up, input, inner, Activation::none, gate},
            down};
  }

  const Model& model_;
  int layer_;
  std::vector<Op> ops_;
};

}  // namespace

std::vector<Op> lower(const Model& model, const Block& block) {
  Lowering lowering(model, block.layer);
  std::visit([&](const auto& operation) { lowering.lower(operation); }, block.operation);
  return std::move(lowering).take_ops();
}

std::vector<WeightId> weights_of(const Model& model, const Block& block) {
  std::vector<WeightId> ids;
  for (const WeightUse& use : resources_of(lower(model, block)).weights) ids.push_back(use.id);
  return ids;
}

}  // namespace spillway
