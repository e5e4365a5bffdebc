#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/types.h"

// The folder for converted copies of weights, with a subfolder for each checkpoint and format.
namespace spillway {

// Marks a subfolder as safe to remove. Runs hold a shared lock on it; its mtime is the last start.
constexpr const char* offload_marker = ".spillway-offload";

// `named`, or else a folder that only this user can read, on a local disk. Creates it. Empty if
// nothing is named and the machine has no such disk.
std::filesystem::path choose_offload_folder(const std::filesystem::path& named);

struct KeptCopies {
  std::filesystem::file_time_type last_used;
  std::filesystem::path folder;
  Bytes bytes = 0;
};

// The marked subfolders, least recently used first.
std::vector<KeptCopies> list_kept_copies(const std::filesystem::path& offload_folder);
Bytes total_bytes(std::span<const KeptCopies> all);

// Free space, plus the copies left by earlier runs, which can be reused or removed.
Bytes available_offload_bytes(const std::filesystem::path& offload_folder);

}  // namespace spillway
