// Puts NCCL under the suite of tests/transport/link_test.cpp, which mpirun must start.
#include <algorithm>
#include <cstring>
#include <utility>

#include "../transport/ranks.h"
#include "backends/device.h"
#include "has_gpu.h"
#include "transport/collective.h"
#include "transport/device_link.h"

namespace spillway {
namespace {

std::set<Route> all_routes(int ranks) {
  std::set<Route> routes;
  for (Rank from = 0; from < ranks; ++from) {
    for (Rank to = 0; to < ranks; ++to) {
      if (from != to) routes.emplace(from, to);
    }
  }
  return routes;
}

// Messages to workers travel as activations do: from GPU to GPU, with MPI only announcing them.
class OverNccl final : public Transport {
 public:
  explicit OverNccl(std::unique_ptr<Transport> mpi)
      : mpi_(std::move(mpi)),
        gpu_(open_device(rank() % static_cast<int>(find_gpus().size()), pool_)),
        links_(link_devices(*mpi_, all_routes(size()), gpu_->network())) {}
  ~OverNccl() override {
    failure_of([&] { together(*mpi_, [] {}); });  // no link may go while another rank needs it
  }

  void send(Rank to, Channel channel, Payload payload) override {
    if (crosses_link(to, channel, payload)) {
      const Bytes bytes = std::ssize(payload);
      std::byte* const place = make_room(bytes);
      gpu_->upload(Device::Queue::copy, place, payload.data(), bytes);
      gpu_->finish(Device::Queue::copy);
      links_.to.at(to)->begin(place, bytes);
      payload.resize(sizeof bytes);
      std::memcpy(payload.data(), &bytes, sizeof bytes);
    }
    mpi_->send(to, channel, std::move(payload));
  }

  Message receive(Channel channel) override {
    Message message = mpi_->receive(channel);
    return {message.from, collect(message.from, channel, std::move(message.payload))};
  }
  Payload receive_from(Rank from, Channel channel) override {
    return collect(from, channel, mpi_->receive_from(from, channel));
  }

  Rank rank() const override { return mpi_->rank(); }
  int size() const override { return mpi_->size(); }
  std::string host(Rank rank) const override { return mpi_->host(rank); }
  bool has_message(Channel channel) override { return mpi_->has_message(channel); }
  void abort(const Failure& failure) override { mpi_->abort(failure); }
  std::optional<Failure> leave(const std::optional<Failure>& own) override {
    return mpi_->leave(own);
  }

 private:
  bool crosses_link(Rank other, Channel channel, const Payload& payload) const {
    return channel == Channel::worker && other != rank() && !payload.empty();
  }

  Payload collect(Rank from, Channel channel, Payload payload) {
    if (!crosses_link(from, channel, payload)) return payload;
    Bytes bytes = 0;
    std::memcpy(&bytes, payload.data(), sizeof bytes);
    std::byte* const place = make_room(bytes);
    DeviceLink& link = *links_.from.at(from);
    const std::int64_t transfer = link.begin(place, bytes);
    await_link([&] { return link.finished() == transfer; }, "receiving");
    payload.resize(bytes);
    gpu_->download(payload.data(), place, bytes);
    gpu_->finish(Device::Queue::compute);
    return payload;
  }

  // Nothing is freed, and little allocated, as either may wait for sends that are not met yet.
  std::byte* make_room(Bytes bytes) {
    if (bytes > room_) {
      room_ = std::max(bytes, 128 * mib);
      memory_.push_back(gpu_->allocate(room_));
    }
    room_ -= bytes;
    return memory_.back().get() + room_;
  }

  std::unique_ptr<Transport> mpi_;
  ThreadPool pool_{1};
  std::unique_ptr<Device> gpu_;
  std::vector<Buffer> memory_;
  Bytes room_ = 0;  // at the front of the last buffer
  DeviceLinks links_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> ranks_under_test() {
  ::setenv("SPILLWAY_LINK", "nccl", 1);
  std::vector<std::unique_ptr<Transport>> ranks;
  if (!has_gpu()) return ranks;
  std::unique_ptr<Transport> mpi = connect_ranks();
  if (mpi->size() == 1) return ranks;
  // NCCL lets ranks share a GPU only if it takes them to be on different hosts.
  if (std::ssize(find_gpus()) < mpi->size()) {
    ::setenv("NCCL_HOSTID", std::to_string(mpi->rank()).c_str(), 1);
    ::setenv("NCCL_NET", "Socket", 1);
    ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  }
  ranks.push_back(std::make_unique<OverNccl>(std::move(mpi)));
  return ranks;
}

}  // namespace spillway
