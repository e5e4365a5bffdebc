#include "runtime/claim_gpu.h"

#include <cstdlib>

#include "backends/device_check.h"
#include "base/log.h"
#include "runtime/sharing.h"

namespace spillway {

std::vector<Gpu> usable_gpus() { return cuda_version().empty() ? std::vector<Gpu>() : find_gpus(); }

std::optional<Gpu> claim_gpu(Transport& transport) {
  std::vector<Gpu> seen;
  together(transport, [&] {
    if (cuda_version().empty() && !find_gpus().empty()) {
      warn("computing on the CPU, since this Spillway was built without CUDA");
    }
    seen = usable_gpus();
  });
  const char* share = std::getenv("SPILLWAY_SHARE_GPUS");
  std::optional<Gpu> own = assign_gpus(from_all_ranks(transport, seen),
                                       share && std::string_view(share) == "1")[transport.rank()];
  together(transport, [&] {
    if (own) own->free = free_memory_of(*own);
  });
  return own;
}

}  // namespace spillway
