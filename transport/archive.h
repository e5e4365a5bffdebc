#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <istream>
#include <ostream>

#include "transport/transport.h"

// Any value that cereal can serialize, to a Payload and back. Every rank runs the same program,
// so the bytes carry no version. Slow to compile: include it in source files only.
namespace spillway {

class PayloadWriter : public std::streambuf {
 public:
  explicit PayloadWriter(Payload& payload) : payload_(payload) {}

 private:
  std::streamsize xsputn(const char* from, std::streamsize count) override {
    const auto* bytes = reinterpret_cast<const std::byte*>(from);
    payload_.insert(payload_.end(), bytes, bytes + count);
    return count;
  }

  Payload& payload_;
};

class PayloadReader : public std::streambuf {
 public:
  explicit PayloadReader(const Payload& payload) {
    char* first = const_cast<char*>(reinterpret_cast<const char*>(payload.data()));
    setg(first, first, first + payload.size());
  }
};

template <typename Value>
Payload to_payload(const Value& value, std::size_t expected_bytes = 0) {
  Payload payload;
  payload.reserve(expected_bytes);
  PayloadWriter writer(payload);
  std::ostream stream(&writer);
  cereal::BinaryOutputArchive{stream}(value);
  return payload;
}

template <typename Value>
Value from_payload(const Payload& payload) {
  PayloadReader reader(payload);
  std::istream stream(&reader);
  Value value;
  cereal::BinaryInputArchive{stream}(value);
  return value;
}

}  // namespace spillway
