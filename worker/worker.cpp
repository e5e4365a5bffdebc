#include "worker/worker.h"

#include <algorithm>

#include "backends/device_check.h"
#include "base/error.h"
#include "transport/collective.h"
#include "worker/stage_loop.h"

namespace spillway {
namespace {

std::optional<int> pipeline_of(const Plan& plan, Rank rank) {
  for (int index = 0; index < std::ssize(plan.pipelines); ++index) {
    if (std::ranges::count(plan.pipelines[index].stages, rank, &Stage::rank) > 0) return index;
  }
  return std::nullopt;
}

// GPUs, drivers and libtorch come in more combinations than can be tested beforehand.
void require_right_kernels(const RankPlan& rank, DType type) {
  for (const auto& [kernel, error, tolerance] : check_kernels(rank.gpu, rank.threads, type)) {
    if (error <= tolerance) continue;
    refuse(
        "{} in {} on GPU {} is off by {:.3g}, where {:.3g} is allowed; try another --dtype, or "
        "compute on the CPU with CUDA_VISIBLE_DEVICES=''",
        kernel, name_of(type), rank.gpu, error, tolerance);
  }
}

}  // namespace

struct Worker::Loop {
  explicit Loop(const RankPlan& rank) : pool(rank.threads), device(open_device(rank.gpu, pool)) {}

  ThreadPool pool;
  std::unique_ptr<Device> device;
  std::optional<StageLoop> stages;
};

Worker::Worker(const Model& model, const Plan& plan, Transport& transport,
               const std::filesystem::path& offload_folder)
    : transport_(transport) {
  const std::optional<int> pipeline = pipeline_of(plan, transport.rank());
  const auto open = [&] {
    if (!pipeline) return;
    const RankPlan& rank = plan.ranks[transport.rank()];
    if (rank.gpu >= 0) require_right_kernels(rank, plan.type);
    loop_ = std::make_unique<Loop>(rank);
  };
  const std::set<Route> routes = routes_between_gpus(plan);
  routes.empty() ? open() : together(transport, open);
  DeviceLinks links = link_devices(transport, routes, loop_ ? loop_->device->network() : nullptr);
  if (!loop_) return;
  loop_->stages.emplace(model, plan, *pipeline, transport, *loop_->device, loop_->pool,
                        offload_folder, std::move(links));
}

Worker::~Worker() = default;

void Worker::run() {
  if (loop_) return loop_->stages->run();
  transport_.receive(Channel::worker);  // a rank without stages is sent only Stop
}

}  // namespace spillway
