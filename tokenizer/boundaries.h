#pragma once

#include <unicode/ubrk.h>

#include <cstddef>
#include <string_view>

namespace spillway::tokenizing {

// Finds where the grapheme clusters of a text end. Slow to make, so keep one for each thread.
class Boundaries {
 public:
  Boundaries();

  // `text` must outlive the calls to `after`.
  void set_text(std::string_view text);

  // The first boundary past an offset inside the text.
  std::size_t after(std::size_t offset);

 private:
  icu::LocalUBreakIteratorPointer iterator_;
  icu::LocalUTextPointer text_;
};

}  // namespace spillway::tokenizing
