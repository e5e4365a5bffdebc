#include "program/ops.h"

namespace spillway {
namespace {

struct Collector : Resources {
  void look_up(std::optional<WeightId> id) {
    if (id) weights.push_back({*id});
  }
  void use(std::initializer_list<Tensor> used) { tensors.insert(tensors.end(), used); }

  void add(const LookUpOp& op) {
    look_up(op.table);
    use({op.output, op.staging});
  }
  void add(const CopyOp& op) { use({op.input, op.output}); }
  void add(const NormOp& op) {
    look_up(op.norm.scale);
    look_up(op.norm.bias);
    use({op.input, op.output});
  }
  void add(const MatmulOp& op, double share = 1) {
    using enum WeightUse::Access;
    const Rows rows = op.input.rows;
    weights.push_back({op.linear.weight, rows == Rows::routed ? routed : sequential, rows, share});
    look_up(op.linear.bias);
    use({op.input, op.output});
  }
  void add(const RopeOp& op) { use({op.heads}); }
  void add(const StoreKvOp& op) {
    use({op.keys_and_values});
    if (op.kv.group == KvGroup::encoder) use({{BufferId::encoder_kv, op.kv.columns()}});
  }
  void add(const AttentionOp& op) {
    if (op.attention->relative_bias) look_up(op.attention->relative_bias->table);
    use({op.queries, op.output});
    attention.push_back(op);
  }
  void add(const ExpertsOp& op) {
    const double share = 1.0 * op.top_k / std::ssize(op.experts);
    for (const auto& expert : op.experts) {
      for (const MatmulOp& matmul : expert) add(matmul, share);
    }
    use({op.router_logits, op.input, op.output});
  }
  void add(const SampleOp& op) {
    add(op.logits);
    use({{BufferId::residual, op.logits.input.columns}});
  }
};

}  // namespace

Resources resources_of(const std::vector<Op>& ops) {
  Collector collector;
  for (const Op& op : ops) std::visit([&](const auto& each) { collector.add(each); }, op);
  return {std::move(collector.weights), std::move(collector.tensors),
          std::move(collector.attention)};
}

}  // namespace spillway
