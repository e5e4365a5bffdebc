#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backends/device.h"
#include "model/model.h"
#include "program/plan.h"
#include "worker/weights/checkpoint_watch.h"
#include "worker/weights/offload_store.h"
#include "worker/weights/pager.h"

namespace spillway {

// A rank's weights, each on the tier that the plan gave it. Only this class knows which.
class Weights {
 public:
  Weights(const Model& model, Precision precision, const RankPlan& plan, Device& device,
          ThreadPool& pool, const std::filesystem::path& offload_folder);

  const float* small(WeightId id) const {
    return reinterpret_cast<const float*>(resident_.matrices[id].data);
  }
  const float* small(std::optional<WeightId> id) const { return id ? small(*id) : nullptr; }

  // The weight if it is resident or, in a draft step, its self-draft copy; otherwise null.
  const Matrix* resident(WeightId id, bool draft = false) const;

  // The weight's shape and type on its tier, without data.
  const Matrix& shape_of(WeightId id) const { return paged_[id].shape; }
  // Rows `rows[i] + offset` of a weight that is not resident, one after another.
  std::vector<std::byte> fetch_rows(WeightId id, std::span<const std::int32_t> rows,
                                    int offset) const;

  bool pages() const { return pager_.has_value(); }
  // The paged matrices that `visit` will be asked for next; see Pager::expect.
  void expect(std::span<const WeightId> order);
  // Calls `use(rows, first_row)` for each part of a matrix, as it reaches the device.
  void visit(WeightId id, bool draft, const std::function<void(Matrix, std::int64_t)>& use);

  double waited_seconds() const { return pager_ ? pager_->waited_seconds() : 0; }
  void check_files_unchanged() const { checkpoint_.check_unchanged(); }

 private:
  struct OnDevice {
    Buffer memory;
    std::vector<Matrix> matrices;  // by WeightId; without data if it is not here
  };

  void keep_on_disk(const std::vector<WeightId>& ids, const std::filesystem::path& offload_folder);
  void keep_on_host(const std::vector<WeightId>& ids);
  OnDevice load(const std::vector<WeightId>& ids, Precision precision);

  const Model& model_;
  Precision precision_;
  Device& device_;
  ThreadPool& pool_;
  OnDevice resident_;
  OnDevice self_draft_weights_;
  Buffer host_memory_;
  std::vector<std::byte*> on_host_;  // by WeightId
  std::vector<PagedMatrix> paged_;   // by WeightId
  CheckpointWatch checkpoint_;
  std::optional<OffloadStore> copies_;
  std::optional<Pager> pager_;
};

}  // namespace spillway
