#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"

namespace spillway::jinja {

// The Jinja that chat templates use, set up as transformers does. Whatever it does not know, and
// whatever passes limits.h, is refused. Thread-safe.
class Template {
 public:
  explicit Template(std::string_view source);

  // `variables` is an object.
  std::string render(const Json& variables) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace spillway::jinja
