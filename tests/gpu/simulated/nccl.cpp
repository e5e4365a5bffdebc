// Non-blocking NCCL communicators of two ranks, over local sockets.
#include <nccl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "settings.h"
#include "stream.h"

// NOLINTBEGIN(readability-identifier-naming)
struct ncclComm {
  int rank = 0;
  int socket = -1;
  int transfers = 0;
  std::atomic<ncclResult_t> error = ncclSuccess;
  cudaStream_t stream = nullptr;
  // The last call takes effect only when its state has been asked for twice.
  std::function<void()> call;
  int polls = 0;

  ncclResult_t defer(std::function<void()> work) {
    if (call) return ncclInvalidUsage;
    call = std::move(work);
    polls = 0;
    return ncclInProgress;
  }

  bool read(void* data, size_t bytes) {
    return succeeded(::recv(socket, data, bytes, MSG_WAITALL), bytes);
  }
  bool write(const void* data, size_t bytes) {
    return succeeded(::send(socket, data, bytes, MSG_NOSIGNAL), bytes);
  }
  bool succeeded(ssize_t moved, size_t bytes) {
    if (std::cmp_not_equal(moved, bytes)) error = ncclRemoteError;
    return error == ncclSuccess;
  }
};

namespace {

using spillway::simulated::has_fault;

struct Invitation {
  sockaddr_un address;
  socklen_t length;
  int listener;  // in the process that invited
};
static_assert(sizeof(Invitation) <= sizeof(ncclUniqueId));

ncclResult_t transfer(ncclComm_t comm, int peer, ncclDataType_t type, cudaStream_t stream,
                      const std::function<void()>& work) {
  if (peer != 1 - comm->rank || type != ncclUint8 || !stream) return ncclInvalidArgument;
  comm->stream = stream;
  const bool stalls = has_fault("transfer") && ++comm->transfers > 2;
  const auto stall = [comm] {
    char never = 0;
    ::recv(comm->socket, &never, 1, 0);
  };
  return comm->defer([=] { stalls ? stream->push(stall) : stream->push(work); });
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "simulated fault"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  Invitation invitation{{AF_UNIX}, sizeof(sockaddr_un), ::socket(AF_UNIX, SOCK_STREAM, 0)};
  auto* address = reinterpret_cast<sockaddr*>(&invitation.address);
  if (::bind(invitation.listener, address, sizeof(sa_family_t)) != 0 ||  // to any free name
      ::getsockname(invitation.listener, address, &invitation.length) != 0 ||
      ::listen(invitation.listener, 1) != 0) {
    return ncclSystemError;
  }
  std::memcpy(id, &invitation, sizeof invitation);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (ranks != 2 || config->blocking != 0) return ncclInvalidArgument;
  Invitation invitation{};
  std::memcpy(&invitation, &id, sizeof invitation);
  ncclComm_t comm = *made = new ncclComm{rank};
  return comm->defer([=] {
    if (has_fault("connect")) {
      comm->error = ncclSystemError;
    } else if (rank == 0) {
      comm->socket = ::accept(invitation.listener, nullptr, nullptr);
      ::close(invitation.listener);
    } else {
      comm->socket = ::socket(AF_UNIX, SOCK_STREAM, 0);
      const auto* address = reinterpret_cast<const sockaddr*>(&invitation.address);
      comm->succeeded(::connect(comm->socket, address, invitation.length), 0);
    }
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->call && ++comm->polls == 2) std::exchange(comm->call, {})();
  *state = comm->call ? ncclInProgress : comm->error.load();
  return ncclSuccess;
}

// Holds its stream until the other end has begun a receive, which must be of the same size.
ncclResult_t ncclSend(const void* data, size_t bytes, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return transfer(comm, peer, type, stream, [=] {
    size_t wanted = 0;
    if (comm->read(&wanted, sizeof wanted) &&
        comm->succeeded(static_cast<ssize_t>(wanted), bytes)) {
      comm->write(data, bytes);
    }
  });
}

ncclResult_t ncclRecv(void* data, size_t bytes, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return transfer(comm, peer, type, stream, [=] {
    if (comm->write(&bytes, sizeof bytes)) comm->read(data, bytes);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ::shutdown(comm->socket, SHUT_RDWR);
  if (comm->stream) comm->stream->end().wait();
  ::close(comm->socket);
  delete comm;
  return ncclSuccess;
}
// NOLINTEND(readability-identifier-naming)
