#pragma once

#include <string_view>
#include <vector>

namespace spillway {

// The sentences of `text`, as views into it without the white space around them; what lies
// between them is the original break. `language` is a code such as "fr" or "fra_Latn", or empty.
std::vector<std::string_view> split_sentences(std::string_view text, std::string_view language);

}  // namespace spillway
