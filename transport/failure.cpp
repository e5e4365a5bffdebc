#include "transport/failure.h"

#include <new>

#include "base/error.h"

namespace spillway {

void Failure::raise() const {
  if (refused) throw Refusal(reason);
  throw std::runtime_error(reason);
}

std::optional<Failure> failure_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Refusal& refusal) {
    return Failure{refusal.what(), true};
  } catch (const std::bad_alloc&) {
    return Failure{"out of memory; give --max-memory a smaller budget"};
  } catch (const std::exception& error) {
    return Failure{error.what()};
  }
}

}  // namespace spillway
