#include "tokenizer/jinja/limits.h"

#include <cstdint>

#include "base/error.h"

namespace spillway::jinja {
namespace {

thread_local std::size_t work_left = max_work;
thread_local std::int64_t memory_held = 0;
thread_local std::int64_t max_memory = INT64_MAX;
thread_local int running_depth = 0;

}  // namespace

void reset_work() {
  work_left = max_work;
  memory_held = 0;
  max_memory = INT64_MAX;
}

void limit_memory() { max_memory = memory_held * max_memory_per_input_byte + max_fixed_memory; }

void require_memory(std::size_t bytes, std::size_t times) {
  const std::size_t room = static_cast<std::size_t>(max_memory) - memory_held;
  if (times > 0 && bytes > room / times)
    refuse("it takes more working memory than the limit allows");
}

Held::Held(std::size_t bytes) : bytes_(bytes) {
  require_memory(bytes);
  memory_held += static_cast<std::int64_t>(bytes);
}

Held::~Held() { memory_held -= static_cast<std::int64_t>(bytes_); }

void spend(std::size_t work, std::size_t times) {
  if (times > 0 && work > work_left / times) refuse("it takes more work than the limit allows");
  work_left -= work * times;
}

Nested::Nested(int& depth, int limit) : depth_(depth) {
  if (depth == limit) refuse("it nests deeper than {} levels", limit);
  ++depth;
}

Nested step() {
  spend(step_work);
  return {running_depth, max_running_nesting};
}

}  // namespace spillway::jinja
