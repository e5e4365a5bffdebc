// The only file that sees Beast, which is slow to compile.
#include "server/wire.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.h"

namespace spillway {
namespace {

namespace http = boost::beast::http;

std::string text_of(boost::beast::string_view view) { return {view.data(), view.size()}; }

std::string head_with(const HttpReply& reply, std::string_view framing, bool keep_alive) {
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n{}{}",
      reply.status, text_of(http::obsolete_reason(http::int_to_status(reply.status))),
      reply.content_type, framing, keep_alive ? "" : "Connection: close\r\n");
  for (const auto& [name, value] : reply.headers) head += fmt::format("{}: {}\r\n", name, value);
  return head += "\r\n";
}

std::string framed(const std::string& event, bool as_chunk) {
  return as_chunk ? fmt::format("{:x}\r\n{}\r\n", event.size(), event) : event;
}

}  // namespace

struct RequestParser::Beast : http::request_parser<http::string_body> {};

RequestParser::RequestParser(Bytes head_limit)
    : head_limit_(head_limit), beast_(std::make_unique<Beast>()) {
  beast_->header_limit(head_limit);
  beast_->body_limit(std::numeric_limits<std::uint64_t>::max());  // each route has its own
}

RequestParser::~RequestParser() = default;

bool RequestParser::read(std::string& input) {
  boost::system::error_code error;
  const bool in_head = !has_head();
  const std::size_t used = beast_->put(boost::asio::buffer(input), error);
  if (in_head) {
    constexpr Bytes per_field = 160;
    const std::string_view head(input.data(), used);
    head_memory_ += 2 * std::ssize(head) + per_field * std::ranges::count(head, '\n');
  }
  input.erase(0, used);
  if (error == http::error::header_limit) {
    throw HttpError(431, fmt::format("the head is over {} bytes", head_limit_));
  }
  if (error && error != http::error::need_more) refuse("malformed HTTP: {}", error.message());
  return used > 0;
}

bool RequestParser::has_head() const { return beast_->is_header_done(); }

bool RequestParser::done() const { return beast_->is_done(); }

HttpRequest RequestParser::head() const {
  const auto& message = beast_->get();
  const std::string target = text_of(message.target());
  const std::size_t mark = std::min(target.find('?'), target.size());
  HttpRequest head{.method = wants_reply_body() ? text_of(message.method_string()) : "GET",
                   .path = target.substr(0, mark),
                   .query = target.substr(std::min(mark + 1, target.size()))};
  for (const auto& field : message) {
    head.headers[boost::to_lower_copy(text_of(field.name_string()))] = text_of(field.value());
  }
  return head;
}

bool RequestParser::keeps_alive() const { return reads_chunks() && beast_->get().keep_alive(); }

bool RequestParser::reads_chunks() const { return beast_->get().version() >= 11; }

bool RequestParser::sends_chunks() const { return beast_->chunked(); }

bool RequestParser::wants_reply_body() const { return beast_->get().method() != http::verb::head; }

std::uint64_t RequestParser::stated_length() const { return beast_->content_length().value_or(0); }

Bytes RequestParser::body_size() const { return std::ssize(beast_->get().body()); }

std::string RequestParser::take_body() { return std::exchange(beast_->get().body(), {}); }

std::string reply_head(const HttpReply& reply, Bytes body_size, bool keep_alive) {
  return head_with(reply, fmt::format("Content-Length: {}\r\n", body_size), keep_alive);
}

std::string events_head(bool chunked, bool keep_alive) {
  return head_with({.content_type = "text/event-stream", .headers = {{"X-Accel-Buffering", "no"}}},
                   chunked ? "Transfer-Encoding: chunked\r\n" : "", keep_alive);
}

std::string event_bytes(std::string_view data, bool chunked) {
  return framed(fmt::format("data: {}\n\n", data), chunked);
}

std::string comment_bytes(bool chunked) { return framed(": keep-alive\n\n", chunked); }

std::string_view events_end(bool chunked) { return chunked ? "0\r\n\r\n" : ""; }

}  // namespace spillway
