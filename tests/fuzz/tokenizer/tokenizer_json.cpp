// tokenizer.json, and whatever tokenizer it describes at work on a text.

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "../fuzz.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/unicode.h"

namespace spillway {
namespace {

struct Folder {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("fuzz-tokenizer-{}", getpid());

  Folder() { create_directories(path); }
  ~Folder() { remove_all(path); }
};

// Every streamed piece is UTF-8, and the pieces join to the whole.
void check_decoding(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  TextStream stream(tokenizer, {});
  std::string joined;
  const auto append = [&](const std::string& piece) {
    if (tokenizing::find_invalid_utf8(piece) != std::string::npos) std::abort();
    joined += piece;
  };
  for (const Token token : tokens) append(stream.push(token));
  append(stream.finish());
  if (joined != tokenizer.decode(tokens)) std::abort();
}

void check(std::string_view file) {
  static const Folder folder;
  // Truncating the old file instead would make some file systems wait for the disk.
  remove(folder.path / "tokenizer.json");
  std::ofstream(folder.path / "tokenizer.json") << file;
  const auto tokenizer = Tokenizer::load(folder.path);
  check_decoding(*tokenizer, {3, 9, 8, 7, 8, 6, 5, 4, 0, 1, 2, -1, 7, 100});
  check_decoding(*tokenizer, tokenizer->encode(" ab <s> abé 12\r\n\te\u0301ﬁ😀 ▁b's</s>a  "));
}

}  // namespace
}  // namespace spillway

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return spillway::fuzz(data, size, spillway::check);
}
