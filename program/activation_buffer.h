#pragma once

#include "program/memory_layout.h"

namespace spillway {

// Between stages, a GPU keeps the activations of each step in flight in a buffer of this size.
inline Bytes activation_buffer_bytes(const Workspace& columns, const Pipeline& pipeline) {
  return columns.stream * size_of(DType::float32) * pipeline.step_tokens;
}

}  // namespace spillway
