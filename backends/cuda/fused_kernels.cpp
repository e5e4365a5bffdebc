#include "backends/cuda/fused_kernels.h"

#include <array>
#include <bit>

#include "backends/aten/tensors.h"

namespace spillway {

// Each query reads its keys by itself, which suits one token, a source's beams or a short draft.
bool decodes(const Attend& attend, const QueryGroup& group) {
  return group.rows <= 8 && attend.cache.head_size <= fused::largest_head_size;
}

std::vector<std::int32_t> decoding_queries(const Attend& attend) {
  std::vector<std::int32_t> table;
  for (const QueryGroup& group : *attend.groups) {
    for (int row = 0; decodes(attend, group) && row < group.rows; ++row) {
      const int position = group.first_position + row;
      const fused::Query query{group.first_row + row, position, group.first_key,
                               attend.window ? std::max(0, position + 1 - attend.window) : 0,
                               attend.causal ? position + 1 : group.keys};
      const auto fields = std::bit_cast<std::array<std::int32_t, query_fields>>(query);
      table.insert(table.end(), fields.begin(), fields.end());
    }
  }
  return table;
}

// Two blocks per multiprocessor hide each other's memory latency.
FusedKernels::FusedKernels(const TorchDevice& torch, const GpuTraits& gpu)
    : BatchedKernels(torch.device, torch.piece, gpu.ampere),
      scratch_(at::empty({2 * gpu.multiprocessors, sizeof(fused::PartialSum)},
                         at::device(torch.device).dtype(at::kByte))) {}

void FusedKernels::complete(const Matmul& op, const at::Tensor& sums) {
  fused::complete(op, sums.contiguous().const_data_ptr<float>());
}

void FusedKernels::normalize(const Normalization& normalization) {
  fused::normalize(normalization);
}

void FusedKernels::rope(const Matrix& heads, const Matrix& cos_sin) { fused::rope(heads, cos_sin); }

void FusedKernels::store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                            const KvCache& cache) {
  fused::store_kv(keys_and_values, slots, cache);
}

void FusedKernels::attend(const Attend& attend) {
  if (attend.cache.head_size > fused::largest_head_size) return BatchedKernels::attend(attend);
  const Division& division = divisions_.find({attend.causal, attend.window, *attend.groups}, [&] {
    Division made{to_device(device(), decoding_queries(attend)), *attend.groups};
    std::erase_if(made.prefilling, [&](const QueryGroup& group) { return decodes(attend, group); });
    return made;
  });
  decode(attend, static_cast<const fused::Query*>(division.queries.const_data_ptr()),
         division.queries.numel() / query_fields);
  if (division.prefilling.empty()) return;
  Attend rest = attend;
  rest.groups = &division.prefilling;
  BatchedKernels::attend(rest);
}

void FusedKernels::decode(const Attend& attend, const fused::Query* queries, std::int64_t count) {
  fused::attend(attend, queries, count,
                {static_cast<fused::PartialSum*>(scratch_.data_ptr()), scratch_.size(0)});
}

}  // namespace spillway
