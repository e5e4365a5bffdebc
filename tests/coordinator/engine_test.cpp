#include "coordinator/engine.h"

#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "program/messages.h"
#include "scheduling/hash_model.h"

namespace spillway {
namespace {

constexpr int cache_slots = 1000;

// Two replicas of one stage each.
class EngineTest : public testing::Test {
 protected:
  EngineTest() : ranks(local_ranks(2)) {
    plan.ranks.resize(2);
    for (const Rank rank : {0, 1}) {
      plan.pipelines.push_back(
          {.stages = {{.rank = rank}}, .step_tokens = 64, .cache_slots = cache_slots});
    }
    engine.emplace(model, nullptr, plan, *ranks[0]);
  }

  void start_workers() {
    for (const Rank rank : {0, 1}) workers.emplace_back([this, rank] { work(rank); });
  }

  void work(Rank rank) {
    HashModel stage({.cache_slots = cache_slots}, 0);
    while (true) {
      const WorkerMessage message =
          unpack_for_worker(ranks[rank]->receive(Channel::worker).payload);
      if (std::holds_alternative<Stop>(message)) return;
      StepResult result = stage.run(std::get<Step>(message));
      result.pipeline = rank;
      ranks[rank]->send(0, Channel::coordinator,
                        pack(CoordinatorMessage{StageTiming{.compute = 1}}));
      ranks[rank]->send(0, Channel::coordinator, pack(CoordinatorMessage{result}));
    }
  }

  Engine::Submission submission(int answer_tokens) {
    const auto promise = std::make_shared<std::promise<Outcome>>();
    outcomes.push_back(promise->get_future());
    return {std::make_shared<const PreparedRequest>(hash_request({1, 2}, answer_tokens, false)),
            {.on_done = [promise](Outcome outcome) { promise->set_value(std::move(outcome)); }}};
  }

  RequestError error_of(int request) { return std::get<RequestError>(outcomes[request].get()); }

  Model model;
  Plan plan;
  std::vector<std::unique_ptr<Transport>> ranks;
  std::vector<std::jthread> workers;
  std::optional<Engine> engine;
  std::vector<std::future<Outcome>> outcomes;
};

TEST_F(EngineTest, ReplicasShareTheRequestsAndAgree) {
  start_workers();
  engine->submit({submission(5), submission(5)});
  const auto tokens = [&](int request) {
    return std::get<Answer>(outcomes[request].get()).completions.at(0).tokens;
  };
  EXPECT_EQ(tokens(0), tokens(1));
  const EngineStats stats = engine->stats();
  EXPECT_EQ(stats.generated_tokens, 10);
  EXPECT_EQ(stats.ranks.at(0).compute, 5);
  EXPECT_EQ(stats.ranks.at(1).compute, 5);
}

TEST_F(EngineTest, ACancelledRequestHearsSoWhileItsStepIsStillOut) {
  engine->cancel(engine->submit(submission(5)));
  EXPECT_EQ(error_of(0).kind, RequestError::Kind::cancelled);
  start_workers();
}

TEST_F(EngineTest, AfterARankFailsEveryRequestEndsWithTheReason) {
  engine->submit(submission(5));
  ranks[1]->abort("the disk is gone");
  EXPECT_THAT(error_of(0).message, testing::HasSubstr("the disk is gone"));
  engine->submit(submission(5));
  EXPECT_EQ(error_of(1).message, engine->failure());
}

}  // namespace
}  // namespace spillway
