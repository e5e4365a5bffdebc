#include "worker/executor.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/sampling.h"
#include "backends/sampler.h"
#include "base/error.h"
#include "worker/positions.h"

namespace spillway {
namespace {

constexpr auto compute = Device::Queue::compute;

int past_attention(const Model& model) {
  const auto last = std::find_if(
      model.blocks.rbegin(), model.blocks.rend(),
      [](const Block& block) { return std::holds_alternative<Attention>(block.operation); });
  return static_cast<int>(model.blocks.rend() - last);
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
      past_attention_(past_attention(model)),
      memory_(model, plan.type, pipeline, rank, device, pool),
      weights_(model, plan.precision(), plan.ranks[rank], device, pool, offload_folder) {}

Executor::~Executor() { device_.finish(compute); }

void Executor::list_matrices(const Stage& stage, Load load, std::vector<WeightId>& order) const {
  const auto add = [&](const Linear& linear) {
    if (!weights_.resident(linear.weight, load.draft)) order.push_back(linear.weight);
  };
  const Overloaded list{
      [&](const Embed& embed) {
        if (embed.project) add(*embed.project);
      },
      [&](const Attention& attention) {
        const bool only_query = attention.kind == Attention::Kind::cross && !load.encodes;
        std::for_each_n(attention.inputs.begin(), only_query ? 1 : attention.inputs.size(), add);
        add(attention.output);
      },
      [&](const FeedForward& feed_forward) {
        if (feed_forward.gate) add(*feed_forward.gate);
        add(feed_forward.up);
        add(feed_forward.down);
      },
      [](const Normalize&) {},
      [&](const Project& project) { add(project.linear); },
      [&](const Head& head) {
        for (auto samples = load.samples; samples > 0; samples -= pipeline_.logit_rows)
          add(head.linear);
      },
  };
  const bool stops_early = load.samples == 0 && stage.end_block == std::ssize(model_.blocks);
  const int end = stops_early ? past_attention_ : stage.end_block;
  for (int index = stage.first_block; index < end; ++index) {
    std::visit(list, model_.blocks[index].operation);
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
  index_upload_.fill(device_, std::as_bytes(std::span(layout.indices)));
  pass_.stream = activations.unload(encoder, source_rows, memory_.stream.get());
  if (!encodes) {
    // The encoder's output is only multiplied from here on, so it moves in among the operands.
    const Matrix encoded = pass_.stream;
    pass_.encoded = operands(memory_.operand, source_rows, encoded.columns);
    if (source_rows > 0) kernels_.gather({.from = encoded, .output = pass_.encoded});
    pass_.stream = activations.unload(decoder, layout.decoder.rows(), memory_.stream.get());
  }

  for (int index = stage.first_block; index < stage.end_block; ++index) {
    if (ends && index == std::max(stage.first_block, past_attention_)) {
      if (layout.samples.empty()) break;
      keep_sampled_rows();
    }
    const Block& block = model_.blocks[index];
    std::visit([&](const auto& operation) { apply(block, operation); }, block.operation);
  }

  if (!ends) activations.load(encodes ? encoder : decoder, pass_.stream);
  device_.finish(compute);
  weights_.check_files_unchanged();
  return device_.sampler() ? device_.sampler()->take_results() : std::move(pass_.results);
}

// Past the last attention no row reads another, so the rest of a prompt's rows are done.
void Executor::keep_sampled_rows() {
  const StepLayout::Run sampled = pass_.layout->sampled_rows;
  pass_.sampled = indices(sampled);
  if (sampled.count >= pass_.stream.rows || columns().wide < pass_.stream.columns) return;
  const Matrix kept = floats(memory_.wide, sampled.count, pass_.stream.columns);
  kernels_.gather(
      {.from = pass_.stream, .rows = std::exchange(pass_.sampled, nullptr), .output = kept});
  pass_.stream.rows = kept.rows;
  kernels_.gather({.from = kept, .output = pass_.stream});
}

void Executor::apply(const Block& /*block*/, const Embed& embed) {
  const std::int64_t rows = pass_.side->rows();
  const std::int64_t columns = model_.weights[embed.tokens].columns;
  Matrix& stream = pass_.stream;
  stream = floats(memory_.stream, rows, embed.project ? outputs(*embed.project) : columns);
  const Matrix embedded = embed.project ? block_input(columns) : stream;
  look_up(embed.tokens, pass_.side->tokens, 0, {.scale = embed.scale, .output = embedded});
  if (embed.project) matmul(*embed.project, {.input = embedded, .output = stream});
  if (embed.positions) {
    look_up(*embed.positions, pass_.side->positions, embed.position_offset,
            {.add_to_output = true, .output = stream});
  }
  if (embed.norm) normalize(*embed.norm, stream, stream);
}

void Executor::apply(const Block& block, const Attention& attention) {
  const bool cross = attention.kind == Attention::Kind::cross;
  const KvCache cache = memory_.cache_of(block, attention);
  const Matrix queries = project_attention(attention, enter(attention.norm), cache);
  const Matrix attended = operands(memory_.inner, queries.rows, queries.columns);
  kernels_.attend({.queries = queries,
                   .cache = cache,
                   .groups = cross ? &pass_.layout->cross_groups : &pass_.side->groups,
                   .slots = indices({}),
                   .scale = attention.scale,
                   .causal = attention.kind == Attention::Kind::causal,
                   .window = attention.window,
                   .distance_bias = memory_.distance_bias_of(attention),
                   .output = attended});
  leave(attention.norm, attention.output, attended);
}

// Returns the queries, and puts the new keys and values in the cache.
Matrix Executor::project_attention(const Attention& attention, const Matrix& input,
                                   const KvCache& cache) {
  const std::int64_t query_width = attention.heads * attention.head_size;
  const std::int64_t key_width = attention.kv_heads * attention.head_size;
  const bool cross = attention.kind == Attention::Kind::cross;
  const Matrix& source = cross ? pass_.encoded : input;
  const Matrix all =
      floats(memory_.wide, std::max(input.rows, source.rows), query_width + 2 * key_width);

  std::int64_t column = 0;
  for (const Linear& linear : attention.inputs) {
    const Matrix& from = column == 0 ? input : source;
    if (from.rows == 0) break;
    const Matrix output = all.row_range(0, from.rows).column_range(column, outputs(linear));
    matmul(linear, {.input = from, .output = output});
    column += output.columns;
  }

  const Matrix queries = all.row_range(0, input.rows).column_range(0, query_width);
  if (attention.query_norm) normalize(*attention.query_norm, queries, queries);
  if (source.rows == 0) return queries;
  const Matrix fresh = all.row_range(0, source.rows).column_range(query_width, 2 * key_width);
  const Matrix keys = fresh.column_range(0, key_width);
  if (attention.key_norm) normalize(*attention.key_norm, keys, keys);
  if (attention.rope) {
    kernels_.rope(all.column_range(0, query_width + key_width), cos_sin_of(*attention.rope));
  }
  kernels_.store_kv(fresh, indices(cross ? pass_.layout->source_slots : pass_.side->own_slots),
                    cache);
  return queries;
}

void Executor::apply(const Block& /*block*/, const FeedForward& feed_forward) {
  const Matrix input = enter(feed_forward.norm);
  Matmul up{.input = input,
            .activation = feed_forward.activation,
            .output = operands(memory_.inner, input.rows, outputs(feed_forward.up))};
  if (feed_forward.gate) {
    up.gate = floats(memory_.wide, input.rows, up.output.columns);
    matmul(*feed_forward.gate, {.input = input,
                                .activation = std::exchange(up.activation, Activation::none),
                                .output = up.gate});
  }
  matmul(feed_forward.up, up);
  leave(feed_forward.norm, feed_forward.down, up.output);
}

void Executor::apply(const Block& /*block*/, const Normalize& normalize_block) {
  normalize(normalize_block.norm, pass_.stream, pass_.stream);
}

void Executor::apply(const Block& /*block*/, const Project& project) {
  const Matrix input = block_input(pass_.stream.columns);
  kernels_.gather({.from = pass_.stream, .output = input});
  pass_.stream = floats(memory_.stream, input.rows, outputs(project.linear));
  matmul(project.linear, {.input = input, .output = pass_.stream});
}

void Executor::apply(const Block& /*block*/, const Head& head) {
  const StepLayout& layout = *pass_.layout;
  const std::int64_t vocabulary = outputs(head.linear);
  pass_.results.resize(layout.samples.size());
  for (std::int64_t first = 0; first < std::ssize(layout.samples); first += pipeline_.logit_rows) {
    const auto rows =
        std::min<std::int64_t>(pipeline_.logit_rows, layout.sampled_rows.count - first);
    const Matrix input = operands(memory_.operand, rows, pass_.stream.columns);
    const Matrix logits = floats(memory_.logits, rows, vocabulary);
    kernels_.gather({.from = pass_.sampled ? pass_.stream : pass_.stream.row_range(first, rows),
                     .rows = pass_.sampled ? pass_.sampled + first : nullptr,
                     .scale = head.scale,
                     .output = input});
    matmul(head.linear, {.input = input, .output = logits});
    if (Sampler* sampler = device_.sampler()) {
      sampler->sample(std::span(layout.samples).subspan(first, rows), logits);
      continue;
    }
    auto* const values = reinterpret_cast<float*>(logits.data);
    pool_.run(rows, [&](std::int64_t row, int /*thread*/) {
      pass_.results[first + row] = sample_row(*layout.samples[first + row],
                                              std::span(values + row * vocabulary, vocabulary));
    });
  }
}

// The start of a residual block: returns its input.
Matrix Executor::enter(const ResidualNorm& norm) {
  const Matrix input = block_input(pass_.stream.columns);
  if (norm.after) {
    kernels_.gather({.from = pass_.stream, .output = input});
  } else {
    normalize(norm, pass_.stream, input);
  }
  return input;
}

// The end of one: adds its last product to the stream.
void Executor::leave(const ResidualNorm& norm, const Linear& linear, const Matrix& input) {
  matmul(linear, {.input = input, .add_to_output = true, .output = pass_.stream});
  if (norm.after) normalize(norm, pass_.stream, pass_.stream);
}

void Executor::matmul(const Linear& linear, const Matmul& op) {
  const float* bias = weights_.small(linear.bias);
  weights_.visit(linear.weight, pass_.layout->draft,
                 [&](const Matrix& weights, std::int64_t first) {
                   Matmul part = op;
                   part.weights = weights;
                   part.same_input = first > 0;
                   part.bias = bias ? bias + first : nullptr;
                   part.output = op.output.column_range(first, weights.rows);
                   if (part.gate.data) part.gate = op.gate.column_range(first, weights.rows);
                   kernels_.matmul(part);
                 });
}

void Executor::normalize(const Norm& norm, const Matrix& input, const Matrix& output) {
  kernels_.normalize({input, model_.weights[norm.scale].count(), norm.kind, norm.epsilon,
                      weights_.small(norm.scale), weights_.small(norm.bias), output});
}

// Completes `gather` with these rows of a table, wherever the table is kept.
void Executor::look_up(WeightId table, StepLayout::Run rows, int offset, Gather gather) {
  const std::span<const std::int32_t> wanted = pass_.layout->values(rows);
  const Weight& weight = model_.weights[table];
  if (const auto [minimum, maximum] = std::ranges::minmax(wanted);
      minimum < 0 || maximum + offset >= weight.rows) {
    fail("{} has no row {}", weight.names.front(), minimum < 0 ? minimum : maximum + offset);
  }
  if (const Matrix* resident = weights_.resident(table, pass_.layout->draft)) {
    gather.from = *resident;
    gather.from.data = resident->at(offset);
    gather.from.rows -= offset;
    gather.rows = indices(rows);
  } else {
    gather.from = weights_.shape_of(table).row_range(0, rows.count);
    gather.from.data = memory_.wide.get();
    device_.upload(compute, gather.from.data,
                   keep(weights_.fetch_rows(table, wanted, offset)).data(), gather.from.bytes());
  }
  kernels_.gather(gather);
}

Matrix Executor::cos_sin_of(const Rope& rope) {
  if (!pass_.rope || *pass_.rope != rope) {
    const auto cos_sin = keep(rope_cos_sin(rope, pass_.layout->values(pass_.side->positions)));
    pass_.rope = &rope;
    pass_.cos_sin = {cos_sin_upload_.fill(device_, cos_sin), DType::float32, pass_.side->rows(),
                     2 * std::ssize(rope.frequencies)};
  }
  return pass_.cos_sin;
}

Matrix Executor::floats(const Buffer& buffer, std::int64_t rows, std::int64_t columns) {
  return {buffer.get(), DType::float32, rows, columns};
}

Matrix Executor::operands(const Buffer& buffer, std::int64_t rows, std::int64_t columns) const {
  return {buffer.get(), kernels_.operand_type(type_), rows, columns};
}

// Room for the stream's rows as operands, past those of the encoder's output.
Matrix Executor::block_input(std::int64_t columns) const {
  Matrix input = operands(memory_.operand, pass_.stream.rows, columns);
  input.data += pass_.encoded.bytes();
  return input;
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
