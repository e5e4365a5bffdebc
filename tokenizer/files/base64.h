#pragma once

#include <openssl/evp.h>

#include <string>
#include <string_view>

#include "base/error.h"

namespace spillway::tokenizing {

// `what` names the text in a refusal.
inline std::string from_base64(std::string_view text, std::string_view what) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=');  // decoded as zero bytes
  if (size < padding) refuse("{} is not base64", what);
  bytes.resize(size - padding);
  return bytes;
}

}  // namespace spillway::tokenizing
