#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace spillway::tokenizing {

// A list of short strings in one buffer, at a third of the size of a vector of them.
class Pieces {
 public:
  Token size() const { return static_cast<Token>(spans_.size()); }

  std::string_view operator[](Token id) const {
    return {bytes_.data() + spans_[id].begin, spans_[id].size};
  }

  // Ids that this passes over get empty pieces.
  void set(Token id, std::string_view piece) {
    if (id >= size()) spans_.resize(id + 1);
    spans_[id] = {static_cast<std::uint32_t>(bytes_.size()),
                  static_cast<std::uint32_t>(piece.size())};
    bytes_ += piece;
  }

  void push_back(std::string_view piece) { set(size(), piece); }

  void shrink_to_fit() {
    bytes_.shrink_to_fit();
    spans_.shrink_to_fit();
  }

 private:
  struct Span {
    std::uint32_t begin = 0;
    std::uint32_t size = 0;
  };

  std::string bytes_;
  std::vector<Span> spans_;
};

}  // namespace spillway::tokenizing
