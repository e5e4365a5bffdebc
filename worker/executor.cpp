#include "worker/executor.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/sampling.h"
#include "backends/sampler.h"
#include "base/error.h"
#include "program/lowering.h"
#include "worker/positions.h"

namespace spillway {
namespace {

constexpr auto compute = Device::Queue::compute;

std::vector<std::vector<Op>> lower_stages(const Model& model, const Pipeline& pipeline, Rank rank) {
  std::vector<std::vector<Op>> ops(model.blocks.size());
  for (const Stage& stage : pipeline.stages) {
    for (int block = stage.first_block; stage.rank == rank && block < stage.end_block; ++block) {
      ops[block] = lower(model, model.blocks[block]);
    }
  }
  return ops;
}

std::vector<Resources> resources_by_block(const std::vector<std::vector<Op>>& ops) {
  std::vector<Resources> resources(ops.size());
  std::ranges::transform(ops, resources.begin(), resources_of);
  return resources;
}

int past_attention(const Model& model) {
  int block = static_cast<int>(model.blocks.size());
  while (block > 0 && resources_of(lower(model, model.blocks[block - 1])).attention.empty()) {
    --block;
  }
  return block;
}

std::int64_t residual_columns_after(const Resources& block) {
  const auto is_residual = [](const Tensor& tensor) { return tensor.buffer == BufferId::residual; };
  return std::find_if(block.tensors.rbegin(), block.tensors.rend(), is_residual)->columns;
}

}  // namespace

Executor::Executor(const Model& model, const Plan& plan, const Pipeline& pipeline, Rank rank,
                   Device& device, ThreadPool& pool, const std::filesystem::path& offload_folder)
    : model_(model),
      pipeline_(pipeline),
      device_(device),
      kernels_(device.kernels()),
      pool_(pool),
      type_(plan.type),
      ops_(lower_stages(model, pipeline, rank)),
      resources_(resources_by_block(ops_)),
      past_attention_(past_attention(model)),
      memory_(model, plan.type, pipeline, resources_, device, pool),
      weights_(model, plan.precision(), plan.ranks[rank], device, pool, offload_folder) {}

Executor::~Executor() { device_.finish(compute); }

void Executor::list_matrices(const Stage& stage, StepKind step,
                             std::vector<WeightId>& order) const {
  const bool stops_early = step.samples == 0 && stage.end_block == std::ssize(model_.blocks);
  const int end = stops_early ? past_attention_ : stage.end_block;
  for (int block = stage.first_block; block < end; ++block) {
    for (const WeightUse& use : resources_[block].weights) {
      if (use.access == WeightUse::Access::lookup || weights_.resident(use.id, step.draft)) {
        continue;
      }
      if (use.rows == Rows::sources && !step.encodes) continue;
      const auto reads =
          use.rows == Rows::samples ? divide_up(step.samples, pipeline_.logit_rows) : 1;
      order.insert(order.end(), reads, use.id);
    }
  }
}

std::vector<SampleResult> Executor::run(const Stage& stage, const StepLayout& layout,
                                        Activations& activations) {
  using enum Activations::Side;
  const std::int64_t source_rows = layout.encoder.rows();
  if (source_rows + layout.decoder.rows() > pipeline_.step_tokens) {
    fail("a step has more than the plan's {} tokens", pipeline_.step_tokens);
  }
  const bool encodes = stage.first_block < model_.encoder_blocks;
  const bool ends = stage.end_block == std::ssize(model_.blocks);
  pass_ = {&layout, encodes ? &layout.encoder : &layout.decoder};
  pass_.count(Rows::tokens) = pass_.side->rows();
  index_upload_.fill(device_, std::as_bytes(std::span(layout.indices)));

  std::byte* const residual = memory_.buffer(BufferId::residual);
  Matrix arrived = activations.unload(encoder, source_rows, residual);
  if (!encodes) {
    // From here on the encoder's output is only the input of matmuls.
    pass_.count(Rows::sources) = source_rows;
    const Matrix encoded = matrix({BufferId::input, arrived.columns, Rows::sources});
    if (source_rows > 0) kernels_.gather({.from = arrived, .output = encoded});
    pass_.encoded_bytes = encoded.bytes();
    arrived = activations.unload(decoder, layout.decoder.rows(), residual);
  }
  pass_.residual_columns = arrived.columns;

  for (int block = stage.first_block; block < stage.end_block; ++block) {
    if (ends && block == std::max(stage.first_block, past_attention_)) {
      if (layout.samples.empty()) break;
      keep_sampled_rows();
    }
    for (const Op& op : ops_[block]) std::visit([&](const auto& each) { run(each); }, op);
    pass_.residual_columns = residual_columns_after(resources_[block]);
  }
  if (!ends) {
    activations.load(encodes ? encoder : decoder,
                     matrix({BufferId::residual, pass_.residual_columns}));
  }
  device_.finish(compute);
  weights_.check_files_unchanged();
  return device_.sampler() ? device_.sampler()->take_results() : std::move(pass_.results);
}

// After the last attention no row reads another, so only the rows to be sampled need go on.
void Executor::keep_sampled_rows() {
  const StepLayout::Run sampled = pass_.layout->sampled_rows;
  const Tensor residual{BufferId::residual, pass_.residual_columns};
  const Matrix all = matrix(residual);
  pass_.sampled = indices(sampled);
  if (sampled.count >= all.rows || memory_.layout().columns(BufferId::wide) < all.columns) return;
  pass_.count(Rows::tokens) = sampled.count;
  const Matrix kept = matrix({BufferId::wide, all.columns});
  kernels_.gather({.from = all, .rows = std::exchange(pass_.sampled, nullptr), .output = kept});
  kernels_.gather({.from = kept, .output = matrix(residual)});
}

void Executor::run(const LookUpOp& op) {
  const StepLayout::Run rows = op.by_position ? pass_.side->positions : pass_.side->tokens;
  const std::span<const std::int32_t> wanted = pass_.layout->values(rows);
  const Weight& weight = model_.weights[op.table];
  if (const auto [lowest, highest] = std::ranges::minmax(wanted);
      lowest < 0 || highest + op.offset >= weight.rows) {
    fail("{} has no row {}", weight.names.front(), lowest < 0 ? lowest : highest + op.offset);
  }
  Gather gather{.scale = op.scale, .add_to_output = op.add, .output = matrix(op.output)};
  if (const Matrix* resident = weights_.resident(op.table, pass_.layout->draft)) {
    gather.from = *resident;
    gather.from.data = resident->at(op.offset);
    gather.from.rows -= op.offset;
    gather.rows = indices(rows);
  } else {
    gather.from = weights_.shape_of(op.table).row_range(0, rows.count);
    gather.from.data = memory_.buffer(op.staging.buffer);
    device_.upload(compute, gather.from.data,
                   keep(weights_.fetch_rows(op.table, wanted, op.offset)).data(),
                   gather.from.bytes());
  }
  kernels_.gather(gather);
}

void Executor::run(const CopyOp& op) {
  kernels_.gather({.from = matrix(op.input), .add_to_output = op.add, .output = matrix(op.output)});
}

void Executor::run(const NormOp& op) {
  const Norm& norm = op.norm;
  if (pass_.count(op.input.rows) == 0) return;
  kernels_.normalize({matrix(op.input), model_.weights[norm.scale].count(), norm.kind, norm.epsilon,
                      weights_.small(norm.scale), weights_.small(norm.bias), matrix(op.output)});
}

void Executor::run(const MatmulOp& op) {
  const Matrix input = matrix(op.input);
  // An expert without tokens is still streamed, since the prefetch order was fixed before routing.
  if (input.rows == 0 && op.input.rows != Rows::routed) return;
  const float* bias = weights_.small(op.linear.bias);
  weights_.visit(
      op.linear.weight, pass_.layout->draft, [&](const Matrix& weights, std::int64_t first) {
        if (input.rows == 0) return;
        kernels_.matmul(
            {.input = input,
             .weights = weights,
             .bias = bias ? bias + first : nullptr,
             .activation = op.activation,
             .gate = op.gate ? matrix(*op.gate).column_range(first, weights.rows) : Matrix{},
             .add_to_output = op.add,
             .output = matrix(op.output).column_range(first, weights.rows),
             .same_input = first > 0});
      });
}

void Executor::run(const RopeOp& op) {
  auto known = std::ranges::find_if(pass_.cos_sin,
                                    [&](const auto& table) { return *table.first == *op.rope; });
  if (known == pass_.cos_sin.end()) {
    if (cos_sin_uploads_.size() == pass_.cos_sin.size()) cos_sin_uploads_.emplace_back();
    const auto values = keep(rope_cos_sin(*op.rope, pass_.layout->values(pass_.side->positions)));
    const Matrix table{cos_sin_uploads_[pass_.cos_sin.size()].fill(device_, values), DType::float32,
                       pass_.side->rows(), 2 * std::ssize(op.rope->frequencies)};
    known = pass_.cos_sin.emplace(known, op.rope, table);
  }
  kernels_.rope(matrix(op.heads), known->second);
}

void Executor::run(const StoreKvOp& op) {
  const Rows rows = op.keys_and_values.rows;
  if (pass_.count(rows) == 0) return;
  kernels_.store_kv(matrix(op.keys_and_values),
                    indices(keys_of(op.kv, rows == Rows::sources).new_slots),
                    memory_.kv_cache(op.kv));
}

void Executor::run(const AttentionOp& op) {
  const Attention& attention = *op.attention;
  kernels_.attend({.queries = matrix(op.queries),
                   .cache = memory_.kv_cache(op.kv),
                   .groups = &keys_of(op.kv, attention.kind == Attention::Kind::cross).groups,
                   .slots = indices({}),
                   .scale = attention.scale,
                   .causal = attention.kind == Attention::Kind::causal,
                   .window = attention.window,
                   .distance_bias = memory_.distance_bias(attention),
                   .output = matrix(op.output)});
}

void Executor::run(const ExpertsOp& op) {
  const Matrix router = matrix(op.router_logits);
  std::vector<float> logits(router.rows * router.columns);
  device_.download(logits.data(), router.data, router.bytes());
  device_.finish(compute);

  // The host's copies outlast their uploads, since the next routing waits for the device.
  pass_.routing = route(op, logits);
  const Routing& routing = pass_.routing;
  const auto* rows = reinterpret_cast<const std::int32_t*>(
      routed_rows_upload_.fill(device_, std::as_bytes(std::span(routing.rows))));
  const auto* weights = reinterpret_cast<const float*>(
      routed_weights_upload_.fill(device_, std::as_bytes(std::span(routing.weights))));

  for (std::size_t expert = 0; expert < op.experts.size(); ++expert) {
    const std::vector<MatmulOp>& matmuls = op.experts[expert];
    const std::int64_t first = routing.offsets[expert];
    const std::int64_t count = pass_.count(Rows::routed) = routing.offsets[expert + 1] - first;
    if (count > 0) {
      kernels_.gather({.from = matrix(op.input),
                       .rows = rows + first,
                       .output = matrix(matmuls.front().input)});
    }
    for (const MatmulOp& matmul : matmuls) run(matmul);
    if (count == 0) continue;
    kernels_.gather({.from = matrix(matmuls.back().output),
                     .add_to_output = true,
                     .output = matrix(op.output),
                     .output_rows = rows + first,
                     .row_scales = weights + first});
  }
}

void Executor::run(const SampleOp& op) {
  const auto& samples = pass_.layout->samples;
  const Matrix residual = matrix({BufferId::residual, op.logits.input.columns});
  pass_.results.resize(samples.size());
  pass_.encoded_bytes = 0;
  for (std::int64_t first = 0; first < std::ssize(samples); first += pipeline_.logit_rows) {
    const std::int64_t rows = pass_.count(Rows::samples) =
        std::min<std::int64_t>(pipeline_.logit_rows, std::ssize(samples) - first);
    kernels_.gather({.from = pass_.sampled ? residual : residual.row_range(first, rows),
                     .rows = pass_.sampled ? pass_.sampled + first : nullptr,
                     .scale = op.scale,
                     .output = matrix(op.logits.input)});
    run(op.logits);
    const Matrix logits = matrix(op.logits.output);
    if (Sampler* sampler = device_.sampler()) {
      sampler->sample(std::span(samples).subspan(first, rows), logits);
      continue;
    }
    pool_.run(rows, [&](std::int64_t row, int /*thread*/) {
      const std::span values(reinterpret_cast<float*>(logits.at(row)), logits.columns);
      pass_.results[first + row] = sample_row(*samples[first + row], values);
    });
  }
}

Matrix Executor::matrix(const Tensor& tensor) const {
  const bool follows_encoded = tensor.buffer == BufferId::input && tensor.rows != Rows::sources;
  const Matrix whole{memory_.buffer(tensor.buffer) + (follows_encoded ? pass_.encoded_bytes : 0),
                     type_of(tensor.buffer, type_, kernels_.operand_type(type_)),
                     pass_.rows[static_cast<int>(tensor.rows)], tensor.stride};
  return whole.column_range(tensor.first_column, tensor.columns);
}

const StepLayout::Keys& Executor::keys_of(const KvLayer& kv, bool cross) const {
  if (cross) return pass_.layout->cross;
  return kv.group == KvGroup::windowed ? pass_.layout->windowed : pass_.side->keys;
}

const std::int32_t* Executor::indices(StepLayout::Run run) const {
  return reinterpret_cast<const std::int32_t*>(index_upload_.buffer.get()) + run.first;
}

std::byte* Executor::Upload::fill(Device& device, std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > capacity) {
    device.finish(compute);  // queued kernels may still read the old buffer
    capacity = 2 * std::ssize(bytes);
    buffer = device.allocate(capacity);
  }
  device.upload(compute, buffer.get(), bytes.data(), std::ssize(bytes));
  return buffer.get();
}

}  // namespace spillway
