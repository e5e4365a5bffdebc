#include "tokenizer/sentences.h"

#include <unicode/uchar.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "tokenizer/boundaries.h"
#include "tokenizer/languages.h"
#include "tokenizer/unicode.h"

namespace spillway {

using namespace tokenizing;

namespace {

// Titles and the like, which come before a name and hardly ever end a sentence. ICU's own lists
// cover seven languages, and the English one lacks even "Dr.".
const std::set<std::string_view> titles = {
    "Capt.", "Col.",  "Dott.", "Dr.",  "Dra.",  "Fig.",  "Fr.",  "Gen.", "Gov.", "Hr.",
    "Ing.",  "Lt.",   "MM.",   "Mgr.", "Mlle.", "Mme.",  "Mr.",  "Mrs.", "Ms.",  "Mt.",
    "Pr.",   "Prof.", "Rep.",  "Rev.", "Sen.",  "Sgt.",  "Sig.", "Sr.",  "Sra.", "St.",
    "Srta.", "cf.",   "dr.",   "e.g.", "i.e.",  "prof.", "vs.",
};

Boundaries& sentence_ends(std::string_view language) {
  thread_local std::map<std::string, Boundaries, std::less<>> by_language;
  auto found = by_language.find(language);
  if (found == by_language.end()) {
    constexpr std::size_t most_kept = 256;
    if (by_language.size() == most_kept) by_language.clear();
    const std::string locale = language.empty() ? "en" : bare_language(language);
    found = by_language.try_emplace(std::string(language), UBRK_SENTENCE, locale + "@ss=standard")
                .first;
  }
  return found->second;
}

// "J." in "J. K. Rowling". "So do I." is more often a whole sentence.
bool is_initial(std::string_view word) {
  std::size_t at = 0;
  return word != "I." && u_isupper(next_char(word, at)) && word.substr(at) == ".";
}

// Whether the sentence goes on after this stretch between two of ICU's boundaries.
bool runs_on(std::string_view stretch, bool opens_sentence) {
  const std::string_view text = trim_end(stretch);
  if (!text.ends_with('.') || stretch.find_first_of("\r\n", text.size()) != std::string::npos) {
    return false;
  }
  const bool numbers_a_list_item = text.find_first_not_of(" \t0123456789.") == std::string::npos;
  const std::string_view word = text.substr(text.find_last_of(" \t(\"") + 1);
  return (opens_sentence && numbers_a_list_item) || titles.contains(word) || is_initial(word);
}

}  // namespace

std::vector<std::string_view> split_sentences(std::string_view text, std::string_view language) {
  require_utf8(text, "the text");
  Boundaries& ends = sentence_ends(language);
  ends.set_text(text);
  std::vector<std::string_view> sentences;
  std::size_t start = 0;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = ends.after(at);
    if (end < text.size() && runs_on(text.substr(at, end - at), at == start)) continue;
    const std::string_view sentence = trim(text.substr(start, end - start));
    if (!sentence.empty()) sentences.push_back(sentence);
    start = end;
  }
  return sentences;
}

}  // namespace spillway
