#include "worker/step_layout.h"

#include <numeric>
#include <utility>

namespace spillway {
namespace {

using Indices = std::vector<std::int32_t>;

std::int32_t count_of(const auto& range) { return static_cast<std::int32_t>(std::size(range)); }

void append(Indices& to, std::span<const std::int32_t> values) {
  to.insert(to.end(), values.begin(), values.end());
}

void append_counting(Indices& to, std::int32_t first, std::int32_t count) {
  to.resize(to.size() + count);
  std::iota(to.end() - count, to.end(), first);
}

StepLayout::Run add_run(Indices& indices, std::span<const std::int32_t> values) {
  append(indices, values);
  return {std::ssize(indices) - std::ssize(values), std::ssize(values)};
}

void lay_out_encoder(const Step& step, StepLayout& layout) {
  Indices tokens;
  Indices positions;
  Indices source_slots;
  for (const Source& source : step.sources) {
    if (source.tokens.empty()) continue;
    const std::int32_t rows = count_of(source.tokens);
    const std::int32_t first_key = count_of(layout.indices) + count_of(tokens);  // in own_slots
    layout.encoder.groups.push_back({count_of(tokens), rows, 0, first_key, rows});
    append(tokens, source.tokens);
    append_counting(positions, 0, rows);
    append(source_slots, source.slots);
  }
  layout.encoder.own_slots = {std::ssize(layout.indices), std::ssize(tokens)};
  append_counting(layout.indices, 0, count_of(tokens));
  layout.encoder.tokens = add_run(layout.indices, tokens);
  layout.encoder.positions = add_run(layout.indices, positions);
  layout.source_slots = add_run(layout.indices, source_slots);
}

void lay_out_decoder(const Step& step, StepLayout& layout) {
  Indices tokens;
  Indices positions;
  Indices own_slots;
  Indices sampled_rows;
  Indices key_slots;
  const auto add_keys = [&](const std::vector<Slot>& slots) {
    return static_cast<std::int32_t>(add_run(key_slots, slots).first);
  };
  int last_source = -1;
  for (const Segment& segment : step.segments) {
    const std::int32_t row = count_of(tokens);
    const std::int32_t rows = count_of(segment.tokens);
    const std::int32_t keys = count_of(segment.slots);
    layout.decoder.groups.push_back({row, rows, keys - rows, add_keys(segment.slots), keys});
    append(tokens, segment.tokens);
    append_counting(positions, keys - rows, rows);
    append(own_slots, std::span(segment.slots).last(rows));
    for (const SampleRequest& sample : segment.samples) {
      sampled_rows.push_back(row + sample.row);
      layout.samples.push_back(&sample);
    }
    if (segment.source < 0) continue;
    // The beams of one source read its keys together.
    if (segment.source != std::exchange(last_source, segment.source)) {
      const std::vector<Slot>& slots = step.sources[segment.source].slots;
      layout.cross_groups.push_back({row, 0, 0, add_keys(slots), count_of(slots)});
    }
    layout.cross_groups.back().rows += rows;
  }
  layout.decoder.tokens = add_run(layout.indices, tokens);
  layout.decoder.positions = add_run(layout.indices, positions);
  layout.decoder.own_slots = add_run(layout.indices, own_slots);
  layout.sampled_rows = add_run(layout.indices, sampled_rows);
  // The keys grow with every step. With them last, steps of one size find the rest in the same
  // place, and a GPU can replay their calls.
  const auto keys_start = static_cast<std::int32_t>(add_run(layout.indices, key_slots).first);
  for (QueryGroup& group : layout.decoder.groups) group.first_key += keys_start;
  for (QueryGroup& group : layout.cross_groups) group.first_key += keys_start;
}

}  // namespace

StepLayout::StepLayout(const Step& step) : draft(step.draft) {
  lay_out_encoder(step, *this);
  lay_out_decoder(step, *this);
}

}  // namespace spillway
