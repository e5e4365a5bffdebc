#pragma once

#include <gtest/gtest.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <random>
#include <utility>

#include "backends/backends.h"
#include "backends/cpu/sampling.h"
#include "backends/device_check.h"
#include "backends/host_device.h"
#include "backends/sampler.h"

namespace spillway {

// Behaves as a GPU does: its memory is its own, and each queue is a thread that runs late. Any
// missing event or early reuse of a buffer changes the result.
class DelayedDevice final : public Device, private Kernels, private Sampler {
 public:
  // The queue that is `slow` lags far behind the other and the host.
  explicit DelayedDevice(Queue slow)
      : compute_(slow == Queue::compute ? 200 : 5), copy_(slow == Queue::copy ? 400 : 5) {}

  Kernels& kernels() override { return *this; }
  Sampler* sampler() override { return this; }
  bool shares_host_memory() const override { return false; }
  Buffer allocate_host(Bytes bytes) override { return allocate_pages(bytes); }
  Buffer allocate(Bytes bytes) override {
    Buffer buffer = allocate_pages(bytes);
    std::fill_n(buffer.get(), bytes, std::byte{0xFF});  // NaN in every type
    const std::scoped_lock lock(mutex_);
    allocations_[buffer.get()] = bytes;
    allocated_ += bytes;
    return buffer;
  }
  Bytes allocated() const { return allocated_; }

  void upload(Queue queue, std::byte* to, const void* from, Bytes bytes) override {
    EXPECT_TRUE(owns(to));
    lane(queue).push([=] { std::memcpy(to, from, bytes); });
  }
  void download(void* to, const std::byte* from, Bytes bytes) override {
    compute_.push([=] { std::memcpy(to, from, bytes); });
  }
  Event record(Queue queue) override {
    auto event = std::make_shared<Passed>();
    lane(queue).push([event] { event->promise.set_value(); });
    return event;
  }
  void wait(Queue queue, const Event& event) override {
    if (event) lane(queue).push([event] { event->wait_on_host(); });
  }

 private:
  struct Passed final : Mark {
    std::promise<void> promise;
    std::shared_future<void> future = promise.get_future();
    void wait_on_host() override { future.wait(); }
  };

  class Lane {
   public:
    explicit Lane(int max_microseconds)
        : thread_([=, this](const std::stop_token& stop) { run(stop, max_microseconds); }) {}
    void push(std::function<void()> work) {
      const std::scoped_lock lock(mutex_);
      queue_.push_back(std::move(work));
      changed_.notify_one();
    }

   private:
    void run(const std::stop_token& stop, int max_microseconds) {
      std::minstd_rand random(max_microseconds);
      std::unique_lock lock(mutex_);
      while (changed_.wait(lock, stop, [&] { return !queue_.empty(); })) {
        const auto work = std::move(queue_.front());
        queue_.pop_front();
        lock.unlock();
        if (const auto delay = random() % max_microseconds; delay > 3) {
          std::this_thread::sleep_for(std::chrono::microseconds(delay));
        }
        work();
        lock.lock();
      }
    }

    std::mutex mutex_;
    std::condition_variable_any changed_;
    std::deque<std::function<void()>> queue_;
    std::jthread thread_;
  };

  Lane& lane(Queue queue) { return queue == Queue::compute ? compute_ : copy_; }

  bool owns(const std::byte* address) {
    const std::scoped_lock lock(mutex_);
    auto found = allocations_.upper_bound(address);
    if (found == allocations_.begin()) return false;
    --found;
    return address < found->first + found->second;
  }

  void pack_weights(const Matrix& host_rows, const Matrix& weights,
                    std::int64_t first_row) override {
    inner_->pack_weights(host_rows, weights, first_row);
  }
  void matmul(const Matmul& op) override {
    EXPECT_TRUE(owns(op.weights.data));
    compute_.push([=, this] { inner_->matmul(op); });
  }
  void gather(const Gather& gather) override {
    EXPECT_TRUE(owns(gather.from.data));
    compute_.push([=, this] { inner_->gather(gather); });
  }
  void normalize(const Normalization& normalization) override {
    compute_.push([=, this] { inner_->normalize(normalization); });
  }
  void rope(const Matrix& heads, const Matrix& cos_sin) override {
    EXPECT_TRUE(owns(cos_sin.data));
    compute_.push([=, this] { inner_->rope(heads, cos_sin); });
  }
  void store_kv(const Matrix& keys_and_values, const std::int32_t* slots,
                const KvCache& cache) override {
    compute_.push([=, this] { inner_->store_kv(keys_and_values, slots, cache); });
  }
  void attend(const Attend& attend) override {
    compute_.push([=, this] { inner_->attend(attend); });
  }

  void sample(SampleRequests samples, const Matrix& logits) override {
    compute_.push([=, this] {
      for (int row = 0; row < logits.rows; ++row) {
        auto* const values = reinterpret_cast<float*>(logits.at(row));
        results_.push_back(sample_row(*samples[row], {values, values + logits.columns}));
      }
    });
  }
  std::vector<SampleResult> take_results() override { return std::exchange(results_, {}); }

  std::vector<SampleResult> results_;
  ThreadPool pool_{1};
  std::unique_ptr<Kernels> inner_ = make_cpu_kernels(cpu_kernels_name(), pool_);
  std::mutex mutex_;
  std::map<const std::byte*, Bytes> allocations_;
  Bytes allocated_ = 0;
  Lane compute_;
  Lane copy_;
};

}  // namespace spillway
