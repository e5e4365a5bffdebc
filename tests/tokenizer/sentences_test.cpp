#include "tokenizer/sentences.h"

#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "base/error.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::IsEmpty;

void expect_whole(const std::vector<std::string>& sentences) {
  for (const std::string& sentence : sentences) {
    EXPECT_THAT(split_sentences(sentence), ElementsAre(sentence));
  }
}

void expect_split(const std::vector<std::string>& sentences, std::string_view separator = " ") {
  std::string text;
  for (const std::string& sentence : sentences) (text += sentence) += separator;
  EXPECT_THAT(split_sentences(text), ElementsAreArray(sentences));
}

TEST(Sentences, AParagraphIsSplit) {
  expect_split({"Hi Sam.", "The train is late.", "Dr. Lee paid 3.50 for tea.", "Nobody minded."});
  expect_split({"M. Dupont est là.", "Mme. Roux aussi !", "Et vous ?", "« Oui. »", "Il partit."});
  expect_split({"Er isst z.B. Brot.", "Sie nicht.", "Peter kommt am 3. Mai an.", "Maria bleibt."});
  expect_split({"Поезд опаздывает.", "Мы ждём на ул. Ленина.", "Почему?"});
  expect_split({"It rained.[1]", "**Roads flooded.**", "Schools closed in 1997.", "Bob stayed."});
  expect_split({"the train is late.", "are you there?", "call me"});
}

TEST(Sentences, EachScriptHasItsOwnMarks) {
  expect_split({"Τι κάνεις;", "Καλά."});
  expect_split({"नमस्ते।", "डॉ. शर्मा आए हैं.", "ट्रेन लेट है।"});
  expect_split({"كيف حالك؟", "وصل د. محمد اليوم.", "شكرا."});
  expect_split({"기차가 늦었다.", "그는 갔다.", "왜?"});
  expect_split({"გამარჯობა.", "მატარებელი აგვიანებს."});
}

TEST(Sentences, ChineseAndJapaneseNeedNoSpaces) {
  expect_split(
      {"你好，山姆。", "火车晚点了！", "真的吗?", "李博士付了3.50元。", "“走吧。”", "他走了。"},
      "");
  expect_split({"こんにちは。", "元気ですか？", "「はい。元気です。」と答えた。", "値は３．５だ。"},
               "");
}

TEST(Sentences, AbbreviationsAndInitialsDoNotEndOne) {
  expect_whole({"The U.S. Senate passed the bill.", "He met the U.S. Under Secretary.",
                "At 5 p.m. I left.", "Read J. K. Rowling and J. A. Le Carré.",
                "Acme Corp. Chairman Lee lives in St. Louis, Mo. and works there.",
                "See Fig. A, No. 5 and Smith et al. (2020) for approx. 50 more.",
                "Some bands, e.g. The Who, toured.",
                "Das sog. Gesetz gilt lt. Abs. 2 z. B. Kindern.",
                "El Excmo. Sr. García vive en EE. UU. desde ayer.", "Mieszka przy al. Jana Pawła.",
                "Роман написал А. С. Пушкин в г. Москве."});
}

TEST(Sentences, OrdinalsAndListLabelsStayWithWhatFollows) {
  expect_whole({"Am 3. Oktober ist Feiertag.", "Er feiert am 3. 10. 1990 den 100. Geburtstag.",
                "Dann kam II. Dünya Savaşı.", "1. The first step is easy.", "b. The second is not.",
                "Steps: 1. The water boils.", "Wir feiern den 1000. Geburtstag der Stadt.",
                "A határidő 2020. 10. 03. volt.", "Ich wohne in der Hauptstr. 5 in Berlin.",
                "See Matth. 5 for the text.", "Lieut. Smith arrived late."});
}

TEST(Sentences, MarksInsideUrlsAndNamesDoNotEndOne) {
  expect_whole({"See https://example.org/a?b=1 today.", "See https://example.org/A.B?C=1!D today.",
                "Write to Jo.Smith@Example.Org about ASP.NET v1.2.3 today.",
                "She reads Yahoo! Finance daily.",
                "请看https://example.org/页面?语言=中文的内容。"});
}

TEST(Sentences, AnEllipsisOrAShortQuotationDoesNotEndOne) {
  expect_whole({"Well... I think so.", "Well . . . Maybe not.", "\"Why?\" Tom asked.",
                "\"Why?\" I asked.", "He said \"Stop. Wait here.\" and left.",
                "It works (see below. Really) every time.", "„Wer? Ich?“, fragte er.",
                "“为什么？”他问。"});
}

TEST(Sentences, ALongQuotationIsSplit) {
  const std::string sentence = "The train is very late again this morning.";
  expect_split({"\"" + sentence, sentence, sentence, sentence, sentence + "\""});
}

TEST(Sentences, AWordThatOnlyStartsSentencesSettlesADoubt) {
  expect_split(
      {"He moved to the U.S.", "The move was hard.", "He was 35.", "\"Why?\"", "It paid."});
  expect_split({"Il vit à Lyon.", "Le train est parti."});
}

TEST(Sentences, ALineBreakAlwaysEndsOne) {
  EXPECT_THAT(split_sentences("  Dear Dr.\r\n\r\nThanks, Mr.\nBye  \n"),
              ElementsAre("Dear Dr.", "Thanks, Mr.", "Bye"));
}

TEST(Sentences, TextWithoutLettersHasNone) {
  for (const char* text : {"", " ", "\t", "\n\n", "\u00A0\u3000", "*********************", "```",
                           "```python", "  ~~~ c++", "| --- | :-: |", "3.14", "1. 2. 3.", "😀 !"}) {
    EXPECT_THAT(split_sentences(text), IsEmpty()) << text;
  }
}

TEST(Sentences, MarkupAndStretchesWithoutLettersLieBetweenThem) {
  EXPECT_THAT(
      split_sentences("# Title\n*****\n```sh\n- Run it\n```\nIt ended. 1997. *** We left! 😀"),
      ElementsAre("Title", "Run it", "It ended.", "We left!"));
  expect_whole({"```code``` is inline.", "*Really* good, see p. 12.", "-5 degrees is cold."});
}

TEST(Sentences, TextThatIsNotUtf8IsRefused) {
  EXPECT_THROW(split_sentences("caf\xE9. Oui."), Refusal);
}

TEST(Sentences, EveryLetterIsInExactlyOne) {
  const std::vector<std::string> parts = {"Dr.", ".",  " ",  " ",  "\n", "A",  "word",
                                          "。",  "好", "3.", "\"", "?",  "😀", "\t",
                                          "(",   ")",  "*",  "»",  "“",  "[1]"};
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (int n = 0; n < 12; ++n) text += parts[random() % parts.size()];
    std::string rest = text;
    const char* previous_end = text.data();
    for (const std::string_view sentence : split_sentences(text)) {
      ASSERT_GE(sentence.data(), previous_end) << text;
      ASSERT_EQ(sentence.find('\n'), std::string_view::npos) << text;
      previous_end = sentence.data() + sentence.size();
      rest.replace(sentence.data() - text.data(), sentence.size(), sentence.size(), ' ');
    }
    ASSERT_EQ(rest.find_first_of("DrAwod"), std::string::npos) << text;
    ASSERT_EQ(rest.find("好"), std::string::npos) << text;
  }
}

}  // namespace
}  // namespace spillway
