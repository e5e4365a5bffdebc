#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/types.h"
#include "server/message.h"

// Parses and serialises HTTP/1.1, without any I/O.
namespace spillway {

// Parses one request incrementally.
class RequestParser {
 public:
  explicit RequestParser(Bytes head_limit);
  ~RequestParser();

  // Removes what it can use from the front of `input`, pausing at the end of the head, and returns
  // whether that was anything. Throws 400 or 431.
  bool read(std::string& input);
  bool has_head() const;
  bool done() const;

  // Roughly the memory that the head read so far takes, copies included.
  Bytes head_memory() const { return head_memory_; }

  // These need the head.
  HttpRequest head() const;
  bool keeps_alive() const;
  bool reads_chunks() const;  // whether the client accepts chunked encoding
  bool sends_chunks() const;
  bool wants_reply_body() const;
  std::uint64_t stated_length() const;  // 0 if there is none

  // What has been read of the body and not taken.
  Bytes body_size() const;
  std::string take_body();

 private:
  struct Beast;
  Bytes head_limit_;
  Bytes head_memory_ = 0;
  std::unique_ptr<Beast> beast_;
};

std::string reply_head(const HttpReply& reply, Bytes body_size, bool keep_alive);

// Server-sent events go in chunks, by which a client can tell their end from a broken connection.
// For HTTP/1.0, closing the connection marks it.
std::string events_head(bool chunked, bool keep_alive);
std::string event_bytes(std::string_view data, bool chunked);
std::string comment_bytes(bool chunked);  // which clients skip
std::string_view events_end(bool chunked);

}  // namespace spillway
