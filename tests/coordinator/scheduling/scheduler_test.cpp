#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <deque>
#include <map>
#include <random>

#include "coordinator/scheduling/dispatcher.h"
#include "hash_model.h"
#include "program/messages.h"

namespace spillway {
namespace {

int tokens_in(const Step& step) {
  std::size_t tokens = 0;
  for (const Source& source : step.sources) tokens += source.tokens.size();
  for (const Segment& segment : step.segments) tokens += segment.tokens.size();
  return static_cast<int>(tokens);
}

bool encodes(const Step& step) {
  return std::ranges::any_of(step.sources, [](auto& source) { return !source.tokens.empty(); });
}

// All that two runs must agree on.
using Digest = std::vector<std::pair<std::vector<Token>, std::vector<float>>>;

Digest digest(const std::vector<Completion>& completions) {
  Digest result;
  for (const Completion& completion : completions) {
    result.resize(std::max<std::size_t>(result.size(), completion.index + 1));
    auto& [tokens, logprobs] = result[completion.index];
    tokens.insert(tokens.end(), completion.tokens.begin(), completion.tokens.end());
    for (const auto& position : completion.logprobs) {
      logprobs.push_back(std::isnan(position.chosen.logprob) ? 1 : position.chosen.logprob);
    }
  }
  return result;
}

// A dispatcher and a pipeline, turned by hand.
struct Bench {
  explicit Bench(const SchedulerConfig& limits)
      : capacity(limits),
        dispatcher({timed(limits)}, nullptr),
        model(limits.pipeline, limits.window) {}

  SchedulerConfig timed(SchedulerConfig limits) {
    limits.speculation.clock = [this] { return now; };
    return limits;
  }

  Ticket submit(const PreparedRequest& request, Priority priority = Priority::batch) {
    const Ticket ticket = submitted++;
    const auto on_delta = [=, this](const Completion& delta) { deltas[ticket].push_back(delta); };
    const auto on_done = [=, this](const Outcome& outcome) {
      finish_order.push_back(ticket);
      if (const auto* answer = std::get_if<Answer>(&outcome)) {
        answers[ticket] = digest(answer->completions);
        EXPECT_EQ(digest(deltas[ticket]), answers[ticket]);
      } else {
        errors[ticket] = std::get<RequestError>(outcome).kind;
      }
    };
    dispatcher.open(
        ticket, {std::make_shared<const PreparedRequest>(request), {on_delta, on_done}, priority});
    return ticket;
  }

  // Fills the pipeline and takes one result. False if there was nothing to do.
  bool turn() {
    while (auto step = dispatcher.next_step(0)) {
      EXPECT_LE(tokens_in(*step), capacity.pipeline.step_tokens);
      now += step->draft ? draft_time : step_time + tokens_in(*step) * row_time;
      results.push_back(model.run(steps.emplace_back(std::move(*step))));
    }
    EXPECT_LE(std::ssize(results), capacity.pipeline.steps_in_flight);
    const bool busy = !results.empty();
    if (busy) {
      dispatcher.complete(std::move(results.front()));
      results.pop_front();
    }
    dispatcher.notify();
    return busy;
  }

  void finish() {
    while (turn()) ASSERT_LT(steps.size(), 100000);
    EXPECT_EQ(finish_order.size(), submitted);
    EXPECT_EQ(dispatcher.stats().cache_slots_used, 0);
  }

  std::chrono::steady_clock::time_point now;
  std::chrono::microseconds step_time{1000};
  std::chrono::microseconds row_time{2};
  std::chrono::microseconds draft_time{50};
  SchedulerConfig capacity;
  Dispatcher dispatcher;
  HashModel model;
  Ticket submitted = 0;
  std::deque<StepResult> results;
  std::vector<Step> steps;
  std::vector<Ticket> finish_order;
  std::map<Ticket, std::vector<Completion>> deltas;
  std::map<Ticket, Digest> answers;
  std::map<Ticket, RequestError::Kind> errors;
};

std::vector<Token> distinct_prompt(int number, int length) {
  std::vector<Token> prompt(length, 1);
  prompt.front() = number;
  return prompt;
}

// Prompts are of two letters, so that many begin alike.
PreparedRequest random_request(std::mt19937& random, bool has_encoder) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::vector<Token> prompt(1 + below(12));
  for (Token& token : prompt) token = 1 + below(2);
  PreparedRequest request = hash_request(prompt, 1 + below(14), has_encoder);
  Settings& settings = request.settings;
  settings.ignore_eos = below(4) == 0;
  settings.beams = below(2) == 0 ? 1 : 2 + below(3);
  settings.answers = 1 + below(2);
  settings.seed = random();
  settings.logprobs = below(2) - 1;
  settings.scores_prompt = !has_encoder && settings.logprobs == 0 && below(2) == 0;
  if (has_encoder && below(2) == 0) request.parts[0].forced_first = 7;
  if (has_encoder && below(3) == 0) request.parts.push_back(request.parts[0]);
  return request;
}

TEST(Scheduler, NoKvCacheSizeBatchOrCancellationChangesAnAnswer) {
  const char* asked = std::getenv("SPILLWAY_TRIALS");
  std::int64_t preemptions = 0;
  for (int seed = 0; seed < (asked ? std::stoi(asked) : 150); ++seed) {
    std::mt19937 random(seed);
    const bool has_encoder = seed % 2 == 0;
    SchedulerConfig tight{
        .pipeline = {.steps_in_flight = 1 + static_cast<int>(random() % 4),
                     .step_tokens = static_cast<int>((has_encoder ? 13 : 1) + random() % 20),
                     .min_micro_batch = seed % 3},
        .has_encoder = has_encoder,
        .paged = seed % 3 == 0,
        .speculation = {.enabled = seed % 5 > 1, .has_draft = seed % 5 > 2},
        .ranks = 1 + seed % 7,
        .balanced_rows = 1 + seed % 5};
    std::vector<PreparedRequest> requests;
    for (int count = 0; count < 24; ++count) {
      const PreparedRequest& request = requests.emplace_back(random_request(random, has_encoder));
      const PromptPart& part = request.parts[0];
      const auto worst =
          part.source.size() + part.prefix.size() + request.settings.beams * (part.max_tokens - 1);
      tight.pipeline.cache_slots = std::max(tight.pipeline.cache_slots, static_cast<int>(worst));
    }

    tight.pipeline.cache_slots *= 1 + seed % 7 / 4;

    tight.pipeline.usual_step_tokens = tight.pipeline.step_tokens;
    if (seed % 4 == 1) {
      tight.window = 1 + seed % 6;
      tight.pipeline.max_window_slots = 4 * tight.window + seed % 9;  // for up to four beams
      tight.pipeline.cache_slots *= 4;  // whose prompts may have to be computed apart
    }

    Bench crowded(tight);
    if (seed % 4 < 2) crowded.dispatcher.favor_latency();
    std::size_t cancelled = 0;
    for (const PreparedRequest& request : requests) {
      const Ticket ticket =
          crowded.submit(request, random() % 3 ? Priority::batch : Priority::interactive);
      while (random() % (2 + seed % 11)) crowded.turn();
      if (random() % 8) continue;
      crowded.dispatcher.close(random() % (ticket + 1), {});
      ++cancelled;
    }
    crowded.finish();
    preemptions += crowded.dispatcher.stats().preemptions;

    ASSERT_GE(crowded.answers.size(), requests.size() - cancelled) << seed;
    for (const auto& [ticket, answer] : crowded.answers) {
      Bench alone({.pipeline = {.step_tokens = 1000, .cache_slots = 1000},
                   .has_encoder = has_encoder,
                   .window = tight.window});
      alone.submit(requests[ticket]);
      alone.finish();
      ASSERT_EQ(answer, alone.answers[0]) << seed;
    }
  }
  EXPECT_GT(preemptions, 100);
}

TEST(Scheduler, AnAnswerThatOutgrowsTheKvCacheFailsAloneAndOneThatFillsItDoesNot) {
  for (const bool has_encoder : {false, true}) {
    Bench bench({.pipeline = {.steps_in_flight = 2,
                              .step_tokens = 20,
                              .usual_step_tokens = 20,
                              .cache_slots = 50},
                 .has_encoder = has_encoder});
    const int longest = has_encoder ? 40 : 41;
    const Ticket too_long =
        bench.submit(hash_request(distinct_prompt(1, 10), longest + 1, has_encoder));
    const Ticket exact = bench.submit(hash_request(distinct_prompt(2, 10), longest, has_encoder));
    bench.finish();
    EXPECT_EQ(bench.errors.at(too_long), RequestError::Kind::too_long);
    EXPECT_EQ(bench.answers.at(exact).at(0).first.size(), longest);
  }
}

// The share of all rows that had been computed when a short request, sent after `first`, ended.
double rows_before_a_short_answer(const PreparedRequest& first, const SchedulerConfig& capacity) {
  Bench bench(capacity);
  bench.dispatcher.favor_latency();
  bench.submit(first, Priority::interactive);
  bench.turn();
  const Ticket brief = bench.submit(hash_request(distinct_prompt(2, 8), 8, capacity.has_encoder),
                                    Priority::interactive);
  const auto rows = [&] {
    double sum = 0;
    for (const Step& step : bench.steps) sum += tokens_in(step);
    return sum;
  };
  while (!bench.answers.contains(brief) && bench.turn()) {
  }
  const double before = rows();
  bench.finish();
  return before / rows();
}

TEST(Scheduler, AShortRequestDoesNotWaitForALongPrompt) {
  for (const int ranks : {1, 2}) {
    EXPECT_LT(rows_before_a_short_answer(hash_request(distinct_prompt(1, 4000), 1, false),
                                         {.pipeline = {.steps_in_flight = ranks,
                                                       .step_tokens = 4096,
                                                       .usual_step_tokens = 4096,
                                                       .cache_slots = 5000}}),
              0.25);
  }
}

TEST(Scheduler, AShortRequestDoesNotWaitForTheSentencesOfALongText) {
  PreparedRequest text = hash_request(distinct_prompt(1, 20), 20, true);
  text.parts.resize(300, text.parts[0]);
  EXPECT_LT(
      rows_before_a_short_answer(
          text, {.pipeline = {.step_tokens = 4096, .cache_slots = 2000}, .has_encoder = true}),
      0.1);
}

TEST(Scheduler, ACommonPrefixIsComputedOnceWithinAStepAndAfterIt) {
  Bench bench({.pipeline = {.step_tokens = 1000, .cache_slots = 1000}});
  std::vector<Token> prompt(101, 1);
  for (int round = 0; round < 2; ++round) {
    for (int count = 0; count < 3; ++count) {
      ++prompt.back();
      bench.submit(hash_request(prompt, 1, false));
    }
    bench.finish();
  }
  EXPECT_EQ(tokens_in(bench.steps.at(0)), 103);
  EXPECT_EQ(tokens_in(bench.steps.at(1)), 3);
  EXPECT_EQ(bench.dispatcher.stats().reused_prompt_tokens, 500);
}

TEST(Scheduler, APrefixIsReusedOnlyWhileTheWindowBeforeItsEndIsHeld) {
  Bench bench(
      {.pipeline = {.step_tokens = 30, .cache_slots = 1000, .max_window_slots = 40}, .window = 8});
  const auto reused_by = [&](const std::vector<Token>& prompt) {
    const auto before = bench.dispatcher.stats().reused_prompt_tokens;
    bench.submit(hash_request(prompt, 2, false));
    bench.finish();
    return bench.dispatcher.stats().reused_prompt_tokens - before;
  };
  EXPECT_EQ(reused_by(distinct_prompt(2, 100)), 0);
  EXPECT_EQ(reused_by(distinct_prompt(2, 100)), 99);
  EXPECT_EQ(reused_by(distinct_prompt(3, 100)), 0);
  EXPECT_EQ(reused_by(distinct_prompt(2, 100)), 0);
  EXPECT_EQ(reused_by(distinct_prompt(2, 100)), 99);
  for (const Ticket same : {1, 3, 4}) EXPECT_EQ(bench.answers.at(same), bench.answers.at(0));
}

TEST(Scheduler, AStepsBytesDoNotGrowWithThePosition) {
  const auto bytes_at = [](int position) {
    Bench bench({.pipeline = {.step_tokens = 4096, .cache_slots = 40'000}});
    PreparedRequest request = hash_request(distinct_prompt(1, position), 3, false);
    request.settings.penalties.repetition = 1.1F;
    bench.submit(request);
    bench.finish();
    return pack(WorkerMessage(bench.steps.back())).size();
  };
  EXPECT_EQ(bytes_at(32'000), bytes_at(1000));
  EXPECT_LT(bytes_at(32'000), 200);
}

TEST(Scheduler, BeamsShareOneSourceAndAForcedTokenCostsNoStep) {
  Bench bench({.pipeline = {.step_tokens = 1000, .cache_slots = 1000}, .has_encoder = true});
  PreparedRequest request = hash_request(distinct_prompt(1, 50), 3, true);
  request.settings.beams = 4;
  request.parts[0].forced_first = 7;
  bench.submit(request);
  bench.finish();
  ASSERT_EQ(bench.steps.size(), 2);
  EXPECT_THAT(bench.steps[0].segments.at(0).tokens, testing::ElementsAre(2, 7));
  EXPECT_EQ(bench.steps[1].sources.size(), 1);
  EXPECT_EQ(tokens_in(bench.steps[1]), 4);
}

TEST(Scheduler, SequencesAreSpreadEvenlyOverTheStepsInFlight) {
  Bench bench({.pipeline = {.steps_in_flight = 3,
                            .step_tokens = 1000,
                            .usual_step_tokens = 1000,
                            .cache_slots = 1000}});
  for (int number = 0; number < 30; ++number) bench.submit(hash_request({number}, 5, false));
  bench.finish();
  ASSERT_EQ(bench.steps.size(), 15);
  for (const Step& step : bench.steps) EXPECT_EQ(step.segments.size(), 10);
}

TEST(Scheduler, ChunksOfALongPromptFollowEachOtherThroughThePipeline) {
  Bench bench({.pipeline = {.steps_in_flight = 3,
                            .step_tokens = 1000,
                            .usual_step_tokens = 192,
                            .cache_slots = 1000}});
  bench.submit(hash_request(distinct_prompt(1, 900), 1, false));
  bench.turn();
  EXPECT_EQ(bench.steps.size(), 3);
}

TEST(Scheduler, StepsInFlightBeyondOneForEachRankCarryOnlyPrompts) {
  Bench bench({.pipeline = {.steps_in_flight = 3,
                            .step_tokens = 4000,
                            .usual_step_tokens = 192,
                            .cache_slots = 8000},
               .ranks = 2});
  for (int number = 0; number < 40; ++number) {
    bench.submit(hash_request(distinct_prompt(number, 50), 30, false));
  }
  bench.turn();
  ASSERT_EQ(bench.steps.size(), 3);
  EXPECT_LT(tokens_in(bench.steps[0]), 300);
  while (bench.steps.size() < 30) bench.turn();
  EXPECT_EQ(bench.results.size(), 1);
  EXPECT_EQ(bench.steps.back().segments.size(), 20);
}

TEST(Scheduler, MakesMoreGroupsThanRanksOnlyOfEnoughSequences) {
  const auto group_size = [](int requests) {
    Bench bench({.pipeline = {.steps_in_flight = 4,
                              .step_tokens = 4000,
                              .usual_step_tokens = 4000,
                              .min_micro_batch = 10,
                              .cache_slots = 8000},
                 .ranks = 2});
    for (int number = 0; number < requests; ++number) {
      bench.submit(hash_request(distinct_prompt(number, 5), 30, false));
    }
    while (bench.steps.size() < 30) bench.turn();
    return bench.steps.back().segments.size();
  };
  EXPECT_EQ(group_size(8), 4);
  EXPECT_EQ(group_size(36), 12);
  EXPECT_EQ(group_size(80), 20);
}

TEST(Scheduler, ASourceLongerThanTheUsualStepDoesNotWaitForTheAnswersAhead) {
  Bench bench({.pipeline = {.steps_in_flight = 2,
                            .step_tokens = 1000,
                            .usual_step_tokens = 256,
                            .cache_slots = 2000},
               .has_encoder = true});
  for (int number = 0; number < 2; ++number) bench.submit(hash_request({number}, 100, true));
  bench.turn();
  const Ticket late = bench.submit(hash_request(distinct_prompt(2, 500), 1, true));
  bench.finish();
  EXPECT_EQ(bench.finish_order.front(), late);
}

TEST(Scheduler, APagedEncoderIsReadOnlyForWavesOfSources) {
  const auto encoding_steps = [](bool paged) {
    Bench bench({.pipeline = {.step_tokens = 2000, .cache_slots = 4000},
                 .has_encoder = true,
                 .paged = paged});
    for (int number = 0; number < 600; ++number) {
      bench.submit(hash_request(distinct_prompt(number, 20), 10 + number % 23, true));
    }
    bench.finish();
    EXPECT_EQ(bench.dispatcher.stats().preemptions, 0);
    return std::ranges::count_if(bench.steps, encodes);
  };
  EXPECT_LT(4 * encoding_steps(true), encoding_steps(false));
}

TEST(Scheduler, AnInteractiveRequestPassesBatchRowsThatFillTheKvCache) {
  Bench bench({.pipeline = {.step_tokens = 100, .cache_slots = 200}});
  for (int number = 0; number < 20; ++number)
    bench.submit(hash_request(distinct_prompt(number, 10), 40, false));
  for (int turn = 0; turn < 30; ++turn) bench.turn();
  const Ticket interactive =
      bench.submit(hash_request(distinct_prompt(99, 90), 3, false), Priority::interactive);
  bench.finish();
  EXPECT_EQ(bench.finish_order.front(), interactive);
}

TEST(Scheduler, BatchRowsAreNotStarvedByEndlessInteractiveRequests) {
  Bench bench({.pipeline = {.step_tokens = 4, .cache_slots = 20}});
  const Ticket is_batch = bench.submit(hash_request({1}, 8, false));
  for (int turn = 0; turn < 100; ++turn) {
    bench.submit(hash_request({turn}, 8, false), Priority::interactive);
    bench.turn();
  }
  EXPECT_TRUE(bench.answers.contains(is_batch));
}

TEST(Scheduler, BatchRowsGetEveryFifthTurnBehindAStandingBacklog) {
  Bench bench({.pipeline = {.step_tokens = 4, .cache_slots = 10}});  // room for one at a time
  constexpr Ticket backlog = 100;
  for (int number = 0; number < 120; ++number) {
    bench.submit(hash_request({number}, 8, false),
                 bench.submitted < backlog ? Priority::interactive : Priority::batch);
  }
  bench.finish();
  for (std::size_t turn = 1; turn < backlog; ++turn) {
    EXPECT_EQ(bench.finish_order[turn] >= backlog, turn % 5 == 0) << turn;
  }
}

TEST(Scheduler, ACancelledRequestFreesItsKvCacheAtOnce) {
  Bench bench(
      {.pipeline = {
           .steps_in_flight = 2, .step_tokens = 10, .usual_step_tokens = 10, .cache_slots = 200}});
  const Ticket ticket = bench.submit(hash_request(distinct_prompt(1, 100), 50, false));
  bench.turn();
  EXPECT_EQ(bench.dispatcher.stats().cache_slots_used, 20);
  bench.dispatcher.close(ticket, {});
  EXPECT_EQ(bench.dispatcher.stats().cache_slots_used, 0);
  bench.finish();
}

TEST(Scheduler, MaxTokensCountsAllTheSentencesOfAnAnswer) {
  Bench bench({.pipeline = {.step_tokens = 100, .cache_slots = 200}, .has_encoder = true});
  PreparedRequest request = hash_request({1, 2}, 4, true);
  request.parts.resize(3, request.parts[0]);
  request.settings.max_tokens = 6;
  bench.submit(request);
  bench.finish();
  EXPECT_EQ(bench.answers[0].at(0).first.size(), 6);
}

TEST(Scheduler, ANaNDoesNotReachRequestsThatShareItsPrefix) {
  Bench bench({.pipeline = {.step_tokens = 100, .cache_slots = 200}});
  const Ticket poisoned = bench.submit(hash_request({1, 2, HashModel::poison}, 3, false));
  const Ticket beside = bench.submit(hash_request({1, 2, 3}, 3, false));
  bench.finish();
  const Ticket later = bench.submit(hash_request({1, 2, 3}, 3, false));
  bench.finish();
  EXPECT_FALSE(bench.answers.contains(poisoned));
  EXPECT_EQ(bench.answers.at(beside), bench.answers.at(later));
}

// Time on the bench's own clock for one long answer, over that without speculation.
double time_ratio(const std::function<void(Bench&)>& set_up) {
  const auto run = [&](bool enabled) {
    Bench bench(
        {.pipeline = {.step_tokens = 100, .cache_slots = 3000}, .speculation = {enabled, true}});
    set_up(bench);
    bench.submit(hash_request({1, 2, 3}, 2000, false));
    bench.finish();
    return std::pair(bench.answers.at(0),
                     static_cast<double>(bench.now.time_since_epoch().count()));
  };
  const auto [plain_answer, plain_time] = run(false);
  const auto [answer, time] = run(true);
  EXPECT_EQ(answer, plain_answer);
  return time / plain_time;
}

TEST(Speculation, DraftsDeeperTheBetterTheDraftIs) {
  EXPECT_LT(time_ratio([](Bench& bench) { bench.model.wrong_drafts_in_ten = 3; }), 0.5);
  EXPECT_LT(time_ratio([](Bench& bench) { bench.model.wrong_drafts_in_ten = 0; }), 0.1);
}

TEST(Speculation, SwitchesItselfOffWhereItLoses) {
  EXPECT_LT(time_ratio([](Bench& bench) { bench.model.wrong_drafts_in_ten = 10; }), 1.03);
  EXPECT_LT(time_ratio([](Bench& bench) { bench.draft_time = bench.step_time; }), 1.03);
  EXPECT_LT(time_ratio([](Bench& bench) { std::swap(bench.row_time, bench.step_time); }), 1.03);
}

TEST(Speculation, DraftsWhatFollowedTheLongestRepeatInTheSequenceOrItsSource) {
  const auto drafts = [](const std::vector<Token>& sequence, const std::vector<Token>& source) {
    const AcceptanceRate acceptance;
    DraftTree tree(sequence.back(), 3, acceptance);
    tree.add_repeat(sequence, source);
    std::vector<Token> tokens;
    for (const auto& node : std::span(tree.nodes()).subspan(1)) tokens.push_back(node.token);
    return tokens;
  };
  EXPECT_THAT(drafts({1, 2, 3, 4, 5, 2, 3, 6, 1, 2, 3}, {}), testing::ElementsAre(4, 5, 2));
  EXPECT_THAT(drafts({9, 1, 2}, {7, 1, 2, 8}), testing::ElementsAre(8));
  EXPECT_THAT(drafts({1, 2, 3, 2}, {}), testing::IsEmpty());
}

}  // namespace
}  // namespace spillway
