#include "server/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

namespace spillway {
namespace {

union Address {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

void describe(const Address& address, __be16& port, void* host) {
  if (address.any.sa_family == AF_INET) {
    port = address.v4.sin_port;
    std::memcpy(host, &address.v4.sin_addr, sizeof address.v4.sin_addr);
  } else {
    port = address.v6.sin6_port;
    std::memcpy(host, &address.v6.sin6_addr, sizeof address.v6.sin6_addr);
  }
}

}  // namespace

// See sock_diag(7).
std::optional<uid_t> peer_user(int connection) {
  Address own{};
  Address peer{};
  socklen_t size = sizeof(Address);
  if (::getsockname(connection, &own.any, &size) != 0) return std::nullopt;
  if (::getpeername(connection, &peer.any, &size) != 0) return std::nullopt;

  struct {
    nlmsghdr head;
    inet_diag_req_v2 body;
  } query{};
  query.head = {
      .nlmsg_len = sizeof query, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  query.body.sdiag_family = peer.any.sa_family;
  query.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = query.body.id;
  describe(peer, id.idiag_sport, id.idiag_src);
  describe(own, id.idiag_dport, id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr head;
    inet_diag_msg body;
  } answer{};
  const int kernel = ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0) return std::nullopt;
  const bool found = ::send(kernel, &query, sizeof query, 0) == sizeof query &&
                     ::recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                     answer.head.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  ::close(kernel);
  // Failing a match the kernel offers a listener on the peer's port, and it says that a socket
  // which has been closed is root's.
  if (!found || answer.body.idiag_state != TCP_ESTABLISHED || answer.body.idiag_inode == 0) {
    return std::nullopt;
  }
  return answer.body.idiag_uid;
}

}  // namespace spillway
