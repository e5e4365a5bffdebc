#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/kernels.h"
#include "program/sequence_table.h"
#include "program/step.h"

namespace spillway {

// A step flattened into the rows and index arrays that kernels take.
struct StepLayout {
  // A range of `indices`.
  struct Run {
    std::int64_t first = 0;
    std::int64_t count = 0;
  };
  // For one kind of attention.
  struct Keys {
    Run new_slots;  // where the keys that this step computes go
    std::vector<QueryGroup> groups;
  };

  // The encoder's or the decoder's rows.
  struct Side {
    Run tokens;
    Run positions;
    Keys keys;

    std::int64_t rows() const { return tokens.count; }
  };

  // The KV cache groups that a rank has layers of.
  struct KvGroups {
    bool full = false;
    int window = 0;
  };

  // `sequences` must have recorded the step, whose penalties get their history from it.
  StepLayout(Step& step, const SequenceTable& sequences, KvGroups groups);

  std::span<const std::int32_t> values(Run run) const {
    return std::span(indices).subspan(run.first, run.count);
  }

  // All the arrays, so that one copy uploads them. Query groups find their keys' slots in here.
  std::vector<std::int32_t> indices;
  Side encoder;  // its slots are its rows, in a KV cache that lasts for one block
  Side decoder;
  Keys cross;
  Keys windowed;  // of the decoder
  Run sampled_rows;
  bool draft = false;
  std::vector<const SampleRequest*> samples;  // into the step
};

}  // namespace spillway
