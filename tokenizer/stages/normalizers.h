#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "tokenizer/stages/regex.h"

namespace spillway::tokenizing {

// Rewrites text before it is cut into words. Takes and gives valid UTF-8.
using Normalizer = std::function<std::string(std::string_view)>;

enum class NormalForm { nfc, nfd, nfkc, nfkd };

Normalizer normal_form(NormalForm form);
Normalizer replace(Regex pattern, std::string replacement);
Normalizer prepend(std::string prefix);
Normalizer strip(bool start, bool end);

// The character rules of a sentencepiece model, in the binary form that it stores them in.
Normalizer character_map(std::string_view rules);

// Applies each step in turn. Refuses a result past the limit in growth.h.
std::string normalize(std::span<const Normalizer> steps, std::string_view text);

}  // namespace spillway::tokenizing
