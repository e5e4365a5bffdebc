#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/thread_pool.h"
#include "base/file.h"
#include "model/model.h"
#include "worker/weights/offload_copy.h"

namespace spillway {

// Copies of matrices that cannot be paged straight from the checkpoint. Each checkpoint and
// precision has its own subfolder, kept for later runs. Unused subfolders are removed, oldest
// first, so that together they take at most half of the available space.
class OffloadStore {
 public:
  // Writes the copies that are missing. Refuses if they do not fit.
  OffloadStore(const Model& model, std::span<const WeightId> matrices, Precision precision,
               const std::filesystem::path& offload_folder, ThreadPool& pool);

  // In the order of `matrices`.
  OffloadCopy& operator[](std::size_t index) { return *copies_[index]; }

 private:
  std::optional<File> in_use_;
  std::vector<std::unique_ptr<OffloadCopy>> copies_;
};

// Removes unused subfolders, oldest first, until the rest take at most `max_bytes`.
void trim_offload_folder(const std::filesystem::path& offload_folder, Bytes max_bytes);

}  // namespace spillway
