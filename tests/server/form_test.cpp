#include "server/form.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace spillway {
namespace {

constexpr std::string_view content_type = "multipart/form-data; charset=utf-8; Boundary=\"-b\"";

std::string form_with(const std::string& contents) {
  return "---b\r\nContent-Disposition: form-data; name=purpose\r\n\r\n"
         "\r\n---b\r\ncontent-disposition: form-data; filename=\"a;name=b\"; name=\"file\"\r\n"
         "Content-Type: text/plain\r\n\r\n" +
         contents + "\r\n---b--\r\n";
}

TEST(Form, DecodesUrlEncoding) {
  EXPECT_EQ(parse_urlencoded("q=a+b%26%C3%A9&&q=100%&flag&x=%4"),
            (Form{{"q", "a b&é"}, {"q", "100%"}, {"flag", ""}, {"x", "%4"}}));
}

TEST(Form, MultipartGivesTheSamePartsHoweverItIsCut) {
  std::mt19937 random(1);
  const std::string near_misses[] = {"\r\n", "\r\n---", "\r", "---a", "x", "\r\n\r\n"};
  for (int round = 0; round < 500; ++round) {
    std::string contents;
    for (auto pieces = random() % 12; pieces > 0; --pieces) contents += near_misses[random() % 6];
    std::map<std::string, std::string> parts;
    MultipartReader reader(content_type, [&](const FormPart& part, std::string_view piece) {
      parts[part.name + "/" + part.filename.value_or("")] += piece;
    });
    const std::string body = form_with(contents);
    for (std::size_t at = 0, size = 0; at < body.size(); at += size) {
      size = 1 + random() % 9;
      reader.feed(body.substr(at, size));
    }
    reader.finish();
    ASSERT_EQ(parts, (decltype(parts){{"purpose/", ""}, {"file/a;name=b", contents}}));
  }
}

TEST(Form, RefusesEveryTruncatedMultipartBody) {
  const std::string body = form_with("rows");
  HttpRequest request{.headers = {{"content-type", std::string(content_type)}}, .body = body};
  EXPECT_EQ(parse_form(request), (Form{{"purpose", ""}, {"file", "rows"}}));
  for (std::size_t size = 0; size < body.size() - 2; ++size) {
    request.body = body.substr(0, size);
    EXPECT_THROW(parse_form(request), Refusal) << size;
  }
}

}  // namespace
}  // namespace spillway
