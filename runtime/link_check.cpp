#include "runtime/link_check.h"

#include <algorithm>
#include <chrono>
#include <random>

namespace spillway {
namespace {

constexpr int small_trips = 9;
constexpr int large_trips = 5;
constexpr Bytes large_bytes = 2 * mib;

std::size_t checksum(const Payload& payload) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(payload.data()), payload.size()});
}

// The median, since the first trip also waits for the other rank and for a connection.
double one_way_seconds(Transport& transport, LinkCheck& check, Bytes bytes, int trips) {
  Payload payload(bytes);
  std::minstd_rand random(check.from + 1);
  std::ranges::generate(payload, [&] { return static_cast<std::byte>(random()); });
  const std::size_t expected = checksum(payload);
  std::vector<double> times;
  for (int trip = 0; trip < trips; ++trip) {
    const auto start = std::chrono::steady_clock::now();
    transport.send(check.to, Channel::setup, std::move(payload));
    payload = transport.receive_from(check.to, Channel::setup);
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    check.intact = check.intact && checksum(payload) == expected;
  }
  std::ranges::sort(times);
  return times[trips / 2] / 2;
}

}  // namespace

LinkCheck check_link(Transport& transport, Rank from, Rank to) {
  LinkCheck check{from, to};
  if (transport.rank() == from) {
    check.link.latency = one_way_seconds(transport, check, 8, small_trips);
    check.link.speed = large_bytes / one_way_seconds(transport, check, large_bytes, large_trips);
  } else if (transport.rank() == to) {
    for (int trip = 0; trip < small_trips + large_trips; ++trip) {
      transport.send(from, Channel::setup, transport.receive_from(from, Channel::setup));
    }
  }
  return check;
}

}  // namespace spillway
