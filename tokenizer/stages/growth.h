#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

// Normalisation can make a character 11 times longer. The memory that encoding takes is bounded
// by the size of its input only because a text full of such characters is refused.
namespace spillway::tokenizing {

constexpr std::size_t growth_allowance = 32 << 10;

// The most bytes or tokens that `size` bytes of text may become.
constexpr std::size_t max_grown_size(std::size_t size) {
  return size + size / 4 + growth_allowance;
}

[[noreturn]] inline void refuse_growth() {
  refuse("the tokenizer's normalizer makes this text over a quarter longer; send it in parts");
}

// What a normalizer writes in place of `size` bytes.
class NormalizedText {
 public:
  explicit NormalizedText(std::size_t size) : max_size_(max_grown_size(size)) {
    text_.reserve(max_size_ - (size < growth_allowance ? growth_allowance : 0));
  }

  bool has_room_for(std::size_t size) const { return text_.size() + size <= max_size_; }

  void append(std::string_view part) {
    if (!has_room_for(part.size())) refuse_growth();
    if (part.size() == 1) return text_.push_back(part[0]);  // the common case, and much faster
    text_ += part;
  }

  std::string take() { return std::move(text_); }

 private:
  std::size_t max_size_;
  std::string text_;
};

}  // namespace spillway::tokenizing
