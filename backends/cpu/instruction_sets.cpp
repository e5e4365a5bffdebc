#include "backends/cpu/instruction_sets.h"

namespace spillway {

#ifdef __x86_64__

namespace avx512_bf16 {
std::unique_ptr<Kernels> make_kernels(ThreadPool& pool);
}
namespace avx512 {
std::unique_ptr<Kernels> make_kernels(ThreadPool& pool);
}
namespace avx2 {
std::unique_ptr<Kernels> make_kernels(ThreadPool& pool);
}

std::vector<InstructionSet> runnable_instruction_sets() {
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c");
  const bool has_avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  std::vector<InstructionSet> sets;
  if (has_avx512 && __builtin_cpu_supports("avx512bf16")) {
    sets.push_back({"avx512-bf16", avx512_bf16::make_kernels});
  }
  if (has_avx512) sets.push_back({"avx512", avx512::make_kernels});
  if (has_avx2) sets.push_back({"avx2", avx2::make_kernels});
  return sets;
}

#else

std::vector<InstructionSet> runnable_instruction_sets() { return {}; }

#endif

}  // namespace spillway
