#include "transport/device_link.h"

#include <chrono>
#include <cstdlib>
#include <span>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "transport/collective.h"

namespace spillway {
namespace {

using namespace std::chrono_literals;

auto link_timeout() { return seconds_variable("SPILLWAY_LINK_TIMEOUT", 60, 0.001); }

// Rank 0's setting applies to all.
std::string wanted_link(Transport& transport) {
  const char* own = std::getenv("SPILLWAY_LINK");
  std::string wanted = broadcast(transport, own ? own : "");
  if (!wanted.empty() && wanted != "nccl" && wanted != "mpi") {
    refuse("SPILLWAY_LINK is '{}', not nccl or mpi", wanted);
  }
  return wanted;
}

// Both ends of each route get its invitation.
std::map<Route, std::string> exchange_invitations(Transport& transport,
                                                  const std::set<Route>& routes,
                                                  DeviceNetwork* network) {
  std::map<Route, std::string> invitations;
  together(transport, [&] {
    for (const Route& route : routes) {
      if (route.first == transport.rank()) invitations[route] = network->invite();
    }
  });
  for (const auto& [route, invitation] : invitations) {
    const auto bytes = std::as_bytes(std::span(invitation));
    transport.send(route.second, Channel::setup, {bytes.begin(), bytes.end()});
  }
  for (const Route& route : routes) {
    if (route.second != transport.rank()) continue;
    const Payload bytes = transport.receive_from(route.first, Channel::setup);
    invitations[route].assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return invitations;
}

// All ranks connect the routes in the same order, which avoids deadlock. A rank carries on after a
// failure, since its other peers would otherwise wait until their deadlines.
DeviceLinks connect_all(Transport& transport, const std::set<Route>& routes,
                        DeviceNetwork* network) {
  DeviceLinks links;
  std::optional<Failure> first;
  for (const auto& invited : exchange_invitations(transport, routes, network)) {
    const auto failure = failure_of([&] {
      const auto [from, to] = invited.first;
      if (from == transport.rank()) {
        links.to[to] = network->connect(invited.second, DeviceLink::End::sending);
      } else {
        links.from[from] = network->connect(invited.second, DeviceLink::End::receiving);
      }
    });
    if (!first) first = failure;
  }
  together(transport, [&] {
    if (first) first->raise();
  });
  return links;
}

}  // namespace

DeviceLinks::~DeviceLinks() {
  std::vector<std::jthread> closing;
  for (auto* ends : {&to, &from}) {
    for (auto& end : *ends) closing.emplace_back([&end] { end.second.reset(); });
  }
}

void await_link(const std::function<bool()>& done, std::string_view what) {
  const auto start = std::chrono::steady_clock::now();
  const auto timeout = link_timeout();
  while (!done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) {
      fail("{} took more than {} s; SPILLWAY_LINK=mpi does without NCCL", what, timeout.count());
    }
    // Most waits are over sooner than a sleep would be.
    if (waited > 200us) std::this_thread::sleep_for(50us);
  }
}

DeviceLinks link_devices(Transport& transport, const std::set<Route>& routes,
                         DeviceNetwork* network) {
  if (routes.empty()) return {};
  const std::string wanted = wanted_link(transport);
  if (wanted == "mpi") return {};
  try {
    return connect_all(transport, routes, network);
  } catch (const Refusal&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (wanted == "nccl") throw;
    if (transport.rank() == 0) warn("activations go through host memory: {}", error.what());
    return {};
  }
}

}  // namespace spillway
