#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/kernels.h"
#include "program/step.h"

namespace spillway {

// A step flattened into the rows and index arrays that kernels take.
struct StepLayout {
  // A part of `indices`.
  struct Run {
    std::int64_t first = 0;
    std::int64_t count = 0;
  };
  // The encoder's or the decoder's rows.
  struct Side {
    Run tokens;
    Run positions;
    Run own_slots;  // where each row's keys go
    std::vector<QueryGroup> groups;

    std::int64_t rows() const { return tokens.count; }
  };

  explicit StepLayout(const Step& step);

  std::span<const std::int32_t> values(Run run) const {
    return std::span(indices).subspan(run.first, run.count);
  }

  // Every array, so that one copy takes them to the device. Groups name their keys' slots in here.
  std::vector<std::int32_t> indices;
  Side encoder;  // its slots are its rows, in a cache that lasts for one block
  Side decoder;
  Run source_slots;  // where cross-attention keeps the keys of each encoder row
  std::vector<QueryGroup> cross_groups;
  Run sampled_rows;
  bool draft = false;
  std::vector<const SampleRequest*> samples;  // into the step
};

}  // namespace spillway
