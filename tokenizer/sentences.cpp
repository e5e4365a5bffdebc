#include "tokenizer/sentences.h"

#include <unicode/uchar.h>
#include <unicode/uscript.h>

#include <algorithm>
#include <array>

#include "tokenizer/sentence_words.h"
#include "tokenizer/unicode.h"

namespace spillway {

using namespace tokenizing;

namespace {

// A quotation or parenthesis up to this size stays whole. Models would drop parts of a longer one.
constexpr std::size_t max_enclosed_bytes = 160;
// The text around a mark is read only this far, which keeps splitting linear.
constexpr std::size_t max_context_bytes = 256;

// Characters

CodePoint char_at(std::string_view text, std::size_t at) {
  return at < text.size() ? next_char(text, at) : ' ';
}

CodePoint char_before(std::string_view text, std::size_t at) {
  return at > 0 ? previous_char(text, at) : ' ';
}

// The end of the run of characters from `at` that pass the test.
std::size_t skip(std::string_view text, std::size_t at, const auto& test) {
  for (std::size_t next = at; next < text.size() && test(next_char(text, next));) at = next;
  return at;
}

// The start of the run of characters before `at` that pass the test.
std::size_t skip_back(std::string_view text, std::size_t at, const auto& test) {
  for (std::size_t next = at; next > 0 && test(previous_char(text, next));) at = next;
  return at;
}

int count(std::string_view text, const auto& test) {
  int found = 0;
  for (std::size_t at = 0; at < text.size();) found += test(next_char(text, at));
  return found;
}

// The class that Unicode's own sentence rules (UAX #29) give a character.
int break_class(CodePoint code) { return u_getIntPropertyValue(code, UCHAR_SENTENCE_BREAK); }

bool is_upper(CodePoint code) { return break_class(code) == U_SB_UPPER; }
bool is_lower(CodePoint code) { return break_class(code) == U_SB_LOWER; }
bool is_cased(CodePoint code) { return is_upper(code) || is_lower(code); }
bool is_letter(CodePoint code) { return u_isalpha(code); }
bool is_digit(CodePoint code) { return u_isdigit(code); }
bool is_in_word(CodePoint code) {
  return U_GET_GC_MASK(code) & (U_GC_L_MASK | U_GC_M_MASK | U_GC_ND_MASK);
}
bool is_period(CodePoint code) { return break_class(code) == U_SB_ATERM || code == U'…'; }
bool is_terminator(CodePoint code) { return is_period(code) || break_class(code) == U_SB_STERM; }

bool is_line_break(CodePoint code) {
  return code == '\n' || code == '\r' || break_class(code) == U_SB_SEP;
}

bool is_one_of(CodePoint code, std::u32string_view codes) {
  return codes.find(code) != std::u32string_view::npos;
}

// Markdown's bullets, headings, rules and table borders.
bool is_markup(CodePoint code) { return is_one_of(code, U"*#>-=_~|•"); }

bool is_unspaced(CodePoint code) {
  return uscript_hasScript(code, USCRIPT_HAN) || uscript_hasScript(code, USCRIPT_HIRAGANA) ||
         uscript_hasScript(code, USCRIPT_KATAKANA);
}

// Quotations and parentheses

struct Brackets {
  CodePoint opening;
  std::string_view closing;
};

constexpr std::array<Brackets, 16> brackets = {{
    {'(', ")"},
    {'[', "]"},
    {'"', "\""},
    {'\'', "'"},
    {U'“', "”"},
    {U'‘', "’"},
    {U'„', "“"},
    {U'„', "”"},
    {U'”', "”"},
    {U'«', "»"},
    {U'»', "«"},
    {U'（', "）"},
    {U'「', "」"},
    {U'『', "』"},
    {U'《', "》"},
    {U'【', "】"},
}};

// Where a short quotation or parenthesis that opens at `at` closes, or 0.
std::size_t find_closing(std::string_view line, std::size_t at) {
  std::size_t inside = at;
  const CodePoint code = next_char(line, inside);
  for (const auto& [opening, closing] : brackets) {
    if (code != opening) continue;
    // Most quotation marks can close as well as open, and two are apostrophes too.
    const bool opens = u_charType(code) == U_START_PUNCTUATION ||
                       (code == U'«' && is_space(char_before(line, at))) ||
                       (is_in_word(char_at(line, inside)) && !is_cased(char_before(line, at)));
    const std::size_t size = line.substr(inside, max_enclosed_bytes).find(closing);
    if (!opens || size == std::string_view::npos) continue;
    const bool is_apostrophe =
        is_one_of(code, U"'‘") && is_cased(char_at(line, inside + size + closing.size()));
    if (!is_apostrophe) return inside + size;
  }
  return 0;
}

// The end of what clings to a terminator: closing marks, emphasis and footnotes such as "[1]".
std::size_t skip_closers(std::string_view line, std::size_t at) {
  while (true) {
    std::size_t end = skip(line, at, [](CodePoint code) {
      return u_charType(code) == U_END_PUNCTUATION || is_one_of(code, U"\"'”’“‘»«›‹*_");
    });
    // Without spaces, a mark that stands right before a word opens the next sentence.
    if (end > at && is_one_of(char_before(line, end), U"“‘") && is_in_word(char_at(line, end))) {
      previous_char(line, end);
      return end;
    }
    // A footnote, or a French closing mark, may come after a space.
    std::size_t next = skip(line, end, is_space);
    const CodePoint mark = next < line.size() ? next_char(line, next) : ' ';
    if (mark == U'»' && !is_in_word(char_at(line, next))) end = next;
    if (mark == '[') {
      const std::size_t digits_end = skip(line, next, is_digit);
      if (char_at(line, digits_end) == ']') end = digits_end + 1;
    }
    if (end == at) return end;
    at = end;
  }
}

// Boundaries

// A place where a sentence may end: `He said "Stop!" Then he left.`
struct Candidate {
  std::string_view before;   // from the sentence's first word: `He said "Stop`
  std::string_view marks;    // the terminators: `!`
  std::string_view closers;  // `"`
  std::string_view gap;      // spaces and punctuation up to the next word
  std::string_view after;    // `Then he left.`
};

// The word that `text` ends with, including any periods and apostrophes inside it.
std::string_view last_word(std::string_view text) {
  const std::string_view word = text.substr(skip_back(text, text.size(), [](CodePoint code) {
    return is_in_word(code) || is_one_of(code, U".'’");
  }));
  return word.substr(skip(word, 0, [](CodePoint code) { return !is_in_word(code); }));
}

// "S" of "U.S".
std::string_view last_part(std::string_view word) { return word.substr(word.rfind('.') + 1); }

bool ends_in_url(std::string_view text) {
  const auto tail = text.substr(text.size() - std::min(text.size(), max_context_bytes));
  return tail.substr(tail.rfind(' ') + 1).find("://") != std::string_view::npos;
}

// Whether the next word settles a doubt: "Hi Sam. The train is late."
bool starter_follows(const Candidate& at) {
  const std::string_view text = at.after.substr(0, max_context_bytes);
  const std::size_t end = skip(text, 0, is_in_word);
  const std::string_view word = text.substr(0, end);
  const CodePoint next = char_at(text, end);
  const bool is_initial = next == '.' && count(word, is_letter) == 1;
  if (!is_upper(char_at(word, 0)) || count(word, is_upper) > 1 || is_initial || next == '-')
    return false;

  const std::size_t second_word = skip(text, end, [](CodePoint code) { return !is_in_word(code); });
  const bool may_be_name = !is_lower(char_at(text, second_word));
  if (is_name_particle(word)) return !may_be_name;
  // "the U.S. Under Secretary", "At 5 p.m. I left", `"Why?" I asked`
  const bool after_initial = count(last_part(last_word(at.before)), is_in_word) == 1;
  if ((after_initial && may_be_name) || ((after_initial || !at.closers.empty()) && word == "I"))
    return false;
  return is_sentence_starter(word);
}

bool is_roman_numeral(std::string_view word) {
  return word.find_first_not_of("IVX") == std::string_view::npos;
}

// Abbreviations are an open class, so any word as short as a usual one is suspected.
bool may_be_abbreviation(std::string_view word, bool before_number) {
  const CodePoint last = char_before(word, word.size());
  if (is_unspaced(last) || uscript_hasScript(last, USCRIPT_HANGUL)) return false;
  if (is_long_abbreviation(word) || is_roman_numeral(word)) return true;
  const bool is_capitalized = is_upper(char_at(word, 0));
  if (is_short_word(word) && !is_capitalized) return false;
  // "Hauptstr. 5", "Matth. 5"
  if (is_capitalized && (before_number || word.ends_with("str"))) return true;
  const int letters = count(last_part(word), is_letter);
  if (!is_cased(last)) return letters <= 2;
  return letters <= (is_capitalized || before_number ? 4 : 3);
}

// The "2" of "2. Boil it", "Steps: 2. Boil it" and "Fill it. 2. Boil it", or a letter in its place.
bool is_list_label(std::string_view word, std::string_view before) {
  const bool is_number = is_digit(char_before(word, word.size()));
  if (!is_number && count(word, is_in_word) > 1 && !is_roman_numeral(word)) return false;
  const std::string_view rest = before.substr(0, before.size() - word.size());
  return rest.empty() || rest.ends_with(": ") || (is_number && rest.ends_with(". "));
}

bool period_ends_sentence(const Candidate& at) {
  const bool is_ellipsis = (at.marks != "." && at.marks != "．") || at.before.ends_with(". ");
  if (is_ellipsis) return false;
  const std::string_view word = last_word(at.before);
  if (word.empty()) return true;
  if (is_leading_abbreviation(word)) return false;
  const int digits = count(word.substr(skip_back(word, word.size(), is_digit)), is_digit);
  const bool before_number = is_digit(char_at(at.after, 0));
  // A long number is no ordinal unless it is round ("der 1000. Tag") or in a date ("2020. 10.
  // 03.").
  if (digits > 3) return !(before_number || word.ends_with("00")) || starter_follows(at);
  if (is_list_label(word, at.before)) return false;
  const bool is_doubtful = digits > 0 || may_be_abbreviation(word, before_number);
  return !is_doubtful || starter_follows(at);
}

bool other_mark_ends_sentence(const Candidate& at) {
  if (at.marks.starts_with("。")) {
    // Japanese goes on after a quotation with a particle.
    return at.closers.empty() || !uscript_hasScript(char_at(at.after, 0), USCRIPT_HIRAGANA);
  }
  // `Why? - Tom asked`, `"Why?" Tom asked`, "Who Knew? (Live)", "Yahoo! Finance"
  if (is_one_of(char_at(trim_start(at.gap), 0), U"-–—(")) return false;
  const bool is_doubtful = !at.closers.empty() || (at.marks == "!" && !at.gap.empty() &&
                                                   is_upper(char_at(last_word(at.before), 0)));
  return !is_doubtful || starter_follows(at);
}

bool ends_sentence(const Candidate& at) {
  const std::string_view punctuation = trim_start(at.gap);
  const bool opens_quotation = punctuation.starts_with(",,");  // as Dutch types „
  if (is_terminator(char_at(punctuation, 0)) ||
      (is_one_of(char_at(punctuation, 0), U",;:，、；：،") && !opens_quotation)) {
    return false;
  }
  const CodePoint mark = char_at(at.marks, 0);
  const CodePoint next = char_at(at.after, 0);
  // Unlike "。" or "।", these marks also occur inside numbers, URLs, names and code.
  if (mark < 0x80 || is_period(mark)) {
    const bool is_spaced = punctuation.size() < at.gap.size();
    const bool needs_no_space = mark != '.' && is_unspaced(next) &&
                                is_unspaced(char_before(at.before, at.before.size())) &&
                                !ends_in_url(at.before);
    if (!is_spaced && !needs_no_space) return false;
    // A lower-case word continues the sentence, unless the writer uses no capitals.
    if (is_lower(next) && !is_lower(char_at(at.before, 0))) return false;
  }
  return skip(at.marks, 0, is_period) == at.marks.size() ? period_ends_sentence(at)
                                                         : other_mark_ends_sentence(at);
}

// Lines

// "```" or "~~~", and perhaps the name of a programming language with its attributes.
bool is_code_fence(std::string_view line) {
  if (line.starts_with("```")) {
    return line.find('`', line.find_first_not_of('`')) == std::string_view::npos;
  }
  if (!line.starts_with("~~~")) return false;
  const std::string_view info =
      trim_start(line.substr(skip(line, 0, [](CodePoint code) { return code == '~'; })));
  return info.find_first_of(" ~") == std::string_view::npos;
}

// Without the white space around it, nor markup that stands apart from its words.
std::string_view strip(std::string_view text) {
  const auto is_margin = [](CodePoint code) { return is_space(code) || is_markup(code); };
  const auto is_attached = [](CodePoint code) { return !is_space(code); };
  text.remove_prefix(skip_back(text, skip(text, 0, is_margin), is_attached));
  return text.substr(0, skip(text, skip_back(text, text.size(), is_margin), is_attached));
}

void split_line(std::string_view line, std::vector<std::string_view>& sentences) {
  const auto find_word = [&](std::size_t from) {
    return skip(line, from, [](CodePoint code) { return !is_letter(code) && !is_digit(code); });
  };
  std::size_t start = 0;                 // of the sentence
  std::size_t next_word = find_word(0);  // kept, so that a run of punctuation is read once
  std::size_t first_word = next_word;
  std::size_t closing = 0;  // of the quotation or parenthesis that is open
  const auto cut = [&](std::size_t end) {
    const std::string_view sentence = line.substr(start, end - start);
    if (count(sentence, is_letter) > 0) sentences.push_back(strip(sentence));
    start = end;
    first_word = next_word;
  };

  for (std::size_t at = 0; at < line.size();) {
    std::size_t marks_end = at;
    const CodePoint code = next_char(line, marks_end);
    const bool is_greek_question =
        is_one_of(code, U";\u037E") && uscript_hasScript(char_before(line, at), USCRIPT_GREEK);
    if (!is_terminator(code) && !is_greek_question) {
      if (at > closing || at == 0) closing = find_closing(line, at);
      at = marks_end;
      continue;
    }
    marks_end = skip(line, marks_end, is_terminator);
    const std::size_t end = skip_closers(line, marks_end);
    if (next_word < end) next_word = find_word(end);
    const Candidate candidate{.before = line.substr(0, at).substr(std::min(first_word, at)),
                              .marks = line.substr(at, marks_end - at),
                              .closers = line.substr(marks_end, end - marks_end),
                              .gap = line.substr(end, next_word - end),
                              .after = line.substr(next_word)};
    if (end > closing && ends_sentence(candidate)) cut(end);
    at = end;
  }
  cut(line.size());
}

}  // namespace

std::vector<std::string_view> split_sentences(std::string_view text) {
  require_utf8(text, "the text");
  std::vector<std::string_view> sentences;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = skip(text, at, [](CodePoint code) { return !is_line_break(code); });
    const std::string_view line = trim(text.substr(at, end - at));
    if (!is_code_fence(line)) split_line(line, sentences);
    at = skip(text, end, is_line_break);
  }
  return sentences;
}

}  // namespace spillway
