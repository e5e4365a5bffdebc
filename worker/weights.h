#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "model/model.h"
#include "planner/plan.h"
#include "worker/device.h"
#include "worker/paging/pager.h"

namespace spillway {

// A rank's weights, each on the tier that the plan gave it. Only this class knows which.
class Weights {
 public:
  Weights(const Model& model, DType type, const RankPlan& plan, Device& device, ThreadPool& pool,
          const std::filesystem::path& offload_folder);

  const float* small(WeightId id) const {
    return reinterpret_cast<const float*>(resident_[id].data);
  }
  const float* small(std::optional<WeightId> id) const { return id ? small(*id) : nullptr; }

  // The whole weight if it is on the device.
  const Matrix* resident(WeightId id) const {
    return resident_[id].data ? &resident_[id] : nullptr;
  }

  // Rows `rows[i] + offset` of a weight that is not, one after another.
  std::vector<std::byte> fetch_rows(WeightId id, std::span<const std::int32_t> rows,
                                    int offset) const;

  bool pages() const { return pager_.has_value(); }
  // The matrices that `visit` will be asked for next; see Pager::expect.
  void expect(std::span<const WeightId> order);
  // Calls `use(rows, first_row)` for each part of a matrix, as it reaches the device.
  void visit(WeightId id, const std::function<void(Matrix, std::int64_t)>& use);

  double waited_seconds() const { return pager_ ? pager_->waited_seconds() : 0; }
  void check_files_unchanged() const { disk_.check_unchanged(); }

 private:
  void keep_on_disk(const std::vector<WeightId>& ids, const std::filesystem::path& offload_folder);
  void keep_on_host(const std::vector<WeightId>& ids);
  void keep_on_device(const std::vector<WeightId>& ids);
  Matrix shape_of(WeightId id) const;

  const Model& model_;
  DType type_;
  Device& device_;
  ThreadPool& pool_;
  Buffer device_memory_;
  Buffer host_memory_;
  std::vector<Matrix> resident_;    // by WeightId; without data if it is not
  std::vector<PagedMatrix> paged_;  // by WeightId
  DiskSource disk_;
  std::optional<Pager> pager_;
};

}  // namespace spillway
