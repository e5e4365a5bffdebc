#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "model/checkpoint/byte_reader.h"

namespace spillway {

// A value in a pickle, as inert data: a call is written down and never made.
struct PickleValue {
  enum class Kind {
    other,       // None, floats, very large integers
    integer,     // `number`
    string,      // `text`; bytes too
    sequence,    // `items`: a tuple, list or set
    dict,        // `pairs`
    global,      // `text` in `module`
    call,        // `items` are the callable and its arguments; `pairs` were set on the result
    persistent,  // `items` is one id, whose meaning is the writer's
  };
  Kind kind = Kind::other;
  std::int64_t number = 0;
  std::string_view text;
  std::string_view module;
  std::vector<const PickleValue*> items;
  std::vector<const PickleValue*> pairs;  // key, value, key, value

  // These refuse a value of another kind or length.
  const PickleValue& at(std::size_t index) const;
  std::int64_t integer() const;
};

// One pickle of protocol 1 to 5. Values may form cycles, and their text points into the input.
class Pickle {
 public:
  // Bounds memory, and nesting with it: nothing here recurses. A tensor takes about 40.
  static constexpr int max_instructions = 1 << 21;

  // Leaves `input` just past the pickle.
  explicit Pickle(ByteReader& input);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  const std::deque<PickleValue>& values() const { return values_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace spillway
