#include "server/server.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <list>
#include <thread>

#include "base/error.h"

namespace spillway {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

class Client {
 public:
  explicit Client(int port) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const timeval timeout{.tv_sec = 30};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    EXPECT_EQ(::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }
  Client(const Client&) = delete;
  ~Client() { ::close(socket_); }

  Client& send(std::string_view bytes) {
    EXPECT_EQ(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    return *this;
  }

  // Reads until what came ends with `end`, or else until the server closes.
  std::string read(std::string_view end = "never") {
    std::string text;
    for (char block[4096]; !text.ends_with(end);) {
      const auto size = ::recv(socket_, block, sizeof block, 0);
      EXPECT_FALSE(size < 0 && errno == EAGAIN) << "the server is silent";
      if (size <= 0) break;
      text.append(block, size);
    }
    return text;
  }

 private:
  int socket_ = ::socket(AF_INET, SOCK_STREAM, 0);
};

std::string post(std::string_view path, std::string_view body, std::string_view headers = "") {
  return fmt::format("POST {} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", path, headers,
                     body.size(), body);
}

class HttpServerTest : public testing::Test, public HttpHandler {
 protected:
  static constexpr Bytes body_limit = 1000;

  // The destructor would be too late: the server's thread makes virtual calls on this object.
  void TearDown() override { server_.reset(); }

  int start(ServerLimits limits = {}) {
    server_.emplace("127.0.0.1", 0, *this, limits);
    server_->start();
    return server_->port();
  }

  Intake admit(const HttpRequest& head) override {
    Intake intake{.body_limit = body_limit,
                  .handle = [this](const auto& request, const auto& to) { handle(request, *to); },
                  .quick = head.path == "/quick"};
    if (head.path.starts_with("/large")) intake.body_limit = gib;
    if (head.path == "/late") intake.time_limit = 1ms;
    if (head.path == "/upload") {
      intake.body_limit = gib;
      intake.consume = [this](std::string_view piece) { uploaded_ += piece; };
    }
    return intake;
  }

  HttpReply describe(const HttpRequest&, const HttpError& error) override {
    return {.status = error.status(), .body = fmt::format("<{}>", error.what())};
  }

  void record(const HttpRequest&, int) override {}

  void handle(const HttpRequest& request, Exchange& exchange) {
    if (request.path == "/refuse") refuse("no");
    if (request.path == "/file") {
      return exchange.reply({.file = std::make_shared<File>(request.body, O_RDONLY)});
    }
    if (request.path == "/wait" || request.path == "/flood") {
      exchange.on_disconnect([this] { left_.set_value(); });
      return exchange.send_event(request.path == "/flood" ? std::string(32 * mib, 'x') : "one");
    }
    if (request.path == "/silent") return exchange.begin_events();
    if (request.path == "/late") return exchange.on_disconnect([this] { left_.set_value(); });
    if (request.path == "/user")
      return exchange.reply({.status = request.from_own_user ? 200 : 403});
    if (request.path == "/large/held") {
      ++held_;
      released_.wait();
    }
    if (request.path.starts_with("/large")) return exchange.reply({.body = "<large>"});
    if (request.path == "/endless") {
      auto left = left_.get_future();
      exchange.on_disconnect([this] { left_.set_value(); });
      while (left.wait_for(1ms) != std::future_status::ready && streamed_ < 64 * mib) {
        exchange.send_event(std::string(32 * kib, 'x'));
        streamed_ += 32 * kib;
      }
      return release_.set_value();
    }
    if (request.path == "/broken") {
      exchange.send_event("one");
      fail("broke");
    }
    exchange.reply({.body = fmt::format("<{}>", request.body)});
  }

  bool noticed_leaving() { return left_.get_future().wait_for(30s) == std::future_status::ready; }

  std::string uploaded_;
  std::promise<void> left_;
  std::promise<void> release_;
  std::shared_future<void> released_ = release_.get_future();
  std::atomic<int> held_ = 0;
  Bytes streamed_ = 0;
  std::optional<HttpServer> server_;
};

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrderHoweverTheyAreCut) {
  const int port = start();
  const std::string chunked =
      "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n";
  const std::string requests = post("/", "one") + chunked + post("/refuse", "") + post("/", "end");
  for (std::size_t cut = 1; cut < requests.size(); cut += 3) {
    Client client(port);
    client.send(requests.substr(0, cut)).send(requests.substr(cut));
    EXPECT_THAT(client.read("<end>"), testing::ContainsRegex("<one>.*<two>.* 400 .*<no>.*<end>"));
  }
}

TEST_F(HttpServerTest, RefusesALargeBodyBeforeItIsSent) {
  const int port = start();
  EXPECT_THAT(Client(port).send("POST / HTTP/1.1\r\nContent-Length: 1001\r\n\r\n").read(),
              StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(Client(port).send(post("/", std::string(body_limit, 'x'))).read(">"),
              StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpServerTest, AClientThatSendsAllOfALargeBodyStillReadsTheRefusal) {
  const int port = start();
  const std::string body(8 * mib, 'x');
  EXPECT_THAT(Client(port).send(post("/", body)).read(), StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(Client(port)
                  .send("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n800000\r\n" + body)
                  .read(),
              StartsWith("HTTP/1.1 413"));
}

TEST_F(HttpServerTest, RefusesWhatIsNotHttpAndALargeHead) {
  const int port = start();
  EXPECT_THAT(Client(port).send("\x16\x03\x01 hello\r\n\r\n").read(), StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(Client(port).send(post("/", "", "A: " + std::string(20 * kib, 'a') + "\r\n")).read(),
              StartsWith("HTTP/1.1 431"));
}

TEST_F(HttpServerTest, TellsAWaitingClientToContinue) {
  Client client(start());
  client.send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
  EXPECT_EQ(client.read("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_THAT(client.send("go").read(">"), EndsWith("<go>"));
}

TEST_F(HttpServerTest, HeadGetsNoBody) {
  EXPECT_THAT(Client(start()).send("HEAD / HTTP/1.0\r\n\r\n").read(),
              testing::AllOf(HasSubstr("Content-Length: 2\r\n"), EndsWith("\r\n\r\n")));
}

TEST_F(HttpServerTest, UploadsAndDownloadsNeedNoRoomInTheBuffers) {
  const int port = start(ServerLimits::within(0));
  std::string contents;
  while (std::ssize(contents) < 3 * mib) contents += std::to_string(contents.size());
  Client client(port);
  EXPECT_THAT(client.send(post("/upload", contents)).read(">"), StartsWith("HTTP/1.1 200"));
  EXPECT_TRUE(uploaded_ == contents);

  const std::string path = fmt::format("{}/download-{}", testing::TempDir(), ::getpid());
  write_file_atomically(path, contents);
  EXPECT_TRUE(client.send(post("/file", path, "Connection: close\r\n")).read().ends_with(contents));
  std::filesystem::remove(path);
}

TEST_F(HttpServerTest, AnErrorInAStreamIsItsLastEvent) {
  const int port = start();
  EXPECT_THAT(Client(port).send(post("/broken", "")).read("0\r\n\r\n"),
              EndsWith("b\r\ndata: one\n\n\r\nf\r\ndata: <broke>\n\n\r\n0\r\n\r\n"));
  EXPECT_THAT(Client(port).send("GET /broken HTTP/1.0\r\n\r\n").read(),
              EndsWith("\r\n\r\ndata: one\n\ndata: <broke>\n\n"));
}

TEST_F(HttpServerTest, ASilentStreamGetsItsHeadAndThenComments) {
  Client client(start({.stream_silence = 1ms}));
  client.send(post("/silent", "", "Connection: close\r\n"));
  EXPECT_THAT(client.read(": keep-alive\n\n\r\n"),
              testing::AllOf(StartsWith("HTTP/1.1 200"), HasSubstr("Transfer-Encoding: chunked")));
  EXPECT_THAT(client.read("\r\n"), HasSubstr(": keep-alive"));
}

TEST_F(HttpServerTest, ARequestPastItsTimeLimitIsCancelledWithA504) {
  EXPECT_THAT(Client(start()).send(post("/late", "")).read(), StartsWith("HTTP/1.1 504"));
  EXPECT_TRUE(noticed_leaving());
}

TEST_F(HttpServerTest, KnowsAClientOfItsOwnUser) {
  EXPECT_THAT(Client(start()).send(post("/user", "")).read("\r\n\r\n"), StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpServerTest, LargeBodiesWaitForMemoryWhileSmallOnesOvertakeThem) {
  const int port = start({.small_handler_memory = 32 * kib, .large_body_memory = 10 * kib});
  std::list<Client> large;
  for (int i = 0; i < 8; ++i) {
    large.emplace_back(port).send(post("/large/held", std::string(5 * kib, 'x')));
  }
  while (held_ == 0) std::this_thread::yield();
  EXPECT_THAT(Client(port).send(post("/", "small")).read(">"), EndsWith("<small>"));
  EXPECT_EQ(held_, 1);
  large.pop_back();  // a client may leave while it waits
  release_.set_value();
  for (Client& client : large) EXPECT_THAT(client.read(">"), EndsWith("<large>"));
}

TEST_F(HttpServerTest, RefusesABodyThatCouldNeverFitUnlessTheLimitsAreProvisional) {
  const int port = start({.large_handler_memory = 320 * kib, .provisional = true});
  const std::string head = "POST /large HTTP/1.1\r\nContent-Length: 10241\r\n\r\n";
  EXPECT_THAT(Client(port).send(head).read(), StartsWith("HTTP/1.1 503"));
  server_->set_limits({.large_handler_memory = 320 * kib});
  const auto too_large = testing::AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("--max-memory"));
  EXPECT_THAT(Client(port).send(head).read(), testing::AllOf(too_large, HasSubstr("10240")));
  EXPECT_THAT(Client(port).send(post("/large", std::string(5 * kib, '['))).read(">"), too_large);
  EXPECT_THAT(Client(port).send(post("/large", std::string(10 * kib, 'x'))).read(">"),
              EndsWith("<large>"));
}

TEST_F(HttpServerTest, AStreamThatIsNotReadCannotPileUp) {
  Client stalled(start({.stream_memory = mib, .patience = 1000s, .patience_when_full = 1000s}));
  stalled.send(post("/endless", ""));
  released_.wait();
  EXPECT_LT(streamed_, 64 * mib);
  EXPECT_FALSE(stalled.read().ends_with("0\r\n\r\n"));
}

TEST(ServerLimits, TheSharesFitTheMemoryAndEachHoldsItsLargestClaim) {
  for (Bytes memory = ServerLimits::min_memory; memory < 4 * gib; memory += memory / 3) {
    const ServerLimits limits = ServerLimits::within(memory);
    const auto threads = static_cast<Bytes>(ServerLimits::handler_threads);
    EXPECT_LE(static_cast<Bytes>(limits.connections) * ServerLimits::memory_per_connection +
                  limits.head_memory + threads * limits.small_handler_memory +
                  limits.large_handler_memory + limits.small_body_memory +
                  limits.large_body_memory + limits.upload_memory + limits.reply_memory +
                  limits.stream_memory,
              memory);
    EXPECT_GE(limits.small_body_memory, limits.max_small_body());
    EXPECT_GE(limits.large_body_memory, 2 * limits.max_body());
    EXPECT_GE(limits.upload_memory, 2 * ServerLimits::memory_per_upload);
  }
}

TEST_F(HttpServerTest, NoticesAClientThatLeavesWhileNothingIsBeingSent) {
  Client(start()).send(post("/wait", "")).read("one\n\n\r\n");
  EXPECT_TRUE(noticed_leaving());
}

TEST_F(HttpServerTest, DropsAClientThatNeverFinishesItsRequest) {
  const int port = start({.patience = 100ms});
  EXPECT_EQ(Client(port).send("GET / HTT").read(), "");
  EXPECT_EQ(Client(port).send("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc").read(), "");
}

TEST_F(HttpServerTest, DropsAClientThatDoesNotReadWhenBuffersAreFull) {
  const int port = start({.stream_memory = mib, .patience = 1000s, .patience_when_full = 500ms});
  Client stalled(port);
  stalled.send(post("/flood", ""));
  EXPECT_TRUE(noticed_leaving());
  EXPECT_THAT(Client(port).send(post("/", "next")).read(">"), EndsWith("<next>"));
}

TEST_F(HttpServerTest, PastTheConnectionLimitOnlyQuickRoutesAnswer) {
  const int port = start({.connections = 3, .patience_when_full = 1000s});
  std::list<Client> idle;
  for (int i = 0; i < 3; ++i) idle.emplace_back(port);
  EXPECT_THAT(Client(port).send(post("/", "")).read(), StartsWith("HTTP/1.1 429"));
  EXPECT_THAT(Client(port).send(post("/quick", "")).read(), StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpServerTest, IdleClientsMakeRoomAtTheConnectionLimit) {
  const int port = start({.connections = 1, .patience = 1000s, .patience_when_full = 100ms});
  EXPECT_EQ(Client(port).read(), "");
}

TEST_F(HttpServerTest, RefusesAPortInUse) {
  const int port = start();
  EXPECT_THAT([&] { HttpServer("127.0.0.1", port, *this); },
              testing::ThrowsMessage<Refusal>(HasSubstr("in use")));
}

}  // namespace
}  // namespace spillway
