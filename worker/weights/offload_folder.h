#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/types.h"

// The folder for converted copies of weights, with a subfolder for each checkpoint and format.
namespace spillway {

// Marks a subfolder as ours to remove. Runs hold a shared lock on it, and its time is their start.
constexpr const char* offload_marker = ".spillway-offload";

// `named`, or else a folder that only this user can read, on a local disk. Creates it. Empty if
// nothing is named and the machine has no such disk.
std::filesystem::path choose_offload_folder(const std::filesystem::path& named);

struct KeptCopies {
  std::filesystem::file_time_type last_used;
  std::filesystem::path folder;
  Bytes bytes = 0;
};

// The marked subfolders, longest unused first.
std::vector<KeptCopies> list_kept_copies(const std::filesystem::path& offload_folder);
Bytes total_bytes(std::span<const KeptCopies> all);

// Free space, and the copies that earlier runs left, which are reused or removed.
Bytes room_in(const std::filesystem::path& offload_folder);

}  // namespace spillway
