#include "runtime/draft_worker.h"

#include "program/messages.h"
#include "transport/failure.h"

namespace spillway {

DraftWorker::DraftWorker(const DraftModel& draft)
    : transport_(std::move(local_ranks(1).front())),
      worker_(draft.model, draft.plan, *transport_, {}),
      thread_([this] {
        if (const auto failure = failure_of([&] { worker_.run(); })) transport_->abort(*failure);
      }) {}

DraftWorker::~DraftWorker() { transport_->send(0, Channel::worker, pack(WorkerMessage{Stop{}})); }

}  // namespace spillway
