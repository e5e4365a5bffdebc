#pragma once

#include <string>
#include <string_view>

#include "server/message.h"

namespace spillway {

class Access {
 public:
  // An empty key is none. Refuses an address that others can reach, unless there is a key or
  // `no_auth` waives it.
  Access(const std::string& host, std::string key, bool no_auth);

  // 403 for a request that a web page from elsewhere made.
  void check_origin(const HttpRequest& head) const;

  // Whether the Authorization header has the key, or none is needed.
  bool has_key(const HttpRequest& head) const;

  // 401 unless the key is in the Authorization header, or is `offered` in some other way.
  void check_key(const HttpRequest& head, std::string_view offered = {}) const;

  // Stored files and batches are for those with the key, or else for the server's own user.
  bool may_use_storage(const HttpRequest& head) const;

 private:
  bool is_own_name(std::string_view authority) const;

  std::string host_;
  std::string key_;
  bool no_auth_;
};

}  // namespace spillway
