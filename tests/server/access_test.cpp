#include "server/access.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace spillway {
namespace {

// The status that a request with these headers is refused with, or 200.
int status(const Access& access, const decltype(HttpRequest::headers)& headers) {
  try {
    access.check_origin({.headers = headers});
    access.check_key({.headers = headers});
    return 200;
  } catch (const HttpError& error) {
    return error.status();
  }
}

TEST(Access, AnAddressThatOthersCanReachNeedsAKeyOrAWaiver) {
  EXPECT_THROW(Access("0.0.0.0", "", false), Refusal);
  EXPECT_THROW(Access("::", "", false), Refusal);
  EXPECT_NO_THROW(Access("0.0.0.0", "key", false));
  EXPECT_NO_THROW(Access("0.0.0.0", "", true));
  EXPECT_NO_THROW(Access("localhost", "", false));
}

TEST(Access, OnlyTheWholeKeyOpens) {
  const Access access("127.0.0.1", "secret", true);
  EXPECT_EQ(status(access, {{"authorization", "bearer secret"}, {"host", "any.example"}}), 200);
  for (const char* wrong : {"", "Bearer ", "Bearer secre", "Bearer secretsecret", "secret"}) {
    EXPECT_EQ(status(access, {{"authorization", wrong}}), 401) << wrong;
  }
}

TEST(Access, StorageIsForTheKeyOrElseForTheServersOwnUser) {
  const Access open("0.0.0.0", "", true);
  EXPECT_TRUE(open.may_use_storage({.from_own_user = true}));
  EXPECT_FALSE(open.may_use_storage({}));
  EXPECT_FALSE(
      open.may_use_storage({.headers = {{"x-forwarded-for", "a"}}, .from_own_user = true}));
  const Access keyed("0.0.0.0", "secret", false);
  EXPECT_TRUE(keyed.may_use_storage({.headers = {{"authorization", "Bearer secret"}}}));
  EXPECT_FALSE(keyed.may_use_storage({.from_own_user = true}));
}

TEST(Access, PagesFromOtherOriginsAreRefused) {
  const Access access("127.0.0.1", "", false);
  EXPECT_EQ(status(access, {{"host", "localhost:80"}, {"origin", "http://localhost:80"}}), 200);
  EXPECT_EQ(status(access, {{"host", "[::1]:80"}, {"origin", "http://[::1]:80"}}), 200);
  for (const char* origin : {"null", "http://localhost:81", "http://other.example"}) {
    EXPECT_EQ(status(access, {{"host", "localhost:80"}, {"origin", origin}}), 403) << origin;
  }
}

TEST(Access, APageThatPointsItsNameHereIsRefused) {
  EXPECT_EQ(status({"127.0.0.1", "", false}, {{"host", "127.0.0.1.other.example:80"}}), 403);
  const Access open("0.0.0.0", "", true);
  EXPECT_EQ(status(open, {{"host", "service.example"}}), 200);
  EXPECT_EQ(status(open, {{"host", "other.example"}, {"origin", "http://other.example"}}), 403);
  EXPECT_EQ(status(open, {{"host", "other.example"}, {"user-agent", "Mozilla/5.0"}}), 403);
}

}  // namespace
}  // namespace spillway
