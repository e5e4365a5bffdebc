// Chat templates, parsed and then rendered.

#include "tokenizer/jinja/template.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "../fuzz.h"
#include "tokenizer/unicode.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace spillway;
  static const Json variables = parse_json(
      R"({"messages": [{"role": "system", "content": " Hi\n"}, {"role": "user", "content": "é😀"}],
          "call": {"name": "f", "arguments": {"days": 2, "at": [1.5, null, true]}},
          "bos_token": "<s>", "tools": null, "s": " a,é b "})",
      "the variables");
  return fuzz(data, size, [](std::string_view source) {
    const std::string text = jinja::Template(source).render(variables);
    if (tokenizing::find_invalid_utf8(text) != std::string::npos) std::abort();
  });
}
