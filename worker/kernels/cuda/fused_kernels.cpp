#include "worker/kernels/cuda/fused_kernels.h"

#include "worker/kernels/cuda/fused.h"

namespace spillway {
namespace {

// Each query reads its keys by itself, which suits one token, a source's beams or a short draft.
constexpr int most_decoding_rows = 8;

constexpr std::int64_t query_fields = sizeof(fused::Query) / sizeof(std::int32_t);

}  // namespace

void FusedKernels::complete(const Product& product, const at::Tensor& sums) {
  fused::complete(product, sums.contiguous().const_data_ptr<float>());
}

void FusedKernels::normalize(const Normalization& normalization) {
  fused::normalize(normalization);
}

void FusedKernels::rotate(const Matrix& heads, const Matrix& turns) { fused::rotate(heads, turns); }

void FusedKernels::remember(const Matrix& keys_and_values, const std::int32_t* slots,
                            const Cache& cache) {
  fused::remember(keys_and_values, slots, cache);
}

void FusedKernels::attend(const Attend& attend) {
  if (attend.cache.head_size > fused::largest_head_size) return BatchedKernels::attend(attend);
  const Division& division = divisions_.find({attend.causal, attend.window, *attend.groups},
                                             [&] { return divide(attend); });
  fused::attend(attend, static_cast<const fused::Query*>(division.queries.const_data_ptr()),
                division.queries.numel() / query_fields);
  if (division.prefilling.empty()) return;
  Attend rest = attend;
  rest.groups = &division.prefilling;
  BatchedKernels::attend(rest);
}

FusedKernels::Division FusedKernels::divide(const Attend& attend) const {
  Division division;
  std::vector<fused::Query> queries;
  for (const QueryGroup& group : *attend.groups) {
    if (group.rows > most_decoding_rows) {
      division.prefilling.push_back(group);
      continue;
    }
    for (int row = 0; row < group.rows; ++row) {
      const int position = group.first_position + row;
      queries.push_back({group.first_row + row, position, group.first_key,
                         attend.window ? std::max(0, position + 1 - attend.window) : 0,
                         attend.causal ? position + 1 : group.keys});
    }
  }
  division.queries = to_device(
      {reinterpret_cast<const std::int32_t*>(queries.data()), queries.size() * query_fields});
  return division;
}

}  // namespace spillway
