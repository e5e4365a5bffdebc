#include "tokenizer/boundaries.h"

#include "tokenizer/unicode.h"

namespace spillway::tokenizing {

Boundaries::Boundaries() {
  UErrorCode status = U_ZERO_ERROR;
  iterator_.adoptInstead(ubrk_open(UBRK_CHARACTER, "", nullptr, 0, &status));
  text_.adoptInstead(utext_openUTF8(nullptr, "", 0, &status));
  check_icu(status);
}

void Boundaries::set_text(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  utext_openUTF8(text_.getAlias(), text.data(), static_cast<int64_t>(text.size()), &status);
  ubrk_setUText(iterator_.getAlias(), text_.getAlias(), &status);
  check_icu(status);
}

std::size_t Boundaries::after(std::size_t offset) {
  const int32_t boundary = ubrk_following(iterator_.getAlias(), static_cast<int32_t>(offset));
  return boundary == UBRK_DONE ? utext_nativeLength(text_.getAlias()) : boundary;
}

}  // namespace spillway::tokenizing
