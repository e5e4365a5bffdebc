#include "worker/activation_exchange.h"

#include <algorithm>

#include "base/error.h"
namespace spillway {
namespace {

Bytes bytes_on_device(const ActivationMessage& message) {
  return (message.encoder_on_device + message.decoder_on_device) * size_of(DType::float32);
}

}  // namespace

ActivationExchange::ActivationExchange(const Pipeline& pipeline, const MemoryLayout& layout,
                                       Transport& transport, Device& device, DeviceLinks links)
    : transport_(transport), device_(device), links_(std::move(links)) {
  if (device.shares_host_memory() || pipeline.stages.size() == 1) return;
  buffers_.resize(pipeline.steps_in_flight);
  for (ActivationBuffer& held : buffers_)
    held.buffer = device.allocate(layout.activation_bytes(pipeline));
}

void ActivationExchange::collect(const ActivationMessage& message, Rank from) {
  if (bytes_on_device(message) == 0) return;
  ActivationBuffer& held = claim(message);
  held.link = links_.from.at(from).get();
  held.transfer = held.link->begin(held.buffer.get(), bytes_on_device(message));
}

Activations ActivationExchange::unpack(ActivationMessage& message) {
  if (buffers_.empty()) return {device_, message, nullptr};
  Activations activations(device_, message, claim(message).buffer.get());
  activations.move_to_device();
  return activations;
}

void ActivationExchange::send(ActivationMessage message, Rank to) {
  if (!buffers_.empty()) {
    ActivationBuffer& held = buffer_of(message);
    if (const auto link = links_.to.find(to); link != links_.to.end()) {
      held.link = link->second.get();
      sent_[to] = held.transfer = held.link->begin(held.buffer.get(), bytes_on_device(message));
    } else {
      Activations(device_, message, held.buffer.get()).move_to_host();
    }
  }
  discard(message);
  transport_.send(to, Channel::worker, pack(WorkerMessage(std::move(message))));
}

void ActivationExchange::discard(const ActivationMessage& message) {
  if (!buffers_.empty()) buffer_of(message).step.reset();
}

bool ActivationExchange::is_held_up() { return is_sending_below(transport_.rank()); }

bool ActivationExchange::is_sending() { return is_sending_below(transport_.size()); }

bool ActivationExchange::is_sending_below(Rank limit) {
  return std::any_of(sent_.begin(), sent_.lower_bound(limit), [&](const auto& sent) {
    return links_.to.at(sent.first)->finished() < sent.second;
  });
}

// Steps end in the order of their ids, so two in flight never share a buffer.
ActivationExchange::ActivationBuffer& ActivationExchange::buffer_of(
    const ActivationMessage& message) {
  return buffers_[message.step % buffers_.size()];
}

// The last transfer was a receive that had been announced, or the send of a step that has since
// moved on. Either way both ends have begun it.
ActivationExchange::ActivationBuffer& ActivationExchange::claim(const ActivationMessage& message) {
  ActivationBuffer& held = buffer_of(message);
  if (held.step.value_or(message.step) != message.step) {
    fail("more than the plan's {} steps are in flight", buffers_.size());
  }
  held.step = message.step;
  if (held.link) {
    await_link([&] { return held.link->finished() >= held.transfer; },
               "a transfer between two GPUs");
  }
  return held;
}

}  // namespace spillway
