#include "model/hub/partial_download.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

#include "base/error.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

void check(int openssl_result) {
  if (openssl_result != 1) fail("OpenSSL cannot compute a SHA-256");
}

fs::path take_over_or_name(const fs::path& target) {
  fs::path own = temporary_name(target).replace_extension(".incomplete");
  const std::string prefix = target.filename().string() + ".";
  for (const fs::path& file : fs::directory_iterator(target.parent_path())) {
    if (!file.filename().string().starts_with(prefix) || file.extension() != ".incomplete")
      continue;
    fs::rename(file, own);
    break;
  }
  return own;
}

}  // namespace

PartialDownload::PartialDownload(fs::path target, Bytes whole)
    : target_(std::move(target)),
      file_(take_over_or_name(target_), O_RDWR | O_CREAT),
      digest_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check(EVP_DigestInit_ex(digest_.get(), EVP_sha256(), nullptr));
  if (file_.size() > whole) clear();
  std::string block(mib, '\0');
  while (const Bytes got = file_.read_up_to(size_, std::as_writable_bytes(std::span(block)))) {
    hash(std::string_view(block).substr(0, got));
  }
}

void PartialDownload::hash(std::string_view bytes) {
  check(EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size()));
  size_ += std::ssize(bytes);
}

void PartialDownload::append(std::string_view bytes) {
  file_.write(size_, std::as_bytes(std::span(bytes)));
  hash(bytes);
}

void PartialDownload::clear() {
  fs::resize_file(file_.path(), 0);
  size_ = 0;
  check(EVP_DigestInit_ex(digest_.get(), EVP_sha256(), nullptr));
}

std::string PartialDownload::sha256() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  check(EVP_DigestFinal_ex(digest_.get(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

void PartialDownload::publish() const { rename_durably(file_.path(), target_); }

void PartialDownload::discard() const { fs::remove(file_.path()); }

}  // namespace spillway
