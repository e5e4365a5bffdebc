#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/types.h"
#include "model/hub/settings.h"

namespace spillway {

// HTTP to the Hub. The token goes to the endpoint only, never to a host that it redirects to.
class HubClient {
 public:
  struct Reply {
    long status = 0;
    std::string failure;                         // empty on success
    std::map<std::string, std::string> headers;  // by lower-case name
    std::chrono::seconds retry_after{0};         // as the server asks

    // Whether the same request might succeed a moment later.
    bool may_pass() const {
      return status < 400 || status == 408 || status == 429 || status >= 500;
    }
    bool is_denied() const { return status == 401 || status == 403; }
  };
  struct Range {
    Bytes offset = 0;
    Bytes size = 0;  // 0 for all the rest
  };
  // Takes part of a file's body, and the offset of that part.
  using Sink = std::function<void(Bytes offset, std::string_view bytes)>;

  explicit HubClient(const HubSettings& settings);
  ~HubClient();

  const std::string& endpoint() const { return endpoint_; }

  // Stops at the redirect to a large file's storage, where the Hub has said all that it knows.
  Reply head(const std::string& path);
  // Asks for part of the body. A server is free to send all of it instead.
  Reply get(const std::string& path, Range range, const Sink& sink);

  static std::string escape(std::string_view segment);

 private:
  Reply request(const std::string& path, Range range, const Sink* sink);

  struct Handles;
  std::string endpoint_;
  std::unique_ptr<Handles> handles_;
};

}  // namespace spillway
