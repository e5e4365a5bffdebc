#include "worker/step_layout.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "program/memory_layout.h"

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
    const std::int32_t first_key = count_of(layout.indices) + count_of(tokens);  // in new_slots
    layout.encoder.keys.groups.push_back({count_of(tokens), rows, 0, first_key, rows});
    append(tokens, source.tokens);
    append_counting(positions, 0, rows);
    append(source_slots, source.slots);
  }
  layout.encoder.keys.new_slots = {std::ssize(layout.indices), std::ssize(tokens)};
  append_counting(layout.indices, 0, count_of(tokens));
  layout.encoder.tokens = add_run(layout.indices, tokens);
  layout.encoder.positions = add_run(layout.indices, positions);
  layout.cross.new_slots = add_run(layout.indices, source_slots);
}

void lay_out_decoder(Step& step, const SequenceTable& sequences, StepLayout& layout) {
  Indices tokens;
  Indices positions;
  Indices slots;
  Indices window_slots;
  Indices sampled_rows;
  for (Segment& segment : step.segments) {
    for (SampleRequest& sample : segment.samples) {
      sampled_rows.push_back(count_of(tokens) + sample.row);
      layout.samples.push_back(&sample);
      if (!sample.penalties.needs_history()) continue;
      sample.penalties.history.resize(sequences.length(segment.slots[sample.row]));
      sequences.tokens(segment.slots[sample.row], sample.penalties.history);
    }
    append(tokens, segment.tokens);
    append_counting(positions, sequences.length(segment.sequence), count_of(segment.tokens));
    append(slots, segment.slots);
    append(window_slots, segment.window_slots.empty() ? segment.slots : segment.window_slots);
  }
  layout.decoder.tokens = add_run(layout.indices, tokens);
  layout.decoder.positions = add_run(layout.indices, positions);
  layout.decoder.keys.new_slots = add_run(layout.indices, slots);
  layout.windowed.new_slots = add_run(layout.indices, window_slots);
  layout.sampled_rows = add_run(layout.indices, sampled_rows);
}

// Adds a query group, and returns the span to fill with its keys' slots.
std::span<Slot> add_group(StepLayout& layout, StepLayout::Keys& keys, QueryGroup group) {
  group.first_key = count_of(layout.indices);
  keys.groups.push_back(group);
  layout.indices.resize(layout.indices.size() + group.keys);
  return std::span(layout.indices).last(group.keys);
}

// Positions count from the first visible block of keys, which leaves the result bit-identical. That
// block's masked keys may have been evicted, so a visible key's slot replaces theirs.
void add_window(StepLayout& layout, const SequenceTable& sequences, Slot last, QueryGroup group,
                int window) {
  const int hidden = std::max(0, group.first_position + 1 - window);
  const int skipped = hidden / key_block * key_block;
  group.first_position -= skipped;
  group.keys -= skipped;
  const std::span<Slot> slots = add_group(layout, layout.windowed, group);
  const std::span<Slot> visible = slots.subspan(hidden - skipped);
  sequences.window_slots(last, visible);
  std::ranges::fill(slots.first(hidden - skipped), visible.front());
}

void lay_out_keys(const Step& step, const SequenceTable& sequences, StepLayout::KvGroups has,
                  StepLayout& layout) {
  std::int32_t row = 0;
  int last_source = -1;
  for (const Segment& segment : step.segments) {
    const std::int32_t rows = count_of(segment.tokens);
    const Slot last = segment.slots.back();
    const QueryGroup group{row, rows, sequences.length(last) - rows, 0, sequences.length(last)};
    if (has.full) sequences.slots(last, add_group(layout, layout.decoder.keys, group));
    if (has.window > 0) add_window(layout, sequences, last, group, has.window);

    // The beams of one source read its keys together.
    if (segment.source >= 0 && segment.source != std::exchange(last_source, segment.source)) {
      const Slot source = step.sources[segment.source].sequence;
      sequences.slots(source,
                      add_group(layout, layout.cross, {row, 0, 0, 0, sequences.length(source)}));
    }
    if (segment.source >= 0) layout.cross.groups.back().rows += rows;
    row += rows;
  }
}

}  // namespace

StepLayout::StepLayout(Step& step, const SequenceTable& sequences, KvGroups groups)
    : draft(step.draft) {
  lay_out_encoder(step, *this);
  lay_out_decoder(step, sequences, *this);
  // The keys grow with every step, so they go last. Steps of one size then have everything else at
  // the same offsets, which lets a CUDA graph replay them.
  lay_out_keys(step, sequences, groups, *this);
}

}  // namespace spillway
