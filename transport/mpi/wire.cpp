#include "transport/mpi/wire.h"

#include <algorithm>
#include <span>

namespace spillway {
namespace {

// A long message goes as an announcement and then parts. MPI counts in `int`, and on a slow link
// each part shows that the sender is alive while its heartbeats are queued behind the data.
constexpr std::size_t part_bytes = 4 * mib;
constexpr int announcement_tag = 100;
constexpr int part_tag = 101;

struct Announcement {
  std::int64_t tag = 0;
  std::size_t bytes = 0;
};

WireMessage announcement_of(const WireMessage& parcel) {
  const Announcement announcement{parcel.tag, parcel.payload.size()};
  const auto bytes = std::as_bytes(std::span(&announcement, 1));
  return {parcel.peer, announcement_tag, Payload(bytes.begin(), bytes.end())};
}

}  // namespace

bool is_complete(MPI_Request& request) {
  int complete = 0;
  MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
  return complete != 0;
}

void Wire::send(WireMessage parcel, Sent sent) {
  const std::size_t size = parcel.payload.size();
  if (size > part_bytes) {
    send(announcement_of(parcel));
    parcel.tag = part_tag;
  }
  auto& [kept, posted, requests] = outgoing_[parcel.peer].emplace_back();
  kept = std::move(parcel);
  const auto start = sent == Sent::when_received ? MPI_Issend : MPI_Isend;
  do {
    const int count = static_cast<int>(std::min(size - posted, part_bytes));
    start(kept.payload.data() + posted, count, MPI_BYTE, kept.peer, kept.tag, MPI_COMM_WORLD,
          &requests.emplace_back());
    posted += count;
  } while (posted < size);
}

Wire::Progress Wire::advance() {
  Progress sent;
  complete(outgoing_, sent);
  accept_offers();
  Progress received;
  complete(incoming_, received);
  return received;
}

void Wire::accept_offers() {
  // A probe that finds nothing goes on to read the network, so only a second miss is final.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Message offer = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &offer, &status);
    if (found == 0) {
      ++misses;
      continue;
    }
    const Rank from = status.MPI_SOURCE;
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    auto& queue = incoming_[from];
    if (status.MPI_TAG == announcement_tag) {
      Announcement next;  // so short that it came with its envelope
      MPI_Mrecv(&next, sizeof next, MPI_BYTE, &offer, MPI_STATUS_IGNORE);
      queue.push_back({{from, static_cast<int>(next.tag), Payload(next.bytes)}});
      continue;
    }
    if (status.MPI_TAG != part_tag) queue.push_back({{from, status.MPI_TAG, Payload(count)}});
    auto& [parcel, posted, requests] = queue.back();
    MPI_Imrecv(parcel.payload.data() + posted, count, MPI_BYTE, &offer, &requests.emplace_back());
    posted += count;
  }
}

void Wire::complete(Transfers& transfers, Progress& progress) {
  for (auto& [peer, queue] : transfers) {
    for (; !queue.empty(); queue.pop_front()) {
      auto& [parcel, posted, requests] = queue.front();
      for (; !requests.empty() && is_complete(requests.front()); requests.pop_front()) {
        progress.heard.push_back(peer);
        if (!parcel.payload.empty()) ++parts_moved_;
      }
      if (!requests.empty() || posted < parcel.payload.size()) break;
      progress.arrived.push_back(std::move(parcel));
    }
  }
  std::erase_if(transfers, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace spillway
