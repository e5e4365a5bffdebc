#include "program/messages.h"

#include <gtest/gtest.h>

namespace spillway {
namespace {

TEST(Messages, AStepSurvivesPacking) {
  const Step sent{
      .id = 1LL << 40,
      .sources = {{.tokens = {5, 6}, .slots = {1, 2}}},
      .segments = {
          {.tokens = {7}, .slots = {3}, .source = 0, .samples = {SampleRequest{.row = 4}}}}};
  const Step step = std::get<Step>(unpack_for_worker(pack(WorkerMessage(sent))));
  EXPECT_EQ(step.id, sent.id);
  EXPECT_EQ(step.sources.at(0).tokens, sent.sources[0].tokens);
  EXPECT_EQ(step.segments.at(0).slots, sent.segments[0].slots);
  EXPECT_EQ(step.segments.at(0).samples.at(0).row, 4);
}

TEST(Messages, ActivationsAreExactAndTakeNoSpareMemory) {
  const ActivationMessage sent{3, 2, std::vector<float>(100'000, 1e-40F), {0.1F, -2}};
  const Payload payload = pack(WorkerMessage(sent));
  EXPECT_LT(payload.capacity(), payload.size() + kib);
  const auto activations = std::get<ActivationMessage>(unpack_for_worker(payload));
  EXPECT_EQ(activations.encoder, sent.encoder);
  EXPECT_EQ(activations.decoder, sent.decoder);
}

TEST(Messages, ACutPayloadIsAnError) {
  Payload payload = pack(CoordinatorMessage(StageTiming{.link_wait = 0.5}));
  EXPECT_EQ(std::get<StageTiming>(unpack_for_coordinator(payload)).link_wait, 0.5);
  payload.pop_back();
  EXPECT_THROW(unpack_for_coordinator(payload), std::runtime_error);
}

}  // namespace
}  // namespace spillway
