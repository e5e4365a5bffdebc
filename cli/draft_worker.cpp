#include "cli/draft_worker.h"

#include "transport/failure.h"
#include "transport/messages.h"

namespace spillway {

DraftWorker::DraftWorker(const Draft& draft)
    : transport_(std::move(local_ranks(1).front())),
      worker_(draft.model, draft.plan, *transport_, {}),
      thread_([this] {
        if (const auto failure = failure_of([&] { worker_.run(); })) transport_->abort(*failure);
      }) {}

DraftWorker::~DraftWorker() { transport_->send(0, Channel::worker, pack(WorkerMessage{Stop{}})); }

}  // namespace spillway
