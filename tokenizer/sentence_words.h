#pragma once

#include <string_view>

namespace spillway::tokenizing {

// Word lists for sentence splitting, each for all languages together. They ignore case, and take a
// word without its period.

// An abbreviation that leads to what follows, and so never ends a sentence: "Dr", "e.g", "vs".
bool is_leading_abbreviation(std::string_view word);

// An abbreviation that is too long to be suspected from its length alone: "approx".
bool is_long_abbreviation(std::string_view word);

// A common word that is as short as an abbreviation, but is none: "it", "day".
bool is_short_word(std::string_view word);

// A word that begins surnames as well as sentences: "Le", "De".
bool is_name_particle(std::string_view word);

// A word that has a capital only at the start of a sentence: "The", "Aber".
bool is_sentence_starter(std::string_view word);

}  // namespace spillway::tokenizing
