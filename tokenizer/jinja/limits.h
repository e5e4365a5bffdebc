#pragma once

#include <cstddef>

// A template comes with a downloaded checkpoint, so it gets bounded time, memory and stack.
namespace spillway::jinja {

constexpr std::size_t max_source_size = 1 << 20;
constexpr std::size_t max_lexemes_in_tag = 2000;
constexpr int max_source_nesting = 64;    // blocks and brackets
constexpr int max_value_nesting = 80;     // lists and dicts
constexpr int max_running_nesting = 600;  // operations under way, through macro calls too

// Work is counted in bytes made or read; an operation or a list item counts as `step_work`.
constexpr std::size_t max_work = std::size_t{1} << 28;
constexpr std::size_t step_work = 64;

// The values alive at one time, with the text written so far, may take this much memory.
constexpr std::size_t max_memory_per_input_byte = 12;
constexpr std::size_t max_fixed_memory = 4 << 20;

// The counts are this thread's. `spend` refuses once it passes `max_work`.
void reset_work();
void spend(std::size_t work, std::size_t times = 1);

// Takes what is held now as the input, and from here on refuses memory out of proportion to it.
void limit_memory();

// Refuses unless this many more bytes fit.
void require_memory(std::size_t bytes, std::size_t times = 1);

// Counts memory while it lives.
class Held {
 public:
  explicit Held(std::size_t bytes);
  Held(const Held&) = delete;
  ~Held();

 private:
  std::size_t bytes_;
};

// Counts one level in `depth` while it lives.
class Nested {
 public:
  Nested(int& depth, int limit);
  Nested(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

// Counts one operation under way.
Nested step();

}  // namespace spillway::jinja
