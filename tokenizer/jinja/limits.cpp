#include "tokenizer/jinja/limits.h"

#include "base/error.h"

namespace spillway::jinja {
namespace {

thread_local std::size_t work_left = max_work;
thread_local int running_depth = 0;

}  // namespace

void reset_work() { work_left = max_work; }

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
