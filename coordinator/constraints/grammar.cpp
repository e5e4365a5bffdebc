#include "coordinator/constraints/grammar.h"

#include <compiled_grammar_impl.h>
#include <json_schema_converter.h>
#include <support/logging.h>
#include <xgrammar/xgrammar.h>

#include <bit>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/size.h"
#include "coordinator/constraints/cpu_time.h"
#include "tokenizer/unicode.h"

namespace spillway {

struct TokenIndex {
  xgrammar::TokenizerInfo info;
  TokenMask begin_with_space;
  ReasoningMarks reasoning;
};

struct Grammar::Compiled {
  xgrammar::CompiledGrammar grammar;
};

struct Matcher::Parser {
  xgrammar::GrammarMatcher matcher;
};

namespace {

constexpr double max_compile_seconds = 20;
constexpr std::size_t max_forced_tokens = 48;
constexpr double max_forcing_seconds = 0.05;
constexpr Bytes state_bytes = 512;  // beside its mask

ReasoningMarks find_reasoning_marks(const Tokenizer& tokenizer, int vocabulary) {
  constexpr std::pair<std::string_view, std::string_view> known[] = {
      {"<think>", "</think>"},
      {"[THINK]", "[/THINK]"},
      {"<seed:think>", "</seed:think>"},
      {"<|channel>", "<channel|>"}};
  const auto token_for = [&](std::string_view text) {
    for (const Token token : tokenizer.encode(text, {.add_special_tokens = false})) {
      if (token < vocabulary && tokenizer.token_bytes(token) == text) return token;
    }
    return -1;
  };
  for (const auto& [open, close] : known) {
    ReasoningMarks marks{token_for(open), token_for(close)};
    if (marks.open < 0 || marks.close < 0) continue;
    marks.line_breaks = {token_for("\n"), token_for("\n\n")};
    std::erase(marks.line_breaks, -1);
    return marks;
  }
  return {};
}

// xgrammar's message, without the time and its own source line.
std::string_view reason(const xgrammar::LogFatalError& error) {
  const std::string_view message = error.what();
  const std::string place = fmt::format(":{}: ", error.lineno());
  return tokenizing::trim(message.substr(message.find(place) + place.size()));
}

// Computes every mask now, so that the engine's thread never does. Unlike xgrammar's own loop, this
// one can stop at a limit.
Bytes compute_masks(xgrammar::CompiledGrammar& compiled, Bytes max_bytes) {
  const CpuTimer timer;
  const xgrammar::Grammar& grammar = compiled->grammar;
  auto bytes = static_cast<Bytes>(compiled.MemorySizeBytes());
  for (int rule = 0; rule < grammar->NumRules(); ++rule) {
    const auto& machine = grammar->per_rule_fsms[rule].value().GetFsm();
    std::unordered_set<int> states;
    machine.GetReachableStates(&states);
    for (const int state : states) {
      if (!machine.IsScanableState(state)) continue;
      const xgrammar::ParserState position(rule, grammar->GetRule(rule).body_expr_id, state,
                                           xgrammar::ParserState::kNoPrevInputPos);
      bytes +=
          state_bytes + static_cast<Bytes>(MemorySize(compiled->GetAdaptiveTokenMask(position)));
      if (bytes > max_bytes) {
        refuse(
            "the compiled constraint is larger than the {} that this run has for it; use fewer "
            "bounds such as `maxLength`, or raise --max-memory",
            format_size(max_bytes));
      }
      if (timer.seconds() > max_compile_seconds) {
        refuse("the constraint takes over {} s to compile; use fewer bounds such as `maxLength`",
               max_compile_seconds);
      }
    }
  }
  return bytes;
}

}  // namespace

std::shared_ptr<const TokenIndex> index_tokens(const Tokenizer& tokenizer, int vocabulary) {
  std::vector<std::string> texts(vocabulary);
  TokenMask begin_with_space(divide_up(vocabulary, 32));
  for (Token token = 0; token < vocabulary; ++token) {
    if (!tokenizer.special_text(token).empty() || token == tokenizer.unknown_token()) continue;
    texts[token] = tokenizer.token_bytes(token);
    if (texts[token].starts_with(' ')) begin_with_space[token / 32] |= 1U << (token % 32);
  }
  return std::make_shared<const TokenIndex>(TokenIndex{
      xgrammar::TokenizerInfo(texts, xgrammar::VocabType::RAW, vocabulary, std::vector<Token>{}),
      std::move(begin_with_space), find_reasoning_marks(tokenizer, vocabulary)});
}

// The grammar begins with an extra space, for the one that SentencePiece's first token loses.
Grammar::Grammar(const std::string& gbnf, std::shared_ptr<const TokenIndex> tokens, Bytes max_bytes)
    : tokens_(std::move(tokens)) {
  try {
    xgrammar::GrammarCompiler compiler(tokens_->info, /*max_threads=*/1, /*cache_enabled=*/false,
                                       /*max_memory_bytes=*/-1,
                                       /*enable_dynamic_compilation=*/true);
    const auto grammar = xgrammar::Grammar::Concat(
        {xgrammar::Grammar::FromEBNF(R"(root ::= " ")"), xgrammar::Grammar::FromEBNF(gbnf)});
    compiled_ = std::make_unique<Compiled>(Compiled{compiler.CompileGrammar(grammar)});
    bytes_ = compute_masks(compiled_->grammar, max_bytes);
  } catch (const xgrammar::LogFatalError& error) {
    refuse("the grammar is invalid: {}", reason(error));
  }
}

Grammar::~Grammar() = default;

const ReasoningMarks& Grammar::reasoning() const { return tokens_->reasoning; }

TokenMask Grammar::uniform(bool allowed) const {
  TokenMask mask(tokens_->begin_with_space.size(), allowed ? ~0U : 0U);
  return mask;
}

Matcher::Matcher(const Grammar& grammar, bool drops_first_space)
    : grammar_(&grammar),
      drops_first_space_(drops_first_space),
      parser_(
          std::make_unique<Parser>(Parser{xgrammar::GrammarMatcher(grammar.compiled_->grammar)})) {
  parser_->matcher.AcceptString(" ");
}

Matcher::~Matcher() = default;

bool Matcher::follow(std::span<const Token> tokens) {
  const std::size_t common = std::ranges::mismatch(accepted_, tokens).in2 - tokens.begin();
  if (common == 0 && !accepted_.empty()) {
    parser_->matcher.Reset();
    parser_->matcher.AcceptString(" ");
  } else if (common < accepted_.size()) {
    parser_->matcher.Rollback(static_cast<int>(accepted_.size() - common));
  }
  accepted_.resize(common);
  return std::ranges::all_of(tokens.subspan(common), [&](Token token) { return accept(token); });
}

bool Matcher::accept(Token token) {
  const std::string& text = grammar_->tokens_->info.GetDecodedVocab()[token];
  const bool loses_space = accepted_.empty() && drops_first_space_ && text.starts_with(' ');
  if (text.empty() || !parser_->matcher.AcceptString(loses_space ? text.substr(1) : text)) {
    return false;
  }
  accepted_.push_back(token);
  return true;
}

TokenMask Matcher::parser_mask() {
  TokenMask mask = grammar_->uniform(false);
  std::int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  parser_->matcher.FillNextTokenBitmask(&tensor);
  return mask;
}

TokenMask Matcher::allowed() {
  TokenMask mask = parser_mask();
  if (!accepted_.empty() || !drops_first_space_) return mask;
  parser_->matcher.Reset();
  const TokenMask with_space = parser_mask();
  parser_->matcher.AcceptString(" ");
  for (std::size_t word = 0; word < mask.size(); ++word) {
    mask[word] = (mask[word] & ~grammar_->tokens_->begin_with_space[word]) | with_space[word];
  }
  return mask;
}

bool Matcher::complete() const { return parser_->matcher.IsCompleted(); }

// The longest allowed token, if all the others are prefixes of it.
std::optional<Token> Matcher::forced_token() {
  if (complete()) return std::nullopt;
  const std::vector<std::string>& texts = grammar_->tokens_->info.GetDecodedVocab();
  const TokenMask mask = allowed();
  std::optional<Token> forced;
  std::string_view longest;
  for (std::size_t word = 0; word < mask.size(); ++word) {
    for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      const std::size_t token = 32 * word + std::countr_zero(bits);
      if (token >= texts.size()) break;
      if (texts[token].starts_with(longest)) {
        forced = static_cast<Token>(token);
        longest = texts[token];
      } else if (!longest.starts_with(texts[token])) {
        return std::nullopt;
      }
    }
  }
  return forced;
}

// xgrammar's own search has no limit, and `a{1000000000}` forces a lot of text.
std::vector<Token> Matcher::forced_tokens() {
  const CpuTimer timer;
  std::vector<Token> tokens;
  while (tokens.size() < max_forced_tokens && timer.seconds() < max_forcing_seconds) {
    const auto token = forced_token();
    if (!token || !accept(*token)) break;
    tokens.push_back(*token);
  }
  return tokens;
}

std::string integer_range_regex(std::optional<std::int64_t> min, std::optional<std::int64_t> max) {
  return xgrammar::GenerateRangeRegex(min, max);
}

std::string number_range_regex(std::optional<double> min, std::optional<double> max,
                               bool exclusive_min, bool exclusive_max) {
  return xgrammar::GenerateFloatRangeRegex(min, max, exclusive_min, exclusive_max);
}

}  // namespace spillway
