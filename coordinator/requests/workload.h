#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "coordinator/requests/request.h"
#include "model/model.h"
#include "planner/workload.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

// The workload to plan for, if `requests` like those of `sample` run at once; 1 plans for latency.
// A request without a prompt stands for one of typical length. Unless the sample is complete, the
// workload allows for longer requests. Skips requests that can never run, and refuses unsupported
// generation settings. `tokenizer` may be null.
Workload estimate_workload(const Model& model, const Tokenizer* tokenizer,
                           std::span<const Request> sample, std::int64_t requests);

// Visits one request at a time, so that a sample of large ones takes little memory.
using RequestSample = std::function<void(const std::function<void(const Request&)>&)>;

Workload estimate_workload(const Model& model, const Tokenizer* tokenizer,
                           const RequestSample& sample, std::int64_t requests);

// Enlarges `workload` so that every request of `largest` fits.
void include_largest(Workload& workload, const Workload& largest);

}  // namespace spillway
