// Lets the Python tests ask the tokenizer: one JSON question a line on stdin, one answer on stdout.
//
//   tokenize [FOLDER]
//
// {"encode": TEXT, ...EncodeOptions}   ids
// {"decode": IDS, "skip": true}        text
// {"stream": IDS, "prompt": IDS}       the pieces of text, one for each id and a last one
// {"chat": MESSAGES}                   ids
// {"template": JINJA, "with": OBJECT}  text
// {"sentences": TEXT}                  its sentences
// {"time": TEXTS}                      processor seconds to encode them all
// {"load": true}                       processor seconds to load
// {"memory": QUESTION}                 heap bytes at the peak of `encode`, `template` or `load`,
//                                      and those that its result holds
//
// A refusal is answered with {"error": MESSAGE}.

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tokenizer/jinja/template.h"
#include "tokenizer/sentences.h"
#include "tokenizer/text_stream.h"

namespace {

std::size_t heap_bytes = 0;
std::size_t peak_heap_bytes = 0;

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  void* block = std::malloc(size);
  heap_bytes += malloc_usable_size(block);
  peak_heap_bytes = std::max(peak_heap_bytes, heap_bytes);
  return block;
}

void* operator new(std::size_t size) {
  if (void* block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  heap_bytes -= malloc_usable_size(block);
  std::free(block);
}

void operator delete(void* block, std::size_t) noexcept { operator delete(block); }

namespace spillway {
namespace {

using Tokens = std::vector<Token>;

double seconds_for(const auto& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

Json memory_for(const auto& work) {
  const std::size_t before = peak_heap_bytes = heap_bytes;
  try {
    const auto result = work();
    const std::size_t peak = peak_heap_bytes - before;
    const std::size_t held = heap_bytes - before;
    return {{"peak", peak}, {"held", held}};
  } catch (const Refusal& refusal) {
    const std::size_t peak = peak_heap_bytes - before;
    return {{"peak", peak}, {"error", refusal.what()}};
  }
}

Json measure_memory(const char* folder, const Json& question) {
  if (question.contains("load")) return memory_for([&] { return Tokenizer::load(folder); });
  if (question.contains("template")) {
    const jinja::Template chat(question["template"].get<std::string>());
    return memory_for([&] { return chat.render(question["with"]); });
  }
  static const auto tokenizer = Tokenizer::load(folder);
  const auto& text = question["encode"].get_ref<const std::string&>();
  return memory_for([&] { return tokenizer->encode(text); });
}

Json stream(const Tokenizer& tokenizer, const Json& question) {
  TextStream stream(tokenizer, question.value("prompt", Tokens()));
  Json pieces;
  for (const Token token : question["stream"].get<Tokens>()) pieces.push_back(stream.push(token));
  pieces.push_back(stream.finish());
  return pieces;
}

double time_encoding(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  return seconds_for([&] {
    for (const std::string& text : texts) tokenizer.encode(text);
  });
}

Json answer(const char* folder, const Json& question) {
  if (question.contains("memory")) return measure_memory(folder, question["memory"]);
  if (question.contains("template")) {
    return jinja::Template(question["template"].get<std::string>()).render(question["with"]);
  }
  if (question.contains("sentences")) {
    return split_sentences(question["sentences"].get_ref<const std::string&>());
  }
  if (question.contains("load")) return seconds_for([&] { Tokenizer::load(folder); });
  static const auto tokenizer = Tokenizer::load(folder);
  if (!tokenizer) refuse("{} holds no tokenizer", folder);
  if (question.contains("chat")) return tokenizer->encode_chat(question["chat"]);
  if (question.contains("stream")) return stream(*tokenizer, question);
  if (question.contains("time")) return time_encoding(*tokenizer, question["time"]);
  if (question.contains("decode")) {
    return tokenizer->decode(question["decode"].get<Tokens>(), question.value("skip", true));
  }
  return tokenizer->encode(question["encode"].get<std::string>(),
                           {.add_special_tokens = question.value("add_special_tokens", true),
                            .source_lang = question.value("source_lang", ""),
                            .target_lang = question.value("target_lang", "")});
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) try {
  using spillway::Json;
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << spillway::answer(argc > 1 ? argv[1] : ".", Json::parse(line)) << '\n';
    } catch (const spillway::Refusal& refusal) {
      std::cout << Json{{"error", refusal.what()}} << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
