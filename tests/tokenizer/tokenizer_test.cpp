// What needs no reference: refusals, limits and threads. tests/e2e/test_tokenizers.py has the rest.

#include "tokenizer/tokenizer.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

auto refuses_with(const std::string& reason) {
  return testing::ThrowsMessage<Refusal>(HasSubstr(reason));
}

class TokenizerFiles : public testing::Test {
 protected:
  TokenizerFiles() { create_directories(folder); }
  ~TokenizerFiles() override { remove_all(folder); }

  void write(const std::string& name, std::string_view contents) {
    std::ofstream(folder / name) << contents;
  }

  // A small BPE, with `changes` merged into its tokenizer.json.
  std::unique_ptr<Tokenizer> load_with(std::string_view changes = "{}") {
    Json file = Json::parse(R"({
      "pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
      "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "Ġ": 3, "Ċ": 4}, "merges": [["a", "b"]]}})");
    file.merge_patch(Json::parse(changes));
    write("tokenizer.json", file.dump());
    return load();
  }

  std::unique_ptr<Tokenizer> load() { return Tokenizer::load(folder); }

  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("tokenizer-test-{}", getpid());
};

TEST_F(TokenizerFiles, AFolderWithoutThemGivesNoTokenizer) {
  write("config.json", "{}");
  EXPECT_EQ(load(), nullptr);
}

TEST_F(TokenizerFiles, WhatIsNotImplementedOrMalformedIsRefusedByName) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"model": {"type": "WordPiece"}})", "tokenizer.json: the model `WordPiece`"},
      {R"({"model": {"dropout": 0.1}})", "`dropout`"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "`end_of_word_suffix`"},
      {R"({"model": {"merges": ["b a"]}})", "`ba` is used, but is not in the vocabulary"},
      {R"({"model": {"vocab": {"c": 2000000000}}})", "token id 2000000000"},
      {R"({"model": {"vocab": {"c": "d"}}})", "vocabulary is malformed"},
      {R"({"model": {"fuse_unk": "yes"}})", "`fuse_unk` must be true or false"},
      {R"({"normalizer": {"type": "BertNormalizer"}})", "normalizer `BertNormalizer`"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}})", "damaged"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "A?AA"}})", "not base64"},
      {R"({"pre_tokenizer": {"type": "Punctuation"}})", "pre-tokenizer `Punctuation`"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}}})", "`(` is invalid"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post-processor `BertProcessing`"},
      {R"({"decoder": {"type": "CTC"}})", "decoder `CTC`"},
      {R"({"added_tokens": [{"id": 5, "content": ")" + std::string(5000, 'a') + "\"}]}", "4096"},
      {R"({"x": )" + std::string(70, '[') + std::string(70, ']') + "}", "deeper than 64"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { load_with(entry.first); }, refuses_with(entry.second));
  }
}

TEST_F(TokenizerFiles, AMissingOrDamagedFileIsNamed) {
  const auto loading = [&] { load(); };
  write("vocab.json", R"({"a": 0})");
  EXPECT_THAT(loading, refuses_with("names no `tokenizer_class`"));
  write("tokenizer_config.json", R"({"tokenizer_class": "BertTokenizer"})");
  EXPECT_THAT(loading, refuses_with("`BertTokenizer` is supported only with a tokenizer.json"));
  write("tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
  EXPECT_THAT(loading, refuses_with("merges.txt is missing"));
  write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  write("tokenizer.model", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(loading, refuses_with("tokenizer.model is a Git LFS pointer"));
  write("tokenizer.model", "<html>");
  EXPECT_THAT(loading, refuses_with("tokenizer.model: it is not a sentencepiece model"));
  write("tokenizer.json", R"({"model": {"vocab": {"a")");
  EXPECT_THAT(loading, refuses_with("tokenizer.json: it is not valid JSON"));
}

TEST_F(TokenizerFiles, SavedOnWindowsTheyAreTheSame) {
  write("config.json", R"({"model_type": "gpt2"})");
  write("vocab.json", "\uFEFF{\"a\": 0,\r\n\"b\": 1, \"ab\": 2}\r\n");
  write("merges.txt", "\uFEFF#version: 0.2\r\na b\r\n");
  EXPECT_THAT(load()->encode("abb"), ElementsAre(2, 1));
}

TEST_F(TokenizerFiles, TextThatIsNotUtf8OrTooLongIsRefused) {
  const auto tokenizer = load_with();
  EXPECT_THAT([&] { tokenizer->encode("ab\xE9"); }, refuses_with("not UTF-8: byte 3 is 0xE9"));
  EXPECT_THAT([&] { tokenizer->encode("\xED\xA0\x80"); }, refuses_with("not UTF-8"));
  EXPECT_THAT([&] { tokenizer->encode(std::string(max_text_size + 1, 'a')); },
              refuses_with("longer than the limit"));
}

TEST_F(TokenizerFiles, AnEndlessPileOfCombiningMarksIsRefused) {
  const auto tokenizer = load_with(R"({"normalizer": {"type": "NFC"}})");
  std::string pile = "b";
  for (int n = 0; n < 500; ++n) pile += "\u0301\u0316";
  EXPECT_THAT(tokenizer->encode(pile), ElementsAre(1));
  EXPECT_THAT([&] { tokenizer->encode(pile + "\u0301"); }, refuses_with("1000 combining marks"));
}

TEST_F(TokenizerFiles, ABrokenChatTemplateSpoilsOnlyChats) {
  const Json chat = Json::parse(R"([{"role": "user", "content": "ab"}])");
  EXPECT_THAT([&] { load_with()->encode_chat(chat); }, refuses_with("has no chat template"));
  write("chat_template.jinja", "{% extends 'base' %}");
  EXPECT_THAT(load()->encode("ab"), ElementsAre(2));
  EXPECT_THAT([&] { load()->encode_chat(chat); }, refuses_with("the tag `extends`"));
}

TEST_F(TokenizerFiles, MessagesAreCheckedAndTheirTextPartsJoined) {
  write("tokenizer_config.json", R"({"chat_template": [
    {"name": "tool_use", "template": "b"},
    {"name": "default", "template": "{{ messages[0].content }}"}]})");
  const auto tokenizer = load_with();
  const auto encode = [&](const char* chat) { return tokenizer->encode_chat(Json::parse(chat)); };
  EXPECT_THAT(encode(R"([{"role": "user", "content": [{"type": "text", "text": "a"},
                                                      {"type": "text", "text": "b"}]}])"),
              ElementsAre(0, 4, 1));
  EXPECT_THAT([&] { encode("[]"); }, refuses_with("non-empty list"));
  EXPECT_THAT([&] { encode(R"(["a"])"); }, refuses_with("needs a `role`"));
  EXPECT_THAT([&] { encode(R"([{"role": "user"}])"); }, refuses_with("needs a `content`"));
  EXPECT_THAT([&] { encode(R"([{"role": "user", "content": [{"type": "image_url"}]}])"); },
              refuses_with("type `image_url`"));
}

TEST_F(TokenizerFiles, MarianNamesItsLanguagePair) {
  EXPECT_EQ(load_with()->language_pair(), std::nullopt);
  // One piece of type UNKNOWN and one ordinary piece, as a protobuf message.
  write("source.spm", "\x0A\x09\x0A\x05<unk>\x18\x02\x0A\x03\x0A\x01z");
  write("vocab.json", R"({"</s>": 0, "<unk>": 1, "z": 2, "<pad>": 3})");
  write("tokenizer_config.json",
        R"({"tokenizer_class": "MarianTokenizer", "source_lang": "en", "target_lang": "fr"})");
  remove(folder / "tokenizer.json");
  EXPECT_THAT(load()->language_pair(), testing::Optional(testing::Pair("en", "fr")));
}

TEST_F(TokenizerFiles, ThreadsShareOneTokenizer) {
  const auto tokenizer = load_with();
  const auto round_trips = [&](const std::string& word) {
    std::string text;
    for (int n = 0; n < 400; ++n) {
      text += word;
      if (tokenizer->decode(tokenizer->encode(text)) != text) return false;
    }
    return true;
  };
  auto first = std::async(std::launch::async, round_trips, "ab ba");
  auto second = std::async(std::launch::async, round_trips, " bbab\n");
  EXPECT_TRUE(first.get());
  EXPECT_TRUE(second.get());
}

}  // namespace
}  // namespace spillway
