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

// Copies of matrices that cannot be paged from the checkpoint itself. Each checkpoint and precision
// has a folder of its own in the offload folder, kept for later runs. Those that no run is using
// are removed, oldest first, so that together they leave half of their disk's room free.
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

// Removes folders of copies that no run is using, oldest first, until those left take `maximum`
// bytes.
void trim_offload_folder(const std::filesystem::path& offload_folder, Bytes maximum);

}  // namespace spillway
