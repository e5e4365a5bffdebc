#include "transport/mpi/doorbell.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "base/error.h"

namespace spillway {
namespace {

// A name in Linux's abstract namespace, which leaves no file behind.
sockaddr_un socket_name(Doorbell::Address address) {
  sockaddr_un name{.sun_family = AF_UNIX};
  fmt::format_to(name.sun_path + 1, "spillway-{:x}", address);
  return name;
}

Doorbell::Address random_address() {
  std::random_device entropy;
  return std::uniform_int_distribution<Doorbell::Address>()(entropy);
}

}  // namespace

Doorbell::Doorbell()
    : address_(random_address()),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  const sockaddr_un name = socket_name(address_);
  if (socket_ < 0 || bind(socket_, reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) {
    fail("cannot open a local socket: {}", last_error());
  }
}

Doorbell::~Doorbell() { close(socket_); }

bool Doorbell::ring(Address address) const {
  const sockaddr_un name = socket_name(address);
  const auto* to = reinterpret_cast<const sockaddr*>(&name);
  return sendto(socket_, "", 1, MSG_NOSIGNAL, to, sizeof name) == 1 || errno == EAGAIN;
}

bool Doorbell::wait(std::chrono::nanoseconds longest) const {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(longest);
  const timespec timeout{seconds.count(), (longest - seconds).count()};
  pollfd watched{socket_, POLLIN};
  if (ppoll(&watched, 1, &timeout, nullptr) <= 0) return false;
  for (char ring = 0; recv(socket_, &ring, 1, 0) > 0;) continue;
  return true;
}

}  // namespace spillway
