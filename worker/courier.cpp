#include "worker/courier.h"

#include <algorithm>

#include "base/error.h"
#include "planner/berths.h"

namespace spillway {
namespace {

Bytes bytes_on_device(const Activations& activations) {
  return (activations.encoder_on_device + activations.decoder_on_device) * size_of(DType::float32);
}

}  // namespace

Courier::Courier(const Pipeline& pipeline, const Workspace& columns, Transport& transport,
                 Device& device, DeviceLinks links)
    : transport_(transport), device_(device), links_(std::move(links)) {
  if (device.shares_host_memory() || pipeline.stages.size() == 1) return;
  berths_.resize(pipeline.steps_in_flight);
  for (Berth& berth : berths_) berth.buffer = device.allocate(berth_bytes(columns, pipeline));
}

void Courier::collect(const Activations& activations, Rank from) {
  if (bytes_on_device(activations) == 0) return;
  Berth& berth = claim(activations);
  berth.link = links_.from.at(from).get();
  berth.transfer = berth.link->begin(berth.buffer.get(), bytes_on_device(activations));
}

Cargo Courier::unpack(Activations& activations) {
  if (berths_.empty()) return {device_, activations, nullptr};
  Cargo cargo(device_, activations, claim(activations).buffer.get());
  cargo.move_to_device();
  return cargo;
}

void Courier::send(Activations activations, Rank to) {
  if (!berths_.empty()) {
    Berth& berth = berth_of(activations);
    if (const auto link = links_.to.find(to); link != links_.to.end()) {
      berth.link = link->second.get();
      sent_[to] = berth.transfer =
          berth.link->begin(berth.buffer.get(), bytes_on_device(activations));
    } else {
      Cargo(device_, activations, berth.buffer.get()).move_to_host();
    }
  }
  discard(activations);
  transport_.send(to, Channel::worker, pack(WorkerMessage(std::move(activations))));
}

void Courier::discard(const Activations& activations) {
  if (!berths_.empty()) berth_of(activations).step.reset();
}

bool Courier::is_held_up() { return is_sending_below(transport_.rank()); }

bool Courier::is_sending() { return is_sending_below(transport_.size()); }

bool Courier::is_sending_below(Rank limit) {
  return std::any_of(sent_.begin(), sent_.lower_bound(limit), [&](const auto& sent) {
    return links_.to.at(sent.first)->finished() < sent.second;
  });
}

// Steps end in the order of their ids, so those in flight never meet in a berth.
Courier::Berth& Courier::berth_of(const Activations& activations) {
  return berths_[activations.step % berths_.size()];
}

// The last transfer was a receive that had been announced, or the send of a step that has since
// moved on. Either way both ends have begun it.
Courier::Berth& Courier::claim(const Activations& activations) {
  Berth& berth = berth_of(activations);
  if (berth.step.value_or(activations.step) != activations.step) {
    fail("more than the plan's {} steps are in flight", berths_.size());
  }
  berth.step = activations.step;
  if (berth.link) {
    await_link([&] { return berth.link->finished() >= berth.transfer; },
               "a transfer between two GPUs");
  }
  return berth;
}

}  // namespace spillway
