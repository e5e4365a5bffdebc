#include "model/hub/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cstdlib>
#include <exception>

#include "base/error.h"

namespace spillway {
namespace {

constexpr long connect_seconds = 10;

// One request's state, for libcurl's callbacks. They stop the transfer by returning 0.
struct Transfer {
  CURL* curl;
  const HubClient::Sink* sink;
  Bytes asked_offset;
  Bytes received = 0;
  bool has_enough = false;
  HubClient::Reply reply;
  std::exception_ptr thrown;

  static std::size_t on_header(char* data, std::size_t, std::size_t size, Transfer* self) {
    const std::string line = boost::trim_copy(std::string(data, size));
    auto& headers = self->reply.headers;
    if (line.starts_with("HTTP/")) headers.clear();
    if (const auto colon = line.find(':'); colon != std::string::npos) {
      headers[boost::to_lower_copy(line.substr(0, colon))] =
          boost::trim_copy(line.substr(colon + 1));
    }
    self->has_enough = line.empty() && !self->sink && headers.contains("x-linked-etag") &&
                       headers.contains("x-linked-size");
    return self->has_enough ? 0 : size;
  }

  static std::size_t on_body(char* data, std::size_t, std::size_t size, Transfer* self) {
    try {
      const Bytes start = self->status() == 206 ? self->asked_offset : 0;
      (*self->sink)(start + self->received, {data, size});
      self->received += static_cast<Bytes>(size);
      return size;
    } catch (...) {
      self->thrown = std::current_exception();
      return 0;
    }
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  // The Hub says when an exhausted quota is renewed as `RateLimit: "api";r=0;t=55`.
  std::chrono::seconds retry_after() const {
    constexpr std::string_view exhausted = ";r=0;t=";
    if (const auto limit = reply.headers.find("ratelimit"); limit != reply.headers.end()) {
      const std::string text = boost::erase_all_copy(limit->second, " ");
      if (const auto at = text.find(exhausted); at != std::string::npos) {
        return std::chrono::seconds(std::strtol(text.c_str() + at + exhausted.size(), nullptr, 10));
      }
    }
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    return std::chrono::seconds(seconds);
  }
};

}  // namespace

struct HubClient::Handles {
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
};

HubClient::HubClient(const HubSettings& settings)
    : endpoint_(settings.endpoint), handles_(std::make_unique<Handles>()) {
  CURL* curl = handles_->curl.get();
  if (!curl) fail("cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "spillway");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
#endif
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512 * kib);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, connect_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings.stall_seconds);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_body);
  if (!settings.certificates.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings.certificates.c_str());
  }

  const std::string bearer = boost::trim_copy(settings.token);
  if (bearer.empty()) return;
  if (!std::ranges::all_of(bearer, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    refuse("the Hugging Face token holds a space or a control character");
  }
  // libcurl withholds credentials when a redirect changes the host, the port or the protocol.
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, bearer.c_str());
}

HubClient::~HubClient() = default;

HubClient::Reply HubClient::head(const std::string& path) { return request(path, {}, nullptr); }

HubClient::Reply HubClient::get(const std::string& path, Range range, const Sink& sink) {
  return request(path, range, &sink);
}

HubClient::Reply HubClient::request(const std::string& path, Range range, const Sink* sink) {
  CURL* curl = handles_->curl.get();
  Transfer transfer{curl, sink, range.offset};
  std::string bytes = fmt::format("{}-", range.offset);
  if (range.size > 0) bytes += std::to_string(range.offset + range.size - 1);
  curl_easy_setopt(curl, CURLOPT_URL, (endpoint_ + path).c_str());
  curl_easy_setopt(curl, sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_RANGE, bytes == "0-" ? nullptr : bytes.c_str());
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode result = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);

  Reply& reply = transfer.reply;
  reply.status = transfer.status();
  if (reply.status >= 400) {
    reply.failure = fmt::format("HTTP {}", reply.status);
    reply.retry_after = transfer.retry_after();
  } else if (result != CURLE_OK && !transfer.has_enough) {
    reply.failure = curl_easy_strerror(result);
  }
  return reply;
}

std::string HubClient::escape(std::string_view segment) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, segment.data(), static_cast<int>(segment.size())), curl_free);
  return escaped.get();
}

}  // namespace spillway
