#pragma once

#include <string>
#include <string_view>
#include <vector>

// Codes that checkpoints need not list, in the order of their ids.
namespace spillway::tokenizing {

// `set` is "m2m100" (or empty) or "wmt21".
std::vector<std::string> m2m100_codes(std::string_view set);
std::vector<std::string> mbart_codes();
std::vector<std::string> mbart50_codes();

}  // namespace spillway::tokenizing
