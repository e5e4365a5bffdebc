#pragma once

#include "backends/kernels.h"

// What libspillway_aten.so exports. The caller owns the result.
extern "C" spillway::Kernels* spillway_aten_kernels(int threads);
