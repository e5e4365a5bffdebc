#pragma once

#include <span>
#include <string>
#include <vector>

#include "transport/archive.h"
#include "transport/collective.h"

// The collectives, for any value that cereal can serialize.
namespace spillway {

template <typename Value>
std::string to_text(const Value& value) {
  const Payload payload = to_payload(value);
  return {reinterpret_cast<const char*>(payload.data()), payload.size()};
}

template <typename Value>
Value from_text(const std::string& text) {
  const auto bytes = std::as_bytes(std::span(text));
  return from_payload<Value>({bytes.begin(), bytes.end()});
}

// Rank 0's value, on every rank.
template <typename Value>
Value from_rank_0(Transport& transport, const Value& value) {
  return from_text<Value>(broadcast(transport, to_text(value)));
}

// Every rank's value by rank, on every rank.
template <typename Value>
std::vector<Value> from_all_ranks(Transport& transport, const Value& value) {
  std::vector<Value> values;
  for (const std::string& text : gather(transport, to_text(value))) {
    values.push_back(from_text<Value>(text));
  }
  return from_rank_0(transport, values);
}

}  // namespace spillway
