#include "backends/cuda/graphed_kernels.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "backends/aten/tensors.h"

namespace spillway {
namespace {

// With more rows, a kernel lasts longer than it takes to launch the next.
constexpr std::int64_t max_rows = 256;
// The runs between two pages of weights are shorter.
constexpr std::size_t fewest_calls = 12;
// Recording costs more than a step, and a batch that is draining seldom keeps its size for long.
constexpr int sightings_to_record = 3;

}  // namespace

GraphedKernels::GraphedKernels(const TorchDevice& torch, const GpuTraits& gpu)
    : direct_(torch, gpu), record_(graph_recorder(torch.device)), device_(torch.device) {}

void GraphedKernels::release() {
  const std::vector<Call> calls = take_held();
  if (calls.size() < fewest_calls) return run(calls);
  Recurrence& seen = runs_.find(calls, [] { return Recurrence{}; });
  if (!seen.replay && ++seen.sightings == sightings_to_record) {
    seen.replay = record_([this, calls] { run(calls); });
  }
  seen.replay ? seen.replay() : run(calls);
}

void GraphedKernels::attend(const Attend& attend) {
  const auto decoding = [&](const QueryGroup& group) { return decodes(attend, group); };
  if (attend.queries.rows > max_rows || !std::ranges::all_of(*attend.groups, decoding)) {
    run(take_held());
    return direct_.attend(attend);
  }
  Attend timeless = attend;
  timeless.groups = nullptr;
  held_.emplace_back(Decode{timeless, table_for(attend), attend.queries.rows});
}

std::vector<GraphedKernels::Call> GraphedKernels::take_held() {
  maskings_.clear();
  return std::exchange(held_, {});
}

void GraphedKernels::run(const std::vector<Call>& calls) {
  const Overloaded queue{
      [&](const Matmul& op) { direct_.matmul(op); },
      [&](const Gather& gather) { direct_.gather(gather); },
      [&](const Normalization& normalization) { direct_.normalize(normalization); },
      [](const RopeCall& arguments) { std::apply(fused::rope, arguments); },
      [](const StoreKv& arguments) { std::apply(fused::store_kv, arguments); },
      [&](const Decode& arguments) {
        std::apply(std::bind_front(&FusedKernels::decode, &direct_), arguments);
      },
  };
  for (const Call& call : calls) std::visit(queue, call);
}

// The copy is queued at once, so it follows all earlier runs and precedes the one being held.
const fused::Query* GraphedKernels::table_for(const Attend& attend) {
  const Masking masking{attend.groups, attend.causal, attend.window};
  const std::size_t index = std::ranges::find(maskings_, masking) - maskings_.begin();
  if (index == tables_.size()) {
    tables_.push_back(at::empty({max_rows * query_fields}, at::device(device_).dtype(at::kInt)));
  }
  if (index == maskings_.size()) {
    maskings_.push_back(masking);
    const at::Tensor queries = to_device(device_, decoding_queries(attend));
    tables_[index].narrow(0, 0, queries.size(0)).copy_(queries);
  }
  return static_cast<const fused::Query*>(tables_[index].const_data_ptr());
}

}  // namespace spillway
