#include "coordinator/http/service.h"

#include <chrono>
#include <utility>

#include "base/error.h"
#include "coordinator/http/openai_format.h"

namespace spillway {

const Tokenizer& Served::required_tokenizer() const {
  if (!tokenizer) refuse("the checkpoint has no tokenizer, so it takes only token ids");
  return *tokenizer;
}

// The requests of one call, which count as admitted until they have all ended.
class Service::Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(Service& service, int requests, std::shared_ptr<Exchange> exchange, Replier replier)
      : service_(service),
        exchange_(std::move(exchange)),
        replier_(std::move(replier)),
        outcomes_(requests),
        unfinished_(requests),
        fits_((service.admitted_ += requests) <= service.max_concurrency_) {}
  ~Generation() {
    if (unfinished_ > 0) leave_queue();  // they were never submitted
  }

  bool fits() const { return fits_; }

  // Submits the requests once their reply has room.
  void start_in_turn(std::vector<Engine::Submission> submissions, std::int64_t logprobs) {
    if (logprobs == 0) return start(std::move(submissions));
    Allowance& allowance = service_.open_logprobs_;
    claim_ = allowance.new_claim();
    exchange_->on_disconnect([&allowance, claim = claim_] { allowance.withdraw(claim); });
    allowance.await(claim_, logprobs,
                    [self = shared_from_this(), submissions = std::move(submissions)]() mutable {
                      self->start(std::move(submissions));
                    });
  }

  Listener listener(std::size_t request) {
    const auto self = shared_from_this();
    Listener listener{
        .on_done = [self, request](Outcome outcome) { self->finish(request, std::move(outcome)); }};
    if (replier_.on_piece) {
      listener.on_piece = [self, request](const Completion& piece) {
        self->stream(request, piece);
      };
    }
    return listener;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double age() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void start(std::vector<Engine::Submission> submissions) {
    Engine& engine = service_.served().engine;
    exchange_->on_disconnect([&engine, tickets = engine.submit(std::move(submissions))] {
      for (const Ticket ticket : tickets) engine.cancel(ticket);
    });
  }

  void leave_queue() { service_.admitted_ -= static_cast<int>(outcomes_.size()); }

  void stream(std::size_t request, const Completion& piece) {
    if (!std::exchange(streaming_, true)) service_.metrics().time_first_piece(age());
    replier_.on_piece(request, piece);
  }

  void finish(std::size_t request, Outcome outcome) {
    outcomes_[request] = std::move(outcome);
    if (--unfinished_ > 0) return;
    leave_queue();  // before the reply, which the client may follow at once with another call
    exchange_->defer([self = shared_from_this()] { self->reply(); });
  }

  void reply() {
    const Allowance::Release release(service_.open_logprobs_, claim_);  // once the answers are gone
    std::vector<Answer> answers;
    for (Outcome& outcome : outcomes_) {
      if (const auto* error = std::get_if<RequestError>(&outcome)) {
        throw HttpError(http_status(*error), error->message);
      }
      answers.push_back(std::get<Answer>(std::move(outcome)));
    }
    service_.metrics().time_answer(age());
    replier_.on_answers(answers);
  }

  Service& service_;
  std::shared_ptr<Exchange> exchange_;
  Replier replier_;
  std::vector<Outcome> outcomes_;
  std::atomic<int> unfinished_;
  bool fits_;
  Allowance::Claim claim_ = 0;
  bool streaming_ = false;
  Clock::time_point start_ = Clock::now();
};

Service::Service(const Transport& transport, int max_concurrency)
    : transport_(transport), max_concurrency_(max_concurrency) {}

void Service::open(const Served& served) { served_ = &served; }

void Service::drain() { draining_ = true; }

Service::State Service::state() const {
  if (failure()) return State::failed;
  if (!served_) return State::loading;
  return draining_ ? State::draining : State::ready;
}

std::optional<std::string> Service::failure() const {
  return served_ ? served().engine.failure() : std::nullopt;
}

const Served& Service::served() const {
  if (!served_) throw HttpError(503, "the model is still loading");
  return *served_;
}

EngineStats Service::stats() const {
  EngineStats stats = served_ ? served().engine.stats() : EngineStats{};
  stats.waiting += open_logprobs_.waiting();
  return stats;
}

void Service::generate(const std::vector<Request>& requests,
                       const std::shared_ptr<Exchange>& exchange, Replier replier) {
  if (requests.empty()) return replier.on_answers({});
  if (std::ssize(requests) > max_concurrency_) {
    refuse("the call holds {} prompts, and --max-concurrency is {}", requests.size(),
           max_concurrency_);
  }
  // Admitted before `draining_` is read, so that a drain either waits for this call or stops it.
  const auto generation = std::make_shared<Generation>(*this, static_cast<int>(requests.size()),
                                                       exchange, std::move(replier));
  if (const auto reason = failure()) throw HttpError(503, *reason);
  if (draining_) throw HttpError(503, "the server is shutting down");
  if (!generation->fits()) {
    throw HttpError(429, fmt::format("the queue is full: at most {} requests may wait or run",
                                     max_concurrency_));
  }

  std::vector<Engine::Submission> submissions;
  submissions.reserve(requests.size());
  std::int64_t logprobs = 0;
  for (const Request& request : requests) {
    const Prepared prepared = served().preparer.prepare(request);
    logprobs += most_logprobs(*prepared);
    submissions.push_back({prepared, generation->listener(submissions.size())});
  }
  check_reply_size(logprobs);
  generation->start_in_turn(std::move(submissions), logprobs);
}

}  // namespace spillway
