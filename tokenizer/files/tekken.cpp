#include "tokenizer/files/tekken.h"

#include <algorithm>

#include "tokenizer/files/fields.h"
#include "tokenizer/files/tables.h"

namespace spillway::tokenizing {
namespace {

// Files up to version 7 leave these to mistral-common.
constexpr const char* early_special_tokens[] = {"<unk>",
                                                "<s>",
                                                "</s>",
                                                "[INST]",
                                                "[/INST]",
                                                "[AVAILABLE_TOOLS]",
                                                "[/AVAILABLE_TOOLS]",
                                                "[TOOL_RESULTS]",
                                                "[/TOOL_RESULTS]",
                                                "[TOOL_CALLS]",
                                                "[IMG]",
                                                "<pad>",
                                                "[IMG_BREAK]",
                                                "[IMG_END]",
                                                "[PREFIX]",
                                                "[MIDDLE]",
                                                "[SUFFIX]",
                                                "[SYSTEM_PROMPT]",
                                                "[/SYSTEM_PROMPT]",
                                                "[TOOL_CONTENT]"};

Token number_field(const Json& object, const std::string& name, Token absent) {
  const Json& value = field(object, name);
  if (value.is_null()) return absent;
  if (!value.is_number_integer()) refuse("`{}` must be a whole number", name);
  return checked_token_id(value.get<std::int64_t>());
}

std::vector<std::string> special_tokens(const Json& root) {
  std::vector<std::string> tokens;
  if (field(root, "special_tokens").is_null()) {
    tokens.assign(std::begin(early_special_tokens), std::end(early_special_tokens));
  }
  const Json::array_t& listed = list_field(root, "special_tokens");
  tokens.resize(tokens.size() + listed.size());
  for (const Json& token : listed) {
    const Token rank = number_field(token, "rank", max_token_id);
    if (rank >= std::ssize(tokens) || !tokens[rank].empty()) {
      refuse("the ranks of its special tokens must count from 0 without a gap");
    }
    tokens[rank] = text_field(token, "token_str");
  }
  const Token count = number_field(field(root, "config"), "default_num_special_tokens", 0);
  while (std::ssize(tokens) < count) tokens.push_back(fmt::format("<SPECIAL_{}>", tokens.size()));
  return tokens;
}

}  // namespace

Tekken parse_tekken(std::istream& file) {
  Pieces ranked;
  const Json root = parse_around_ranked_pieces(file, ranked);
  const Json& config = field(root, "config");
  const std::string pattern = text_field(config, "pattern");
  if (ranked.size() == 0) refuse("it has no vocabulary");
  if (pattern.empty()) refuse("its `config` has no `pattern`");

  Tekken tekken{.special_tokens = special_tokens(root)};
  Pieces pieces;
  for (const std::string& token : tekken.special_tokens) pieces.push_back(token);
  std::vector<std::int32_t> ranks(pieces.size(), -1);
  // The file lists more pieces than the model has rows for.
  const Token size = number_field(config, "default_vocab_size", max_token_id);
  for (Token rank = 0; rank < ranked.size() && pieces.size() < size; ++rank) {
    pieces.push_back(byte_level_piece(ranked[rank]));
    ranks.push_back(rank);
  }

  Pipeline& pipeline = tekken.pipeline;
  pipeline.vocabulary = std::make_shared<const Vocabulary>(std::move(pieces));
  pipeline.pre_tokenizer = in_turn({split(Regex(pattern)), byte_level(false, false)});
  pipeline.segmenter = bpe_by_rank(pipeline.vocabulary, ranks, {.ignore_merges = true});
  pipeline.spelling = {.byte_level = true};
  return tekken;
}

}  // namespace spillway::tokenizing
