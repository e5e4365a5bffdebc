#pragma once

namespace spillway {

enum class ExitStatus { done = 0, failed = 1, refused = 2, rows_failed = 3, drained = 75 };

}  // namespace spillway
