#pragma once

#include <filesystem>
#include <string>

#include "base/types.h"

namespace spillway {

// `named`, or else a folder that only this user can read, on a local disk. Creates it. Empty if
// nothing is named and the machine has no such disk.
std::filesystem::path choose_offload_folder(const std::filesystem::path& named);

// Free space, and the copies of weights that earlier runs left in the folder.
Bytes room_in(const std::filesystem::path& folder);

// The same for two paths of this host on one file system.
std::string file_system_of(const std::filesystem::path& path);

// Bytes a second, past the page cache: of a large file, or of a scratch file in a folder. Takes
// well under a second.
double measure_disk(const std::filesystem::path& file_or_folder);

}  // namespace spillway
