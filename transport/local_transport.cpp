#include "base/log.h"
#include "transport/mailbox.h"

namespace spillway {
namespace {

// A rank whose peers are threads of the same process.
class LocalTransport final : public MailboxTransport {
 public:
  LocalTransport(Rank rank, std::shared_ptr<std::vector<Mailbox>> mailboxes)
      : rank_(rank), mailboxes_(std::move(mailboxes)) {}

  Rank rank() const override { return rank_; }
  int size() const override { return static_cast<int>(mailboxes_->size()); }
  std::string host(Rank /*rank*/) const override { return host_name(); }

  void send(Rank to, Channel channel, Payload payload) override {
    mailboxes_->at(to).put(channel, {rank_, std::move(payload)});
  }

  void abort(const Failure& failure) override {
    if (!mailbox().fail(failure)) return;
    for (Mailbox& peer : *mailboxes_) peer.fail(signed_by_this_rank(failure));
  }

  std::optional<Failure> leave(const std::optional<Failure>& own) override {
    if (own) abort(*own);
    auto failure = own ? own : mailbox().failure();
    if (failure && rank_ == 0) log_line(LogLevel::error, failure->reason);
    return failure;
  }

 private:
  Mailbox& mailbox() override { return (*mailboxes_)[rank_]; }

  Rank rank_;
  std::shared_ptr<std::vector<Mailbox>> mailboxes_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> local_ranks(int count) {
  const auto mailboxes = std::make_shared<std::vector<Mailbox>>(count);
  std::vector<std::unique_ptr<Transport>> ranks(count);
  for (Rank rank = 0; rank < count; ++rank) {
    ranks[rank] = std::make_unique<LocalTransport>(rank, mailboxes);
  }
  return ranks;
}

}  // namespace spillway
