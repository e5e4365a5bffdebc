#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"

struct evp_md_ctx_st;

namespace spillway {

// A download in progress, and its SHA-256. The file is TARGET.*.incomplete, under a name that
// no other process uses.
class PartialDownload {
 public:
  // Takes over what an earlier run wrote, unless that is longer than the `whole`. The caller must
  // hold the target's lock.
  PartialDownload(std::filesystem::path target, Bytes whole);

  Bytes size() const { return size_; }
  void append(std::string_view bytes);
  void clear();

  std::string sha256();  // in hexadecimal; ends the appending
  void publish() const;
  void discard() const;

 private:
  void hash(std::string_view bytes);

  std::filesystem::path target_;
  File file_;
  Bytes size_ = 0;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> digest_;
};

}  // namespace spillway
