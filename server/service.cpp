#include "server/service.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <chrono>
#include <exception>
#include <utility>

#include "api/openai_format.h"
#include "base/error.h"

namespace spillway {

const Tokenizer& Served::required_tokenizer() const {
  if (!tokenizer) refuse("the checkpoint has no tokenizer, so it takes only token ids");
  return *tokenizer;
}

int Served::context_length() const {
  const RequestLimits& limits = preparer.limits();
  if (!model.has_encoder()) return std::min(model.context, limits.cache_slots);
  return std::min({model.context, limits.step_tokens - 1, limits.cache_slots - 1});
}

namespace {

HttpError http_error(const RequestError& error) {
  return {http_status(error), error.message, error_code(error)};
}

}  // namespace

// Calls with a new constraint are prepared here, so that they never hold up the handler threads.
struct Service::Compilers {
  std::atomic<bool> stopping = false;
  boost::asio::thread_pool threads{2};
};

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
    service_.waiting_bytes_ -= waiting_bytes_;
    if (unfinished_ > 0) leave_queue();  // they were never submitted
  }

  bool fits() const { return fits_; }

  void prepare_and_start(const std::vector<Request>& requests) {
    try {
      prepare(requests);
    } catch (const Refusal& refusal) {
      throw http_error(error_of(refusal));
    }
    start_in_turn();
  }

  void compile_and_start(const std::vector<Request>& requests) {
    const RequestPreparer& preparer = service_.served().preparer;
    Bytes waiting = 0;
    try {
      for (const Request& request : requests) waiting += preparer.waiting_bytes(request);
    } catch (const Refusal& refusal) {
      throw http_error(error_of(refusal));
    }
    const Bytes others = count_waiting(waiting);
    if (others > 0 && others + waiting > preparer.limits().memory.waiting()) reject_for_memory();
    boost::asio::post(service_.compilers_->threads, [self = shared_from_this(), requests] {
      try {
        if (self->service_.compilers_->stopping)
          throw HttpError(503, "the server is shutting down");
        self->prepare_and_start(requests);
      } catch (const std::exception&) {
        self->exchange_->defer(
            [error = std::current_exception()] { std::rethrow_exception(error); });
      }
    });
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Returns the memory of the other calls that wait.
  Bytes count_waiting(Bytes bytes) {
    service_.waiting_bytes_ -= std::exchange(waiting_bytes_, bytes);
    return service_.waiting_bytes_.fetch_add(bytes);
  }

  [[noreturn]] static void reject_for_memory() {
    throw HttpError(429, "the queue is full: the requests that wait have used up their memory");
  }

  void prepare(const std::vector<Request>& requests) {
    const RequestPreparer& preparer = service_.served().preparer;
    const RequestLimits& limits = preparer.limits();
    Bytes min_bytes = 0;
    Bytes expected = 0;
    Bytes waiting = 0;
    for (const Request& request : requests) {
      const PreparedRequest& prepared = *prepared_.emplace_back(preparer.prepare(request));
      limits.check_max_tokens(prepared);
      limits.check_memory(min_bytes += memory_need(prepared).min_bytes);
      expected += memory_need(prepared).expected;
      waiting += memory_need(prepared).waiting;
    }
    const Bytes others = count_waiting(waiting);
    const auto& memory = service_.served().engine.memory();
    if (memory->waiting() > 0 && others + waiting > limits.memory.waiting()) reject_for_memory();
    claim_ = std::make_shared<MemorySemaphore::Claim>(memory, expected);
  }

  // Submits the requests once they have memory.
  void start_in_turn() {
    if (replier_.on_delta) exchange_->begin_events();
    const auto claim = claim_;  // which the reply may take away before this returns
    exchange_->on_disconnect([claim = std::weak_ptr(claim)] {
      if (const auto waiting = claim.lock()) waiting->withdraw();
    });
    claim->request(/*interactive=*/true, [self = shared_from_this()] { self->start(); });
  }

  Listener listener(std::size_t request) {
    const auto self = shared_from_this();
    Listener listener{
        .on_done = [self, request](Outcome outcome) { self->finish(request, std::move(outcome)); }};
    if (replier_.on_delta) {
      listener.on_delta = [self, request](const Completion& delta) {
        self->stream(request, delta);
      };
    }
    return listener;
  }

  double age() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void start() {
    service_.waiting_bytes_ -= std::exchange(waiting_bytes_, 0);
    const auto shares = share_claim(claim_->bytes(), prepared_);
    std::vector<Engine::Submission> submissions;
    submissions.reserve(prepared_.size());
    for (std::size_t request = 0; request < prepared_.size(); ++request) {
      submissions.push_back({std::move(prepared_[request]), listener(request),
                             Priority::interactive, claim_, shares[request]});
    }
    Engine& engine = service_.served().engine;
    exchange_->on_disconnect([&engine, tickets = engine.submit(std::move(submissions))] {
      for (const Ticket ticket : tickets) engine.cancel(ticket);
    });
  }

  void leave_queue() { service_.admitted_ -= static_cast<int>(outcomes_.size()); }

  void stream(std::size_t request, const Completion& delta) {
    if (!std::exchange(streaming_, true)) service_.metrics().time_first_token(age());
    replier_.on_delta(request, delta);
  }

  void finish(std::size_t request, Outcome outcome) {
    outcomes_[request] = std::move(outcome);
    if (--unfinished_ > 0) return;
    leave_queue();  // before the reply, which the client may follow at once with another call
    exchange_->defer([self = shared_from_this()] { self->reply(); });
  }

  void reply() {
    const auto claim = std::move(claim_);  // given back once the answers are gone
    std::vector<Answer> answers;
    for (Outcome& outcome : outcomes_) {
      if (const auto* error = std::get_if<RequestError>(&outcome)) throw http_error(*error);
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
  std::vector<Prepared> prepared_;
  Bytes waiting_bytes_ = 0;
  std::shared_ptr<MemorySemaphore::Claim> claim_;
  bool streaming_ = false;
  Clock::time_point start_ = Clock::now();
};

Service::Service(const Transport& transport, int max_concurrency)
    : transport_(transport),
      max_concurrency_(max_concurrency),
      compilers_(std::make_unique<Compilers>()) {}

Service::~Service() = default;

void Service::open(const Served& served) { served_ = &served; }

void Service::drain() { draining_ = true; }

void Service::stop_compiling() {
  compilers_->stopping = true;
  compilers_->threads.join();
}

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
  if (!served_) return {};
  EngineStats stats = served().engine.stats();
  stats.waiting += served().engine.memory()->waiting();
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

  const auto must_compile = [&](const Request& it) { return served().preparer.must_compile(it); };
  if (std::ranges::any_of(requests, must_compile)) return generation->compile_and_start(requests);
  generation->prepare_and_start(requests);
}

}  // namespace spillway
