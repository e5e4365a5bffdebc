#include "tokenizer/files/tokenizer_json.h"

#include "tokenizer/files/base64.h"
#include "tokenizer/files/fields.h"
#include "tokenizer/files/tables.h"

namespace spillway::tokenizing {
namespace {

// Real files have at most 6 steps in a stage, and write a character or two for a space.
constexpr std::size_t max_steps = 16;
constexpr std::size_t max_inserted_bytes = 16;

// The steps of a stage, with sequences flattened.
void collect_steps(const Json& stage, const std::string& list, std::vector<const Json*>& steps) {
  if (text_field(stage, "type") == "Sequence") {
    for (const Json& step : list_field(stage, list)) collect_steps(step, list, steps);
  } else if (!stage.is_null()) {
    if (steps.size() == max_steps) refuse("it has over {} {}", max_steps, list);
    steps.push_back(&stage);
  }
}

std::vector<const Json*> steps_of(const Json& stage, const std::string& list) {
  std::vector<const Json*> steps;
  collect_steps(stage, list, steps);
  return steps;
}

Token token_id(const Json& id) {
  if (!id.is_number_integer()) refuse("a token id must be a whole number, not {}", id.type_name());
  return checked_token_id(id.get<std::int64_t>());
}

std::string inserted_text(const Json& step, const std::string& name) {
  std::string text = text_field(step, name);
  if (text.size() > max_inserted_bytes) refuse("`{}` is over {} bytes", name, max_inserted_bytes);
  return text;
}

Regex pattern_of(const Json& step) {
  const Json& pattern = field(step, "pattern");
  return pattern.contains("Regex") ? Regex(text_field(pattern, "Regex"))
                                   : Regex::literal(text_field(pattern, "String"));
}

Normalizer parse_normalizer(const Json& step) {
  const std::string type = text_field(step, "type");
  if (type == "NFC") return normal_form(NormalForm::nfc);
  if (type == "NFD") return normal_form(NormalForm::nfd);
  if (type == "NFKC") return normal_form(NormalForm::nfkc);
  if (type == "NFKD") return normal_form(NormalForm::nfkd);
  if (type == "Replace") return replace(pattern_of(step), inserted_text(step, "content"));
  if (type == "Prepend") return prepend(inserted_text(step, "prepend"));
  if (type == "Strip") {
    return strip(flag_field(step, "strip_left"), flag_field(step, "strip_right"));
  }
  if (type == "Precompiled") {
    return character_map(
        from_base64(text_field(step, "precompiled_charsmap"), "its precompiled_charsmap"));
  }
  refuse("the normalizer `{}` is not supported", type);
}

Prefix metaspace_prefix(const Json& step) {
  const std::string scheme = text_field(step, "prepend_scheme");
  if (scheme == "never" || !flag_field(step, "add_prefix_space", true)) return Prefix::never;
  if (scheme == "first") return Prefix::first;
  if (scheme == "always" || scheme.empty()) return Prefix::always;
  refuse("the prepend_scheme `{}` is not supported", scheme);
}

std::string metaspace_mark(const Json& step) {
  std::string mark = inserted_text(step, "replacement");
  if (mark.empty() || mark.find(' ') != std::string::npos) {
    refuse("Metaspace needs a `replacement` for the space");
  }
  return mark;
}

Matches split_behavior(const Json& step) {
  const std::string behavior = text_field(step, "behavior");
  if (behavior == "Isolated") return Matches::isolated;
  if (flag_field(step, "invert")) refuse("an inverted Split with `{}` is not supported", behavior);
  if (behavior == "Removed") return Matches::removed;
  if (behavior == "MergedWithPrevious") return Matches::merged_with_previous;
  if (behavior == "MergedWithNext") return Matches::merged_with_next;
  refuse("the Split behavior `{}` is not supported", behavior);
}

PreTokenizer parse_pre_tokenizer(const Json& step) {
  const std::string type = text_field(step, "type");
  if (type == "Split") return split(pattern_of(step), split_behavior(step));
  if (type == "WhitespaceSplit") return split_on_spaces();
  if (type == "Digits") return split_digits(flag_field(step, "individual_digits"));
  if (type == "ByteLevel") {
    return byte_level(flag_field(step, "add_prefix_space"), flag_field(step, "use_regex", true));
  }
  if (type == "Metaspace") {
    return metaspace(metaspace_mark(step), metaspace_prefix(step), flag_field(step, "split", true));
  }
  refuse("the pre-tokenizer `{}` is not supported", type);
}

PreTokenizer parse_pre_tokenizers(const Json& stage) {
  std::vector<PreTokenizer> steps;
  int respellings = 0;
  for (const Json* step : steps_of(stage, "pretokenizers")) {
    respellings += text_field(*step, "type") == "ByteLevel";
    steps.push_back(parse_pre_tokenizer(*step));
  }
  if (respellings > 1) refuse("a second ByteLevel pre-tokenizer is not supported");
  return in_turn(std::move(steps));
}

void add_template(const Json& step, Pipeline& pipeline) {
  std::vector<Token> before;
  bool after_text = false;
  for (const Json& item : list_field(step, "single")) {
    if (item.contains("Sequence")) {
      if (std::exchange(after_text, true)) refuse("its TemplateProcessing repeats the text");
      continue;
    }
    const std::string name = text_field(field(item, "SpecialToken"), "id");
    const Json::array_t& ids = list_field(field(field(step, "special_tokens"), name), "ids");
    if (ids.empty()) refuse("its TemplateProcessing has no ids for `{}`", name);
    for (const Json& id : ids) (after_text ? pipeline.suffix : before).push_back(token_id(id));
  }
  pipeline.prefix.insert(pipeline.prefix.begin(), before.begin(), before.end());
}

void add_post_processor(const Json& step, Pipeline& pipeline) {
  const std::string type = text_field(step, "type");
  if (type == "TemplateProcessing") {
    add_template(step, pipeline);
  } else if (type == "RobertaProcessing") {
    const auto id_of = [&](const std::string& name) {
      const Json::array_t& pair = list_field(step, name);
      if (pair.size() != 2) refuse("`{}` must be a token and its id", name);
      return token_id(pair[1]);
    };
    pipeline.prefix.insert(pipeline.prefix.begin(), id_of("cls"));
    pipeline.suffix.push_back(id_of("sep"));
  } else if (type != "ByteLevel") {  // which only moves offsets
    refuse("the post-processor `{}` is not supported", type);
  }
}

Spelling parse_decoder(const Json& stage) {
  Spelling spelling;
  bool fused = false;
  const std::vector<const Json*> steps = steps_of(stage, "decoders");
  if (steps.empty()) refuse("it has no decoder");
  for (const Json* step : steps) {
    const std::string type = text_field(*step, "type");
    const bool on_spaces = field(*step, "content") == " ";
    if (type == "ByteLevel") {
      spelling.byte_level = fused = true;
    } else if (type == "Metaspace") {
      spelling.space_mark = metaspace_mark(*step);
      if (metaspace_prefix(*step) != Prefix::never) {
        spelling.trim = Spelling::Trim::first_token_marks;
      }
    } else if (type == "Replace" && on_spaces && field(*step, "pattern").contains("String")) {
      spelling.space_mark = text_field(field(*step, "pattern"), "String");
    } else if (type == "ByteFallback") {
      spelling.byte_fallback = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && on_spaces && field(*step, "start") == 1 &&
               field(*step, "stop") == 0) {
      spelling.trim = Spelling::Trim::one_space;
    } else {
      refuse("the decoder `{}` is not supported, or not with these settings", type);
    }
  }
  return spelling;
}

Segmenter parse_bpe(const Json& model, const Tables& tables, const Pipeline& pipeline) {
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_field(model, name).empty()) refuse("BPE with `{}` is not supported", name);
  }
  const Json& dropout = field(model, "dropout");
  if (!dropout.is_null() && dropout != 0) refuse("BPE with `dropout` is not supported");
  return bpe(pipeline.vocabulary, tables.merges,
             {.unknown = pipeline.vocabulary->find(text_field(model, "unk_token")),
              .fuse_unknown = flag_field(model, "fuse_unk"),
              .byte_fallback = flag_field(model, "byte_fallback"),
              .ignore_merges = flag_field(model, "ignore_merges")});
}

Segmenter parse_unigram(const Json& model, const Tables& tables, const Pipeline& pipeline) {
  const Json& unknown = field(model, "unk_id");
  return unigram(pipeline.vocabulary, tables.scores,
                 {.unknown = unknown.is_null() ? std::nullopt : std::optional(token_id(unknown)),
                  .byte_fallback = flag_field(model, "byte_fallback")});
}

// Early files do not name it.
std::string model_type(const Json& model, const Tables& tables) {
  if (std::string type = text_field(model, "type"); !type.empty()) return type;
  if (!tables.scores.empty()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "BPE";
}

}  // namespace

AddedToken parse_added_token(const Json& token) {
  if (token.is_string()) return {.text = token.get<std::string>()};
  const bool special = flag_field(token, "special");
  return {.text = text_field(token, "content"),
          .special = special,
          .normalized = flag_field(token, "normalized", !special),
          .single_word = flag_field(token, "single_word"),
          .strip_left = flag_field(token, "lstrip"),
          .strip_right = flag_field(token, "rstrip")};
}

TokenizerJson parse_tokenizer_json(std::istream& text) {
  Tables tables;
  const Json root = parse_around_tables(text, tables);
  const Json& model = field(root, "model");
  const std::string type = model_type(model, tables);
  if (type != "BPE" && type != "Unigram") refuse("the model `{}` is not supported", type);
  if (tables.pieces.size() == 0) refuse("it has no vocabulary");

  TokenizerJson file{.is_bpe = type == "BPE"};
  Pipeline& pipeline = file.pipeline;
  pipeline.vocabulary = std::make_shared<const Vocabulary>(std::move(tables.pieces));
  pipeline.segmenter =
      file.is_bpe ? parse_bpe(model, tables, pipeline) : parse_unigram(model, tables, pipeline);
  for (const Json& token : list_field(root, "added_tokens")) {
    pipeline.added[token_id(field(token, "id"))] = parse_added_token(token);
  }
  for (const Json* step : steps_of(field(root, "normalizer"), "normalizers")) {
    pipeline.normalizers.push_back(parse_normalizer(*step));
    if (text_field(*step, "type") == "Precompiled") {
      file.character_maps.push_back(pipeline.normalizers.back());
    }
  }
  pipeline.pre_tokenizer = parse_pre_tokenizers(field(root, "pre_tokenizer"));
  for (const Json* step : steps_of(field(root, "post_processor"), "processors")) {
    add_post_processor(*step, pipeline);
  }
  pipeline.spelling = parse_decoder(field(root, "decoder"));
  return file;
}

}  // namespace spillway::tokenizing
