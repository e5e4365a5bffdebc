#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "backends/device.h"

namespace spillway {

// A matrix that is not on the device: on disk, or in host memory beside a GPU.
struct PagedMatrix {
  Matrix shape;  // without data
  // Returns where these rows are in host memory, having read them into `staging` if need be.
  std::function<std::byte*(std::int64_t first_row, std::int64_t rows, std::byte* staging)> fetch;
};

// Weight offloading: prefetches matrices through a ring of device buffers, in an order given ahead.
class Pager {
 public:
  Pager(Device& device, bool from_disk, Bytes page_bytes, int ring_pages);
  ~Pager();

  // The matrices that `stream` will be asked for next. Reads already begun are kept as far as they
  // match this order, so its tail may be a prediction.
  void expect(std::span<const PagedMatrix* const> order);

  // Calls `use(rows, first_row)` for each page of the next expected matrix. `use` need only queue
  // its work: the buffer is not refilled until the compute queue has finished with it.
  void stream(const PagedMatrix& matrix, const std::function<void(Matrix, std::int64_t)>& use);

  // Total time that `stream` has waited for reads.
  double waited_seconds() const { return waited_seconds_; }

 private:
  struct Frame {
    std::byte* device = nullptr;
    std::byte* staging = nullptr;  // where reads land; the device buffer itself if memory is shared
    Event filled;
    Event used;
  };
  struct Page {
    const PagedMatrix* matrix = nullptr;
    std::int64_t first_row = 0;
    Matrix rows;             // has data once the page has arrived
    Frame* frame = nullptr;  // from the start of its read
    bool abandoned = false;
  };

  std::int64_t page_rows(const Matrix& shape) const;
  void drop_from(std::size_t index);
  void read_pages(const std::stop_token& stop);
  std::byte* fill(Frame& frame, const Page& page);

  Device& device_;
  Bytes page_bytes_;
  Buffer device_ring_;
  Buffer staging_ring_;
  std::vector<Frame> frames_;
  double waited_seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable_any readable_;
  std::condition_variable arrived_;
  std::deque<std::shared_ptr<Page>> expected_;
  std::size_t begun_ = 0;  // how many pages at the front of `expected_` have begun
  std::vector<Frame*> free_;
  std::exception_ptr error_;
  std::vector<std::jthread> readers_;
};

}  // namespace spillway
