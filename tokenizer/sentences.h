#pragma once

#include <string_view>
#include <vector>

namespace spillway {

// The sentences of `text` that need translating, as views into it. What lies around them is to be
// copied: white space, list bullets, code fences and anything else without letters.
//
// A doubtful boundary is no boundary, because half a sentence translates worse than two together.
// The rules are the same for every language, since a request need not name one.
std::vector<std::string_view> split_sentences(std::string_view text);

}  // namespace spillway
