#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "tokenizer/stages/pre_tokenizers.h"
#include "tokenizer/stages/trie.h"

namespace spillway::tokenizing {

// A token that is matched in the text itself, ahead of the vocabulary.
struct AddedToken {
  std::string text;
  bool special = true;       // left out of decoded text
  bool normalized = false;   // matched after normalising, not before
  bool single_word = false;  // matched only where no letter or digit touches it
  bool strip_left = false;   // swallows the white space on that side
  bool strip_right = false;
};

using AddedTokens = std::map<Token, AddedToken>;

// Finds added tokens in text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  void add(std::string_view pattern, Token id, const AddedToken& token);

  // Appends the ids found to `tokens`, in order with calls of `between` for the rest of the text.
  void split(Word text, std::vector<Token>& tokens, const WordSink& between) const;

 private:
  Trie patterns_;  // to an index into `tokens_`
  std::vector<std::pair<Token, AddedToken>> tokens_;
};

}  // namespace spillway::tokenizing
