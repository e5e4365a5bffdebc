#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/message.h"

namespace spillway {

using Form = std::multimap<std::string, std::string, std::less<>>;

// "a=1&b=x+y%21", as in a query.
Form parse_urlencoded(std::string_view text);

// A body in either encoding, by its Content-Type.
Form parse_form(const HttpRequest& request);

struct FormPart {
  int index = 0;
  std::string name;
  std::optional<std::string> filename;
};

// Parses streamed multipart/form-data in constant memory. Refuses what is malformed.
class MultipartReader {
 public:
  // Called at least once for each part.
  using Sink = std::function<void(const FormPart& part, std::string_view chunk)>;

  MultipartReader(std::string_view content_type, Sink sink);

  void feed(std::string_view bytes);
  void finish() const;

 private:
  enum class Place { content, part_head, end };

  bool read_content(std::string_view& rest);
  bool read_part_head(std::string_view& rest);

  std::string delimiter_;
  Sink sink_;
  Place place_ = Place::content;
  std::optional<FormPart> part_;  // none before the first
  std::string unread_ = "\r\n";   // the first delimiter needs no line break before it
};

}  // namespace spillway
