#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "model/model.h"
#include "worker/weights/direct_file.h"

namespace spillway {

// A matrix converted to the kernels' format on disk: its rows, then an XXH3 checksum per tile.
class OffloadCopy {
 public:
  static Bytes file_bytes(const Weight& weight, Precision held);
  static bool exists(const Weight& weight, Precision held, const std::filesystem::path& path);

  // Writes the file unless it exists.
  OffloadCopy(const Weight& weight, Precision held, const std::filesystem::path& path);

  // As DirectFile::read, for whole tiles. A tile is verified on its first read, and again after the
  // file changes; damaged or missing rows are made afresh from the checkpoint. Thread-safe.
  std::byte* read(std::int64_t first_row, std::int64_t rows, std::byte* buffer);

 private:
  bool verify(std::int64_t first_row, std::span<const std::byte> rows);
  void repair(std::int64_t first_row, std::span<std::byte> rows);

  const Weight& weight_;
  Precision held_;
  Bytes row_bytes_;
  DirectFile file_;

  std::mutex mutex_;
  std::vector<std::uint64_t> checksums_;
  std::vector<bool> verified_;
  std::string verified_version_;
  bool warned_ = false;
};

}  // namespace spillway
