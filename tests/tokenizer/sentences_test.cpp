#include "tokenizer/sentences.h"

#include <gmock/gmock.h>

#include <random>
#include <string>

#include "base/error.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Sentences, TitlesAndDecimalsDoNotEndOne) {
  for (const char* language : {"en", "eng_Latn", "en_XX", "", "zu", "no such code"}) {
    EXPECT_THAT(split_sentences("Hi Sam. The train is late. Dr. Lee paid 3.50 for tea.", language),
                ElementsAre("Hi Sam.", "The train is late.", "Dr. Lee paid 3.50 for tea."))
        << language;
  }
}

TEST(Sentences, ChineseAndJapaneseNeedNoSpaces) {
  EXPECT_THAT(split_sentences("你好，山姆。火车晚点了！李博士付了3.50元。", "zho_Hans"),
              ElementsAre("你好，山姆。", "火车晚点了！", "李博士付了3.50元。"));
  EXPECT_THAT(split_sentences("こんにちは。元気ですか？", "ja"),
              ElementsAre("こんにちは。", "元気ですか？"));
}

TEST(Sentences, EachLanguageHasItsOwnMarksAndAbbreviations) {
  EXPECT_THAT(split_sentences("M. Dupont est là. Mme. Roux aussi ! Et vous ?", "fra_Latn"),
              ElementsAre("M. Dupont est là.", "Mme. Roux aussi !", "Et vous ?"));
  EXPECT_THAT(split_sentences("Er isst z.B. Brot. Sie nicht.", "deu_Latn"),
              ElementsAre("Er isst z.B. Brot.", "Sie nicht."));
  EXPECT_THAT(split_sentences("Τι κάνεις; Καλά.", "el"), ElementsAre("Τι κάνεις;", "Καλά."));
  EXPECT_THAT(split_sentences("नमस्ते। ट्रेन लेट है।", "hi"), ElementsAre("नमस्ते।", "ट्रेन लेट है।"));
}

TEST(Sentences, InitialsAndListNumbersStayWithWhatFollows) {
  EXPECT_THAT(split_sentences("1. Read J. K. Rowling. \"Why?\" It was 1997. So.", "zu"),
              ElementsAre("1. Read J. K. Rowling.", "\"Why?\"", "It was 1997.", "So."));
}

TEST(Sentences, ALineBreakAlwaysEndsOne) {
  EXPECT_THAT(split_sentences("  Dear Dr.\r\n\r\nThanks, Mr.\nBye  \n", "en"),
              ElementsAre("Dear Dr.", "Thanks, Mr.", "Bye"));
}

TEST(Sentences, BlankTextHasNone) {
  for (const char* blank : {"", " ", "\t", "\n\n", "\u00A0\u3000"}) {
    EXPECT_THAT(split_sentences(blank, "en"), IsEmpty());
  }
}

TEST(Sentences, TextThatIsNotUtf8IsRefused) {
  EXPECT_THROW(split_sentences("caf\xE9. Oui.", "fr"), Refusal);
}

TEST(Sentences, OnlyWhiteSpaceLiesBetweenThem) {
  const std::vector<std::string> parts = {"Dr.", "Mr.", ".",  " ",  " ", "\n", "A",  "word",
                                          "。",  "好",  "3.", "\"", "?", "😀", "\t", "("};
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (int n = 0; n < 12; ++n) text += parts[random() % parts.size()];
    std::string rest = text;
    const char* previous_end = text.data();
    for (const std::string_view sentence : split_sentences(text, round % 2 ? "en" : "zh")) {
      ASSERT_GE(sentence.data(), previous_end) << text;
      ASSERT_EQ(sentence.find('\n'), std::string_view::npos) << text;
      previous_end = sentence.data() + sentence.size();
      rest.replace(sentence.data() - text.data(), sentence.size(), sentence.size(), ' ');
    }
    ASSERT_EQ(rest.find_first_not_of(" \t\n"), std::string::npos) << text;
  }
}

}  // namespace
}  // namespace spillway
