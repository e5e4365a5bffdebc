#include "tokenizer/jinja/lexemes.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/size.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/stages/regex.h"
#include "tokenizer/unicode.h"

namespace spillway::jinja {
namespace {

using Kind = Lexeme::Kind;
using tokenizing::Regex;

// With Jinja's trim_blocks and lstrip_blocks: a statement or comment alone on its line leaves none.
class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Lexeme> run() && {
    static const Regex tag_start(R"(\{[{%#][-+]?)");
    static const Regex raw_start(R"(\G\s*raw\s*-?%\})");
    while (const auto tag = tag_start.find(source_, at_)) {
      const std::string_view opener = source_.substr(tag->begin, tag->end - tag->begin);
      emit(Kind::text, text_before(tag->begin, opener));
      advance(tag->end - at_);
      if (opener[1] == '#') {
        skip_comment();
      } else if (const auto raw = raw_start.find(source_, at_); raw && opener[1] == '%') {
        advance(raw->end - at_);
        if (source_[at_ - 3] == '-') skip_spaces();
        read_raw();
      } else {
        emit(Kind::symbol, opener.substr(0, 2));
        read_tag(opener[1] == '{' ? "}}" : "%}");
      }
    }
    emit(Kind::text, rest());
    emit(Kind::end, "");
    return std::move(lexemes_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }

  std::string_view advance(std::size_t count) {
    const std::string_view passed = source_.substr(at_, count);
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    at_ += passed.size();
    return passed;
  }

  void skip_spaces() { advance(rest().size() - strip_spaces(rest(), true, false).size()); }

  void emit(Kind kind, std::string_view text) {
    if (kind != Kind::text || !text.empty()) lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view text_before(std::size_t tag, std::string_view opener) const {
    const std::string_view text = source_.substr(at_, tag - at_);
    if (opener.ends_with('-')) return strip_spaces(text, false, true);
    if (opener.ends_with('+') || opener[1] == '{') return text;
    const std::size_t line = text.rfind('\n') + 1;
    const bool starts_line = line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
    const bool blank = strip_spaces(text.substr(line), true, false).empty();
    return starts_line && blank ? text.substr(0, line) : text;
  }

  // Passes the end of a tag, if one is next, and what it swallows.
  bool close(std::string_view closer) {
    const bool is_block = closer != "}}";
    const bool strips = rest().starts_with('-');
    const bool keeps = is_block && rest().starts_with('+');
    if (!rest().substr(strips || keeps).starts_with(closer)) return false;
    advance(closer.size() + (strips || keeps));
    if (strips) {
      skip_spaces();
    } else if (is_block && !keeps && rest().starts_with('\n')) {
      advance(1);
    }
    return true;
  }

  void skip_comment() {
    const int first_line = line_;
    while (!close("#}")) {
      if (advance(1).empty()) refuse("line {}: a comment is not closed", first_line);
    }
  }

  void read_raw() {
    static const Regex raw_end(R"(\{%[-+]?\s*endraw\s*(?=[-+]?%\}))");
    const auto end = raw_end.find(source_, at_);
    if (!end) refuse("line {}: a `raw` block is not closed", line_);
    emit(Kind::text, text_before(end->begin, source_.substr(end->begin, 3)));
    advance(end->end - at_);
    close("%}");
  }

  void read_tag(std::string_view closer) {
    const std::size_t first = lexemes_.size();
    int open_braces = 0;
    for (skip_spaces(); open_braces > 0 || !close(closer); skip_spaces()) {
      if (rest().empty()) refuse("line {}: a tag is not closed", lexemes_[first - 1].line);
      if (lexemes_.size() - first == max_lexemes_in_tag) {
        refuse("line {}: a tag has over {} words and symbols", line_, max_lexemes_in_tag);
      }
      open_braces += (rest()[0] == '{') - (rest()[0] == '}');
      read_lexeme();
    }
    emit(Kind::symbol, closer);
  }

  void read_lexeme() {
    static const std::pair<Kind, Regex> patterns[] = {
        {Kind::word, Regex(R"(\G[A-Za-z_][A-Za-z_0-9]*)")},
        {Kind::number, Regex(R"(\G(?:(?<=\.)[0-9]+|[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?))")},
        {Kind::symbol, Regex(R"(\G(?://|\*\*|[=!<>]=|[-+*/%~|.,:=<>()\[\]{}]))")},
    };
    if (rest()[0] == '"' || rest()[0] == '\'') return emit(Kind::string, read_string());
    for (const auto& [kind, pattern] : patterns) {
      if (const auto match = pattern.find(source_, at_)) {
        return emit(kind, advance(match->end - at_));
      }
    }
    refuse("line {}: a tag holds a character that has no meaning there", line_);
  }

  std::string read_string() {
    const int first_line = line_;
    const std::string_view quote = advance(1);
    std::string text;
    for (std::string_view byte; (byte = advance(1)) != quote;) {
      if (byte.empty() || rest().empty()) refuse("line {}: a string is not closed", first_line);
      if (byte == "\\") {
        read_escape(text);
      } else {
        text += byte;
      }
    }
    return text;
  }

  void read_escape(std::string& text) {
    constexpr std::string_view written = "ntrabfv0\\'\"";
    constexpr std::string_view meant("\n\t\r\a\b\f\v\0\\'\"", written.size());
    const char letter = advance(1)[0];
    if (const std::size_t known = written.find(letter); known != std::string_view::npos) {
      text += meant[known];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::string digits(advance(letter == 'x' ? 2 : letter == 'u' ? 4 : 8));
      const char* end = digits.data() + digits.size();
      std::uint32_t code = 0;
      if (std::from_chars(digits.data(), end, code, 16).ptr != end || code > 0x10FFFF ||
          U_IS_SURROGATE(code)) {
        refuse("line {}: a \\{} escape names no character", line_, letter);
      }
      tokenizing::append_char(text, static_cast<tokenizing::CodePoint>(code));
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
  }

  std::string_view source_;
  std::size_t at_ = 0;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

Lexemes::Lexemes(std::string_view source) {
  using tokenizing::replace_all;
  if (source.size() > max_source_size) refuse("it is over {}", format_size(max_source_size));
  tokenizing::require_utf8(source, "it");
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  all_ = Lexer(text).run();
}

const Lexeme& Lexemes::peek(std::size_t ahead) const {
  return all_[std::min(next_ + ahead, all_.size() - 1)];
}

const Lexeme& Lexemes::take() {
  const Lexeme& lexeme = peek();
  ++next_;
  return lexeme;
}

bool Lexemes::at(std::string_view spelling, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Kind::word || lexeme.kind == Kind::symbol) && lexeme.text == spelling;
}

bool Lexemes::at_any(std::initializer_list<std::string_view> spellings, std::size_t ahead) const {
  return std::ranges::any_of(spellings, [&](std::string_view one) { return at(one, ahead); });
}

bool Lexemes::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  take();
  return true;
}

void Lexemes::expect(std::string_view spelling) {
  if (!accept(spelling)) unexpected(fmt::format("`{}`", spelling));
}

std::string Lexemes::name() {
  if (peek().kind != Kind::word) unexpected("a name");
  return take().text;
}

void Lexemes::unexpected(std::string_view wanted) const {
  const Lexeme& found = peek();
  if (found.kind == Kind::end) refuse("it ends where {} should come", wanted);
  refuse("line {}: expected {}, not `{}`", found.line, wanted, found.text);
}

}  // namespace spillway::jinja
