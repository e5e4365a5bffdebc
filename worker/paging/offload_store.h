#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "model/model.h"
#include "worker/paging/disk_source.h"
#include "worker/thread_pool.h"

namespace spillway {

// Where each of these matrices can be paged from: the checkpoint itself if it holds them as the
// kernels want them, or else a copy in `offload_folder`, which is written now if it is not there.
std::vector<DiskExtent> prepare_for_paging(const Model& model, std::span<const WeightId> matrices,
                                           DType type, const std::filesystem::path& offload_folder,
                                           ThreadPool& pool);

}  // namespace spillway
