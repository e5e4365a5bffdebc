#include "worker/weights/weights.h"

#include <algorithm>
#include <utility>

#include "model/read_rows.h"
#include "program/memory_layout.h"
#include "worker/weights/row_bands.h"

namespace spillway {
namespace {

Matrix shape(const Weight& weight, Precision precision) {
  const Precision held = weight.held(precision);
  return {nullptr, held.type, weight.rows, weight.columns, weight.columns, held.quantization};
}

// Calls `place(id, band, buffer)` for every band of these weights, on all threads.
void for_each_band(const Model& model, const std::vector<WeightId>& ids, Precision precision,
                   ThreadPool& pool, const auto& place) {
  std::vector<std::pair<WeightId, RowBand>> bands;
  for (const WeightId id : ids) {
    const Weight& weight = model.weights[id];
    for (const RowBand& band : row_bands(weight, weight.held(precision))) {
      bands.emplace_back(id, band);
    }
  }
  std::vector<std::vector<std::byte>> buffers(pool.size());
  pool.run(std::ssize(bands), [&](std::int64_t index, int thread) {
    place(bands[index].first, bands[index].second, buffers[thread]);
  });
}

}  // namespace

Weights::Weights(const Model& model, Precision precision, const RankPlan& plan, Device& device,
                 ThreadPool& pool, const std::filesystem::path& offload_folder)
    : model_(model),
      precision_(precision),
      device_(device),
      pool_(pool),
      on_host_(model.weights.size()) {
  std::vector<WeightId> on_device;
  std::vector<WeightId> on_host;
  std::vector<WeightId> on_disk;
  bool pages = false;
  for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
    paged_.push_back({shape(model.weights[id], precision)});
    const Tier tier = plan.tiers[id];
    if (tier == Tier::absent) continue;
    (tier == plan.device_tier() ? on_device : tier == Tier::disk ? on_disk : on_host).push_back(id);
    pages |= tier != plan.device_tier() && model.weights[id].use == Weight::Use::matrix;
  }
  // Allocate the ring first, while huge pages are left; then do whatever may refuse.
  if (pages) pager_.emplace(device, !on_disk.empty(), plan.page_bytes, plan.ring_pages);
  keep_on_disk(on_disk, offload_folder);
  keep_on_host(on_host);
  resident_ = load(on_device, precision);
  self_draft_weights_ = load(plan.self_draft_weights, self_draft_precision(precision));
}

void Weights::keep_on_disk(const std::vector<WeightId>& ids,
                           const std::filesystem::path& offload_folder) {
  std::vector<WeightId> copied;
  for (const WeightId id : ids) {
    const Weight& weight = model_.weights[id];
    const DirectFile& file = checkpoint_.add(weight.stored->file);
    if (weight.use != Weight::Use::matrix) continue;  // its rows are looked up in the checkpoint
    if (!pages_in_place(weight, precision_)) {
      copied.push_back(id);
      continue;
    }
    paged_[id].fetch = [this, &file, start = weight.stored->offset, row = shape_of(id).row_bytes()](
                           std::int64_t first, std::int64_t rows, std::byte* staging) {
      return checkpoint_.guard([&] { return file.read(start + first * row, rows * row, staging); });
    };
  }
  copies_.emplace(model_, copied, precision_, offload_folder, pool_);
  for (std::size_t index = 0; index < copied.size(); ++index) {
    paged_[copied[index]].fetch = [this, index](auto... range) {
      return checkpoint_.guard([&] { return (*copies_)[index].read(range...); });
    };
  }
}

void Weights::keep_on_host(const std::vector<WeightId>& ids) {
  Bytes total = 0;
  for (const WeightId id : ids) total += shape_of(id).bytes();
  host_memory_ = device_.allocate_host(total);
  std::byte* next = host_memory_.get();
  for (const WeightId id : ids) {
    on_host_[id] = std::exchange(next, next + shape_of(id).bytes());
    paged_[id].fetch = [this, id](std::int64_t first, std::int64_t /*rows*/,
                                  std::byte* /*staging*/) {
      return on_host_[id] + first * shape_of(id).row_bytes();
    };
  }
  for_each_band(model_, ids, precision_, pool_, [&](WeightId id, const RowBand& band, auto&) {
    read_held_rows(*band.weight, band.first, band.rows, band.held,
                   on_host_[id] + band.first * shape_of(id).row_bytes());
  });
}

Weights::OnDevice Weights::load(const std::vector<WeightId>& ids, Precision precision) {
  Bytes total = 0;
  for (const WeightId id : ids) total += resident_bytes(model_.weights[id], precision);
  OnDevice loaded{device_.allocate(total), std::vector<Matrix>(model_.weights.size())};
  std::byte* next = loaded.memory.get();
  for (const WeightId id : ids) {
    const Weight& weight = model_.weights[id];
    Matrix& matrix = loaded.matrices[id] = shape(weight, precision);
    matrix.data = std::exchange(next, next + resident_bytes(weight, precision));
    matrix.packed = weight.use == Weight::Use::matrix;
  }
  for_each_band(model_, ids, precision, pool_, [&](WeightId id, const RowBand& band, auto& buffer) {
    const Matrix& matrix = loaded.matrices[id];
    Matrix rows = matrix.row_range(0, band.rows);
    rows.data = band.read(buffer).data();
    if (matrix.packed) return device_.kernels().pack_weights(rows, matrix, band.first);
    device_.upload(Device::Queue::copy, matrix.at(band.first), rows.data, rows.bytes());
    device_.finish(Device::Queue::copy);
  });
  return loaded;
}

const Matrix* Weights::resident(WeightId id, bool draft) const {
  if (resident_.matrices[id].data) return &resident_.matrices[id];
  return draft && self_draft_weights_.matrices[id].data ? &self_draft_weights_.matrices[id]
                                                        : nullptr;
}

std::vector<std::byte> Weights::fetch_rows(WeightId id, std::span<const std::int32_t> rows,
                                           int offset) const {
  const Weight& weight = model_.weights[id];
  const Bytes row_bytes = shape_of(id).row_bytes();
  std::vector<std::byte> fetched(rows.size() * row_bytes);
  pool_.run(std::ssize(rows), [&](std::int64_t index, int /*thread*/) {
    const std::int64_t row = rows[index] + offset;
    std::byte* to = fetched.data() + index * row_bytes;
    if (on_host_[id]) {
      std::copy_n(on_host_[id] + row * row_bytes, row_bytes, to);
    } else {
      checkpoint_.guard([&] { read_held_rows(weight, row, 1, weight.held(precision_), to); });
    }
  });
  return fetched;
}

void Weights::expect(std::span<const WeightId> order) {
  std::vector<const PagedMatrix*> matrices;
  for (const WeightId id : order) matrices.push_back(&paged_[id]);
  pager_->expect(matrices);
}

void Weights::visit(WeightId id, bool draft, const std::function<void(Matrix, std::int64_t)>& use) {
  if (const Matrix* whole = resident(id, draft)) return use(*whole, 0);
  pager_->stream(paged_[id], use);
}

}  // namespace spillway
