#include "worker/weights/pager.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "program/memory_layout.h"

namespace spillway {
namespace {

// Enough large reads at once to keep an SSD's queue full.
constexpr int max_readers = 3;

}  // namespace

Pager::Pager(Device& device, bool from_disk, Bytes page_bytes, int ring_pages)
    : device_(device),
      page_bytes_(page_bytes / disk_alignment * disk_alignment),
      device_ring_(device.allocate(page_bytes_ * ring_pages)),
      staging_ring_(device.shares_host_memory() || !from_disk
                        ? device_ring_
                        : device.allocate_host(page_bytes_ * ring_pages)),
      frames_(ring_pages) {
  // Huge pages run out as memory fills, and direct reads into small ones are a third slower.
  if (device.shares_host_memory()) {
    std::fill_n(device_ring_.get(), page_bytes_ * ring_pages, std::byte{});
  }
  for (int i = 0; i < ring_pages; ++i) {
    frames_[i] = {device_ring_.get() + i * page_bytes_, staging_ring_.get() + i * page_bytes_};
    free_.push_back(&frames_[i]);
  }
  for (int i = 0; i < std::min(ring_pages, from_disk ? max_readers : 1); ++i) {
    readers_.emplace_back([this](const std::stop_token& stop) { read_pages(stop); });
  }
}

Pager::~Pager() {
  for (auto& reader : readers_) reader.request_stop();
  readers_.clear();
  // Copies and kernels still queued use the rings.
  for (const Frame& frame : frames_) {
    if (frame.filled) frame.filled->wait_on_host();
    if (frame.used) frame.used->wait_on_host();
  }
}

// Whole tiles, evenly sized, since a short last page would leave threads idle.
std::int64_t Pager::page_rows(const Matrix& shape) const {
  const std::int64_t room = (page_bytes_ - disk_alignment) / shape.row_bytes();
  if (room >= shape.rows) return shape.rows;
  if (room < tile_rows) fail("a page of {} bytes cannot hold {} rows", page_bytes_, tile_rows);
  const std::int64_t pages = divide_up(shape.rows, room / tile_rows * tile_rows);
  return round_up(divide_up(shape.rows, pages), tile_rows);
}

void Pager::expect(std::span<const PagedMatrix* const> order) {
  const std::scoped_lock lock(mutex_);
  std::size_t index = 0;
  for (const PagedMatrix* matrix : order) {
    const Matrix& shape = matrix->shape;
    const std::int64_t max_rows = page_rows(shape);
    for (std::int64_t first = 0; first < shape.rows; first += max_rows, ++index) {
      if (index < expected_.size()) {
        if (expected_[index]->matrix == matrix && expected_[index]->first_row == first) continue;
        drop_from(index);
      }
      const Matrix rows = shape.row_range(0, std::min(max_rows, shape.rows - first));
      expected_.push_back(std::make_shared<Page>(Page{matrix, first, rows}));
    }
  }
  drop_from(index);
  readable_.notify_all();
}

void Pager::drop_from(std::size_t index) {
  for (; begun_ > index; --begun_) {
    Page& page = *expected_[begun_ - 1];
    page.abandoned = true;  // if it is still being read, its reader frees the frame
    if (page.rows.data) free_.push_back(page.frame);
  }
  expected_.resize(index);
}

void Pager::stream(const PagedMatrix& matrix,
                   const std::function<void(Matrix, std::int64_t)>& use) {
  for (std::int64_t done = 0; done < matrix.shape.rows;) {
    std::unique_lock lock(mutex_);
    if (expected_.empty() || expected_.front()->matrix != &matrix) {
      fail("the pager was asked for a matrix out of turn");
    }
    const std::shared_ptr<Page> page = expected_.front();
    const auto start = std::chrono::steady_clock::now();
    arrived_.wait(lock, [&] { return page->rows.data || error_; });
    waited_seconds_ +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (error_) std::rethrow_exception(error_);
    lock.unlock();

    device_.wait(Device::Queue::compute, page->frame->filled);
    use(page->rows, page->first_row);
    page->frame->used = device_.record(Device::Queue::compute);
    done += page->rows.rows;

    lock.lock();
    expected_.pop_front();
    --begun_;
    free_.push_back(page->frame);
    readable_.notify_one();
  }
}

void Pager::read_pages(const std::stop_token& stop) try {
  std::unique_lock lock(mutex_);
  const auto can_read = [&] { return begun_ < expected_.size() && !free_.empty(); };
  while (readable_.wait(lock, stop, can_read) && !stop.stop_requested()) {
    const std::shared_ptr<Page> page = expected_[begun_++];
    // The frame freed longest ago, which the device is least likely to be using still.
    page->frame = free_.front();
    free_.erase(free_.begin());
    lock.unlock();
    std::byte* const data = fill(*page->frame, *page);
    lock.lock();
    page->rows.data = data;
    if (page->abandoned) free_.push_back(page->frame);
    arrived_.notify_one();
  }
} catch (...) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = std::current_exception();
  arrived_.notify_one();
}

std::byte* Pager::fill(Frame& frame, const Page& page) {
  // The last copy out of the staging buffer, which only weights on disk have.
  if (frame.filled && frame.staging != frame.device) frame.filled->wait_on_host();
  std::byte* const from = page.matrix->fetch(page.first_row, page.rows.rows, frame.staging);
  if (device_.shares_host_memory()) return from;
  device_.wait(Device::Queue::copy, frame.used);
  device_.upload(Device::Queue::copy, frame.device, from, page.rows.bytes());
  frame.filled = device_.record(Device::Queue::copy);
  return frame.device;
}

}  // namespace spillway
