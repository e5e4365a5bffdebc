#include "worker/weights.h"

#include <algorithm>
#include <utility>

#include "planner/footprint.h"
#include "worker/paging/offload_store.h"
#include "worker/row_bands.h"

namespace spillway {
namespace {

// Calls `place(id, band, buffer)` for every band of these weights, on all threads.
void for_each_band(const Model& model, const std::vector<WeightId>& ids, DType type,
                   ThreadPool& pool, const auto& place) {
  std::vector<std::pair<WeightId, RowBand>> bands;
  for (const WeightId id : ids) {
    const Weight& weight = model.weights[id];
    for (const RowBand& band : row_bands(weight, weight.held_type(type))) {
      bands.emplace_back(id, band);
    }
  }
  std::vector<std::vector<std::byte>> buffers(pool.size());
  pool.run(std::ssize(bands), [&](std::int64_t index, int thread) {
    place(bands[index].first, bands[index].second, buffers[thread]);
  });
}

}  // namespace

Weights::Weights(const Model& model, DType type, const RankPlan& plan, Device& device,
                 ThreadPool& pool, const std::filesystem::path& offload_folder)
    : model_(model),
      type_(type),
      device_(device),
      pool_(pool),
      resident_(model.weights.size()),
      paged_(model.weights.size()) {
  std::vector<WeightId> on_device;
  std::vector<WeightId> on_host;
  std::vector<WeightId> on_disk;
  bool pages = false;
  for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
    const Tier tier = plan.tiers[id];
    if (tier == Tier::absent) continue;
    (tier == plan.device_tier() ? on_device : tier == Tier::disk ? on_disk : on_host).push_back(id);
    pages |= tier != plan.device_tier() && model.weights[id].use == Weight::Use::matrix;
  }
  keep_on_disk(on_disk, offload_folder);  // first, as it may refuse
  keep_on_host(on_host);
  keep_on_device(on_device);
  if (pages) {
    pager_.emplace(device, on_disk.empty() ? nullptr : &disk_, plan.page_bytes, plan.ring_pages);
  }
}

Matrix Weights::shape_of(WeightId id) const {
  const Weight& weight = model_.weights[id];
  return {nullptr, weight.held_type(type_), weight.rows, weight.columns};
}

void Weights::keep_on_disk(const std::vector<WeightId>& ids,
                           const std::filesystem::path& offload_folder) {
  std::vector<WeightId> matrices;
  for (const WeightId id : ids) {
    const Weight& weight = model_.weights[id];
    disk_.add(weight.stored->file);  // rows are looked up in the checkpoint itself
    if (weight.use == Weight::Use::matrix) matrices.push_back(id);
  }
  const auto extents = prepare_for_paging(model_, matrices, type_, offload_folder, pool_);
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    disk_.add(extents[i].file);
    paged_[matrices[i]] = {shape_of(matrices[i]), extents[i]};
  }
}

void Weights::keep_on_host(const std::vector<WeightId>& ids) {
  std::vector<Bytes> offsets(model_.weights.size());
  Bytes total = 0;
  for (const WeightId id : ids) offsets[id] = std::exchange(total, total + shape_of(id).bytes());
  host_memory_ = device_.allocate_host(total);
  for (const WeightId id : ids) paged_[id] = {shape_of(id), host_memory_.get() + offsets[id]};
  for_each_band(model_, ids, type_, pool_, [&](WeightId id, const RowBand& band, auto& /*buffer*/) {
    const Bytes at = offsets[id] + band.first * band.weight->columns * size_of(type_);
    read_rows(*band.weight, band.first, band.rows, type_, host_memory_.get() + at);
  });
}

void Weights::keep_on_device(const std::vector<WeightId>& ids) {
  Bytes total = 0;
  for (const WeightId id : ids) total += resident_bytes(model_.weights[id], type_);
  device_memory_ = device_.allocate(total);
  std::byte* next = device_memory_.get();
  for (const WeightId id : ids) {
    resident_[id] = shape_of(id);
    resident_[id].data = std::exchange(next, next + resident_bytes(model_.weights[id], type_));
    resident_[id].arranged = model_.weights[id].use == Weight::Use::matrix;
  }
  for_each_band(model_, ids, type_, pool_, [&](WeightId id, const RowBand& band, auto& buffer) {
    const Matrix& weight = resident_[id];
    const Matrix rows{band.read(buffer).data(), band.type, band.rows, weight.columns};
    if (weight.arranged) return device_.kernels().arrange(rows, weight, band.first);
    device_.upload(Device::Queue::copy, weight.at(band.first), rows.data, rows.bytes());
    device_.finish(Device::Queue::copy);
  });
}

std::vector<std::byte> Weights::fetch_rows(WeightId id, std::span<const std::int32_t> rows,
                                           int offset) const {
  const Weight& weight = model_.weights[id];
  const Bytes row_bytes = weight.columns * size_of(type_);
  const auto* on_host = std::get_if<const std::byte*>(&paged_[id].home);
  std::vector<std::byte> fetched(rows.size() * row_bytes);
  pool_.run(std::ssize(rows), [&](std::int64_t index, int /*thread*/) {
    const std::int64_t row = rows[index] + offset;
    std::byte* to = fetched.data() + index * row_bytes;
    if (!on_host) return disk_.guard([&] { read_rows(weight, row, 1, type_, to); });
    std::copy_n(*on_host + row * row_bytes, row_bytes, to);
  });
  return fetched;
}

void Weights::expect(std::span<const WeightId> order) {
  std::vector<const PagedMatrix*> matrices;
  for (const WeightId id : order) {
    if (!resident(id)) matrices.push_back(&paged_[id]);
  }
  pager_->expect(matrices);
}

void Weights::visit(WeightId id, const std::function<void(Matrix, std::int64_t)>& use) {
  if (resident(id)) return use(resident_[id], 0);
  pager_->stream(paged_[id], use);
}

}  // namespace spillway
