#include "transport/mpi/mpi_transport.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "transport/archive.h"
#include "transport/mailbox.h"
#include "transport/mpi/heartbeat.h"
#include "transport/mpi/launcher.h"
#include "transport/mpi/wire.h"
#include "transport/mpi/world.h"

namespace spillway {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Lower tags are channels.
constexpr int heartbeat_tag = channel_count;
constexpr int failure_tag = channel_count + 1;

// Ranks may start minutes apart when each reads its libraries from a cold network disk.
constexpr auto time_to_join = 5min;
// After a failure: for rank 0 to save finished rows and answer its clients.
constexpr auto time_to_leave = 5s;
constexpr auto time_to_finalize = 20s;
// Every rank answers a signal with a heartbeat, and rank 0 waits this long for them after SIGTERM.
constexpr auto time_to_answer = 100ms;

std::chrono::seconds rank_timeout() {
  return std::chrono::ceil<std::chrono::seconds>(seconds_variable("SPILLWAY_RANK_TIMEOUT", 15, 2));
}

[[noreturn]] void give_up(std::string_view reason) {
  log_line(LogLevel::error, reason);
  _exit(EXIT_FAILURE);
}

// One thread owns MPI. It never blocks in it, since Open MPI spins there, and it keeps calling it
// while anything is in transit, since over TCP nothing moves otherwise.
class MpiTransport final : public MailboxTransport {
 public:
  MpiTransport() {
    std::future<void> joined = joined_.get_future();
    link_ = std::async(std::launch::async, [this] { run_link(); });
    if (joined.wait_for(time_to_join) == std::future_status::timeout) {
      give_up("some ranks never started; check that every host can run spillway");
    }
    catch_launcher_signals();
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch_launcher(stop); });
  }

  ~MpiTransport() override {
    if (!leaving_) wait_for_all_to_leave();
  }

  Rank rank() const override { return world_.self; }
  int size() const override { return static_cast<int>(world_.members.size()); }
  std::string host(Rank rank) const override { return world_.members.at(rank).host; }
  double silent_seconds(Rank rank) const override { return heartbeat_->silence(rank).count(); }

  void send(Rank to, Channel channel, Payload payload) override {
    if (to < 0 || to >= size()) fail("there is no rank {}", to);
    if (to == rank()) return mailbox_.put(channel, {to, std::move(payload)});
    post({to, static_cast<int>(channel), std::move(payload)});
  }

  void abort(const Failure& failure) override {
    if (mailbox_.fail(failure)) spread(signed_by_this_rank(failure));
  }

  std::optional<Failure> leave(const std::optional<Failure>& own) override {
    if (own) abort(*own);
    if (own && rank() == 0) show(*own);
    wait_for_all_to_leave();
    return own ? own : mailbox_.failure();
  }

 private:
  Mailbox& mailbox() override { return mailbox_; }

  void wait_for_all_to_leave() {
    std::future<void> all_left = all_left_.get_future();
    leaving_ = true;
    doorbell_.ring_own();
    all_left.wait();
    if (link_.wait_for(time_to_finalize) == std::future_status::timeout) {
      give_up("a rank stopped answering while the run was closing");
    }
  }

  void post(WireMessage parcel) {
    {
      const std::lock_guard lock(outbox_mutex_);
      outbox_.push_back(std::move(parcel));
    }
    doorbell_.ring_own();
  }

  // Failures go to rank 0, which broadcasts them.
  void spread(const Failure& failure) {
    const Payload payload = to_payload(failure);
    if (rank() != 0) return post({0, failure_tag, payload});
    for (Rank to = 1; to < size(); ++to) post({to, failure_tag, payload});
  }

  void show(const Failure& failure) {
    std::call_once(shown_, [&] { log_line(LogLevel::error, failure.reason); });
  }

  // Shown at once, because the launcher may not leave this rank the time to finish.
  void lose(const std::string& reason) {
    const Failure lost{reason};
    lost_a_rank_ = true;
    if (!mailbox_.fail(lost)) return;
    if (rank() == 0) show(lost);
    spread(lost);
  }

  // On a thread of its own, since Open MPI may never return from a call that meets a dead peer.
  void watch_launcher(const std::stop_token& stop) {
    do {
      if (!await_launcher_signal(stop) || leaving_) return;
      if (rank() != 0) post({0, heartbeat_tag});
      if (rank() == 0 && !was_paused()) look_for_dead_neighbours();
    } while (!was_told_to_end());
    if (was_paused()) _exit(EXIT_FAILURE);

    const auto asked = Clock::now() - 2 * time_to_answer;
    for (const auto end = Clock::now() + time_to_answer + deference(); Clock::now() < end;) {
      std::this_thread::sleep_for(10ms);
      if (leaving_) return;
    }
    // The cause may be a rank on another host, whose heartbeat timeout would come too late.
    const std::optional<Rank> quiet = heartbeat_->quietest_since(asked);
    if (rank() != 0 || !quiet) return abort(Failure{"the run was ended by SIGTERM"});
    const bool heard_nobody = last_turn_.load() < asked && size() > 2;
    if (heard_nobody)
      return lose("a rank on another host stopped answering; mpirun's log names it");
    lose(fmt::format("{} stopped answering, and the run was ended by SIGTERM", name(*quiet)));
  }

  // The launcher wakes a paused rank to end it. The others have named it by then, and are gone.
  bool was_paused() const {
    const auto now = Clock::now();
    return now - last_turn_.load() > timeout_ || now - woke_.load() < time_to_leave;
  }

  // A doorbell disappears when its process dies.
  void look_for_dead_neighbours() {
    for (Rank peer = 1; peer < size(); ++peer) {
      const World::Member& member = world_.members[peer];
      if (member.within_earshot && !doorbell_.ring(member.doorbell)) {
        return lose(fmt::format("{} has died: it was killed, or it crashed", name(peer)));
      }
    }
  }

  // The rest runs on the link's thread.

  void run_link() {
    world_ = join_world(doorbell_);
    heartbeat_.emplace(rank(), size(), timeout_ + deference());
    last_turn_ = Clock::now();
    joined_.set_value();
    const auto broken = failure_of([&] {
      while (!turn()) rest();
    });
    if (broken) end_run(signed_by_this_rank(*broken));
    if (const auto failure = mailbox_.failure(); failure && rank() == 0) show(*failure);
    all_left_.set_value();
    leave_world();
  }

  // Rank 0 acts first on a fault, and failing that rank 1, so that the user gets one message.
  std::chrono::milliseconds deference() const { return 2s * std::min(rank(), 2); }

  // Returns whether every rank has left.
  bool turn() {
    const bool leaving = leaving_;  // read first, so that the outbox holds all sent before it
    const std::int64_t parts_before = wire_.parts_moved();
    send_outbox();
    auto [arrived, heard] = wire_.advance();
    for (const Rank peer : heard) heartbeat_->heard(peer);
    for (WireMessage& parcel : arrived) deliver(std::move(parcel));
    if (wire_.parts_moved() != parts_before) last_traffic_ = Clock::now();
    if (Clock::now() - last_turn_.load() > timeout_) woke_ = Clock::now();
    last_turn_ = Clock::now();
    if (Clock::now() >= next_beat_) beat();
    if (const auto failure = mailbox_.failure()) hurry(*failure, leaving);
    return leaving && others_have_left();
  }

  void send_outbox() {
    std::vector<WireMessage> parcels;
    {
      const std::lock_guard lock(outbox_mutex_);
      parcels.swap(outbox_);
    }
    for (WireMessage& parcel : parcels) {
      const World::Member& peer = world_.members[parcel.peer];
      heartbeat_->watch(parcel.peer);
      // A failure must be delivered before the news that its sender has left.
      const auto sent =
          parcel.tag == failure_tag ? Wire::Sent::when_received : Wire::Sent::when_buffered;
      wire_.send(std::move(parcel), sent);
      if (peer.within_earshot) doorbell_.ring(peer.doorbell);
    }
  }

  void deliver(WireMessage parcel) {
    if (parcel.tag < channel_count) {
      mailbox_.put(static_cast<Channel>(parcel.tag), {parcel.peer, std::move(parcel.payload)});
    } else if (parcel.tag == failure_tag) {
      const auto failure = from_payload<Failure>(parcel.payload);
      if (mailbox_.fail(failure) && rank() == 0) spread(failure);
    }
  }

  void beat() {
    next_beat_ = Clock::now() + Heartbeat::interval;
    for (const Rank peer : heartbeat_->beat()) {
      if (!wire_.sending_to(peer)) wire_.send({peer, heartbeat_tag});
    }
    const std::optional<Rank> silent = heartbeat_->silent_peer();
    if (!silent) return;
    const Failure lost{fmt::format("{} has not answered {} for {} s: it is dead, paused or cut off",
                                   name(*silent), name(rank()), timeout_.count())};
    if (*silent == 0) end_run(lost);
    lose(lost.reason);
  }

  // After a failure, nobody waits long for a thread that is loading, computing or stuck.
  void hurry(const Failure& failure, bool leaving) {
    if (!deadline_) deadline_ = Clock::now() + time_to_leave + deference();
    if (Clock::now() >= *deadline_ || (leaving && lost_a_rank_ && rank() == 0)) end_run(failure);
  }

  [[noreturn]] void end_run(const Failure& failure) {
    show(failure);
    end_world(failure.exit_status());
  }

  bool others_have_left() {
    if (!farewell_) {
      if (wire_.sending()) return false;
      MPI_Ibarrier(MPI_COMM_WORLD, &farewell_.emplace());
    }
    return is_complete(*farewell_) && !wire_.receiving();
  }

  // Sleeps for a fraction of the time since the last traffic, so that polling adds at most that
  // fraction to any wait, and an idle rank rarely wakes. If every peer can ring, it barely polls.
  void rest() {
    const bool must_poll = wire_.sending() || wire_.receiving() || farewell_ ||
                           !std::ranges::all_of(world_.members, &World::Member::within_earshot);
    const Clock::duration quiet = Clock::now() - last_traffic_;
    const auto nap = must_poll ? std::clamp<Clock::duration>(quiet / 32, 10us, 5ms)
                               : std::clamp<Clock::duration>(quiet * 4, 100us, 50ms);
    if (doorbell_.wait(nap)) last_traffic_ = Clock::now();
  }

  const std::chrono::seconds timeout_ = rank_timeout();
  Mailbox mailbox_;
  Doorbell doorbell_;
  World world_;
  std::optional<Heartbeat> heartbeat_;
  std::mutex outbox_mutex_;
  std::vector<WireMessage> outbox_;
  std::atomic<bool> leaving_ = false;
  std::atomic<bool> lost_a_rank_ = false;
  std::atomic<Clock::time_point> last_turn_;
  std::atomic<Clock::time_point> woke_;  // from a pause longer than the timeout
  std::once_flag shown_;
  std::promise<void> joined_;
  std::promise<void> all_left_;

  // The link's thread alone uses these.
  Wire wire_;
  Clock::time_point last_traffic_ = Clock::now();
  Clock::time_point next_beat_;
  std::optional<Clock::time_point> deadline_;
  std::optional<MPI_Request> farewell_;

  std::future<void> link_;
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Transport> connect_over_mpi() { return std::make_unique<MpiTransport>(); }

}  // namespace spillway
