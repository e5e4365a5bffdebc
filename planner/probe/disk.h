#pragma once

#include <filesystem>
#include <string>

#include "base/types.h"

namespace spillway {

// The same for two paths of this host on one file system.
std::string file_system_of(const std::filesystem::path& path);

// Bytes a second, past the page cache: of a large file, or of a scratch file in a folder. Takes
// well under a second.
double measure_disk(const std::filesystem::path& file_or_folder);

}  // namespace spillway
