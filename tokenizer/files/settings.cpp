#include "tokenizer/files/settings.h"

#include <charconv>

#include "base/file.h"
#include "base/python_json.h"
#include "tokenizer/files/fields.h"
#include "tokenizer/files/tokenizer_json.h"

namespace spillway::tokenizing {
namespace {

Json read_object(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) return Json::object();
  Json object = read_python_json(file);
  if (!object.is_object()) refuse("{} does not hold an object", file.filename().string());
  return object;
}

std::optional<bool> optional_flag(const Json& object, const std::string& name) {
  if (field(object, name).is_null()) return std::nullopt;
  return flag_field(object, name);
}

int count_sentinels(const Json& config) {
  constexpr int usual = 100;
  constexpr int maximum = 10000;
  const Json& count = field(config, "extra_ids");
  if (count.is_null()) return usual;
  if (!count.is_number_unsigned() || count > maximum)
    refuse("`extra_ids` must be 0 to {}", maximum);
  return count.get<int>();
}

AddedToken parse_special_token(const Json& value) {
  AddedToken token = parse_added_token(value);
  token.special = true;
  return token;
}

void add_special_tokens(const Json& object, Settings& settings) {
  for (const auto& [name, value] : object.items()) {
    if (name.ends_with("_token") && !value.is_boolean()) {
      settings.named[name] = parse_special_token(value);
    } else if (name == "additional_special_tokens" || name == "extra_special_tokens") {
      for (const Json& token : value) settings.other_special.push_back(parse_special_token(token));
    }
  }
}

void add_numbered_tokens(const Json& by_id, Settings& settings) {
  for (const auto& [key, token] : by_id.items()) {
    std::int64_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
      refuse("`added_tokens_decoder` has the key `{}`, which is no token id", key);
    }
    settings.added[checked_token_id(id)] = parse_added_token(token);
  }
}

// Before `added_tokens_decoder`, two more files held the same facts.
void add_older_token_files(const std::filesystem::path& folder, Settings& settings) {
  add_special_tokens(read_object(folder / "special_tokens_map.json"), settings);
  if (std::filesystem::exists(folder / "tokenizer.json")) return;  // which has their flags too
  std::map<std::string, AddedToken> special;
  for (const AddedToken& token : settings.other_special) special[token.text] = token;
  for (const auto& [role, token] : settings.named) special[token.text] = token;
  const Json ids = read_object(folder / "added_tokens.json");
  for (const auto& [text, id] : ids.items()) {
    if (!id.is_number_integer()) refuse("added_tokens.json has no id for `{}`", text);
    const auto found = special.find(text);
    settings.added[checked_token_id(id.get<std::int64_t>())] =
        found != special.end() ? found->second
                               : AddedToken{.text = text, .special = false, .normalized = true};
  }
}

std::string read_chat_template(const std::filesystem::path& folder, const Json& config) {
  const std::filesystem::path file = folder / "chat_template.jinja";
  if (std::filesystem::exists(file)) return read_file(file);
  const Json& templates = field(config, "chat_template");
  if (!templates.is_array()) return text_field(config, "chat_template");
  for (const Json& named : templates) {
    if (text_field(named, "name") == "default") return text_field(named, "template");
  }
  return {};
}

}  // namespace

Settings read_settings(const std::filesystem::path& folder) {
  const Json model = read_object(folder / "config.json");
  const Json config = read_object(folder / "tokenizer_config.json");
  if (flag_field(config, "split_special_tokens")) refuse("`split_special_tokens` is not supported");

  Settings settings{
      .model_type = text_field(model, "model_type"),
      .tokenizer_class = text_field(config, "tokenizer_class"),
      .add_bos = optional_flag(config, "add_bos_token"),
      .add_eos = flag_field(config, "add_eos_token"),
      .add_prefix_space = optional_flag(config, "add_prefix_space"),
      .legacy = flag_field(config, "legacy"),
      .tidy_punctuation = flag_field(config, "clean_up_tokenization_spaces"),
      .sentinels = count_sentinels(config),
      .source_language = text_field(config, "src_lang"),
      .language_pair = {text_field(config, "source_lang"), text_field(config, "target_lang")},
      .language_set = text_field(config, "language_codes"),
      .language_follows_text = flag_field(config, "legacy_behaviour"),
      .separate_vocabularies = flag_field(config, "separate_vocabs"),
      .chat_template = read_chat_template(folder, config),
  };
  std::string& name = settings.tokenizer_class;
  if (name.empty()) name = text_field(model, "tokenizer_class");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);

  add_special_tokens(config, settings);
  if (const Json& by_id = field(config, "added_tokens_decoder"); by_id.is_object()) {
    add_numbered_tokens(by_id, settings);
  } else {
    add_older_token_files(folder, settings);
  }
  return settings;
}

}  // namespace spillway::tokenizing
