#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "coordinator/requests/request.h"
#include "model/model.h"
#include "planner/workload.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

// What to plan for when `requests` like those of `sample` could run at once; one request asks for
// latency. A request without a prompt, such as the command line's defaults, stands for prompts of
// a usual length. Unless the sample is all the requests, room is left for longer ones.
// Requests that can never run are passed over; a checkpoint whose generation settings are not
// implemented is refused. `tokenizer` may be null.
Workload estimate_workload(const Model& model, const Tokenizer* tokenizer,
                           std::span<const Request> sample, std::int64_t requests);

// Shows its visitor one request at a time, so that a sample of large ones takes little memory.
using RequestSample = std::function<void(const std::function<void(const Request&)>&)>;

Workload estimate_workload(const Model& model, const Tokenizer* tokenizer,
                           const RequestSample& sample, std::int64_t requests);

// Makes `workload` hold every request that `largest` holds.
void include_largest(Workload& workload, const Workload& largest);

}  // namespace spillway
