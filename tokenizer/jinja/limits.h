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

// The count is this thread's. `spend` refuses once it passes `max_work`.
void reset_work();
void spend(std::size_t work, std::size_t times = 1);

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
