#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "transport/transport.h"

namespace spillway {

// One end of a one-way link between two devices' memory. Transfers have no tags: the n-th send
// matches the n-th receive, and a send lasts until it is matched. Destroying an end abandons its
// transfers.
class DeviceLink {
 public:
  enum class End { sending, receiving };

  virtual ~DeviceLink() = default;

  // Returns the number of transfers begun, with this one. The device's queues must be done with
  // the memory, and leave it alone until the transfer has finished.
  virtual std::int64_t begin(std::byte* data, Bytes bytes) = 0;
  // How many have finished. Throws if the link has broken.
  virtual std::int64_t finished() = 0;
};

class DeviceNetwork {
 public:
  virtual ~DeviceNetwork() = default;

  // Made by the sending end, for both ends to connect with.
  virtual std::string invite() = 0;
  // Returns once the other end has connected too.
  virtual std::unique_ptr<DeviceLink> connect(const std::string& invitation,
                                              DeviceLink::End end) = 0;
};

// Polls until `done`, which must not depend on another rank finishing its work. Fails, naming
// `what`, after SPILLWAY_LINK_TIMEOUT seconds (60).
void await_link(const std::function<bool()>& done, std::string_view what);

// A rank's link ends, by peer.
struct DeviceLinks {
  DeviceLinks() = default;
  DeviceLinks(DeviceLinks&&) = default;
  DeviceLinks& operator=(DeviceLinks&&) = default;
  // Destroys all ends concurrently: each waits for all GPU work, including another's pending send.
  ~DeviceLinks();

  std::map<Rank, std::unique_ptr<DeviceLink>> to;
  std::map<Rank, std::unique_ptr<DeviceLink>> from;
};

using Route = std::pair<Rank, Rank>;  // from, to

// Every rank calls this with the same routes, and with its network if it is on one of them. If any
// route cannot be linked, no rank gets links; under SPILLWAY_LINK=nccl, that is a failure.
DeviceLinks link_devices(Transport& transport, const std::set<Route>& routes,
                         DeviceNetwork* network);

}  // namespace spillway
