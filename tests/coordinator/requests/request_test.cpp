#include "coordinator/requests/request.h"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/request_limits.h"
#include "coordinator/requests/request_processor.h"
#include "coordinator/requests/workload.h"

namespace spillway {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

Request request(std::string_view fields, const Request& defaults = {}) {
  return parse_request(parse_json(fields, "test"), defaults);
}

const Model decoder{.vocabulary = 100, .context = 32};
const Model translator{.encoder_blocks = 1, .vocabulary = 100, .context = 32};

RequestProcessor processor(const Model& model, std::string_view generation = "{}") {
  const Json config = {{"decoder_start_token_id", 2}};
  return {model, nullptr,
          parse_checkpoint_settings(parse_json(generation, "test"), config, model.vocabulary)};
}

Request prompt_of(int tokens) { return {.prompt = std::vector<Token>(tokens, 5)}; }

TEST(Request, AWrongTypeOrRangeIsRefusedByName) {
  for (const std::string& name : request_fields()) {
    EXPECT_THAT([&] { parse_request({{name, Json::array({Json::array()})}}); },
                ThrowsMessage<Refusal>(HasSubstr("`" + name)));
  }
  for (const char* fields :
       {R"({"max_tokens": 1e30})", R"({"max_tokens": 1.5})", R"({"n": 0})", R"({"top_p": 1.1})",
        R"({"stop": ""})", R"({"prompt": [-1]})", R"({"prompt": [4294967297]})", R"({"seed": 0.5})",
        R"({"logit_bias": {"1x": 1}})", R"({"logprobs": 1001})", R"({"messages": []})",
        R"({"min_tokens": 3, "max_tokens": 2})", R"({"temperature": 1, "num_beams": 2})", "null"}) {
    EXPECT_THROW(request(fields), Refusal) << fields;
  }
}

TEST(Request, FieldsBeatDefaultsAndNullLeavesThem) {
  const Request parsed = request(R"({"top_k": 5.0, "n": null})", {.top_k = 9, .n = 3});
  EXPECT_EQ(parsed.top_k, 5);
  EXPECT_EQ(parsed.n, 3);
}

TEST(Request, TemplateOptionsAreMergedOverThoseInherited) {
  const Request flags = request(R"({"chat_template_kwargs": {"a": 1, "enable_thinking": false},
                                    "continue_final_message": true})");
  EXPECT_FALSE(flags.add_generation_prompt);
  const Request row =
      request(R"({"reasoning_effort": "low", "add_generation_prompt": true})", flags);
  EXPECT_EQ(row.chat_template_kwargs, R"({"a":1,"enable_thinking":true,"reasoning_effort":"low"})");
  EXPECT_FALSE(row.continue_final_message);
  EXPECT_NO_THROW(request(R"({"prompt": "raw"})", flags));
}

TEST(Request, SamplingAndBeamsCancelTheOneThatWasInherited) {
  EXPECT_EQ(request(R"({"temperature": 0.5})", {.num_beams = 4}).num_beams, 1);
  EXPECT_EQ(request(R"({"num_beams": 4})", {.temperature = 0.5}).temperature, 0);

  const RequestProcessor beams = processor(decoder, R"({"num_beams": 5, "temperature": 0.7})");
  EXPECT_EQ(beams.settings({}).beams, 5);
  EXPECT_EQ(beams.settings({.temperature = 0}).beams, 5);
  EXPECT_EQ(beams.settings({.temperature = 1}).beams, 1);

  const RequestProcessor samples = processor(decoder, R"({"do_sample": true, "temperature": 0.5})");
  EXPECT_EQ(samples.settings({}).sampling.temperature, 0.5);
  EXPECT_EQ(samples.settings({}).sampling.top_k, 50);
  EXPECT_EQ(samples.settings({.num_beams = 2}).sampling.temperature, 0);
}

TEST(Request, CheckpointSettingsThatAreNotImplementedAreRefusedUnlessTheyDoNothing) {
  EXPECT_THAT([] { processor(decoder, R"({"num_beam_groups": 2})"); },
              ThrowsMessage<Refusal>(HasSubstr("num_beam_groups")));
  EXPECT_THROW(processor(decoder, R"({"do_sample": true, "typical_p": 0.5})"), Refusal);
  EXPECT_THROW(processor(decoder, R"({"forced_bos_token_id": 100})"), Refusal);
  EXPECT_THROW(processor(decoder, R"({"sequence_bias": [[[1]]]})"), Refusal);
  EXPECT_NO_THROW(processor(decoder, R"({"typical_p": 0.5, "guidance_scale": 1.0})"));
}

TEST(Request, OnlyTheContextLimitsAnAnswer) {
  const auto limit = [](const RequestProcessor& from, const Request& asked) {
    return from.prepare(asked).parts.at(0).max_tokens;
  };
  EXPECT_EQ(limit(processor(decoder, R"({"max_length": 5, "max_new_tokens": 3})"), prompt_of(2)),
            30);
  EXPECT_EQ(limit(processor(translator), prompt_of(32)), 31);
}

TEST(Request, APromptThatDoesNotFitIsRefusedWithBothCounts) {
  const auto refusal = [](const char* tokens, const char* room) {
    return ThrowsMessage<Refusal>(AllOf(HasSubstr(tokens), HasSubstr(room)));
  };
  EXPECT_NO_THROW(processor(decoder).prepare(prompt_of(31)));
  EXPECT_THAT([] { processor(decoder).prepare(prompt_of(32)); },
              refusal("32 tokens", "context length is 32"));
  EXPECT_THAT([] { processor(translator).prepare(prompt_of(33)); }, refusal("33", "32"));
  EXPECT_THAT(
      [] { RequestLimits{.step_tokens = 9}.check(processor(translator).prepare(prompt_of(20))); },
      refusal("20", "at most 8"));
}

TEST(Request, TruncationKeepsTheEndOfAPromptAndTheStartOfASource) {
  std::vector<Token> tokens(50);
  std::iota(tokens.begin(), tokens.end(), 0);
  const Request asked{.prompt = tokens, .max_tokens = 4, .truncate = true};
  EXPECT_THAT(processor(decoder).prepare(asked).prompt_tokens,
              testing::ElementsAreArray(tokens.end() - 28, tokens.end()));
  EXPECT_THAT(processor(translator).prepare(asked).prompt_tokens,
              testing::ElementsAreArray(tokens.data(), 32));
}

TEST(Workload, FollowsTheSampleAndPassesOverBadRequests) {
  std::vector<Request> sample{prompt_of(4), prompt_of(10), prompt_of(500)};
  for (Request& asked : sample) asked.max_tokens = 6;
  sample[0].num_beams = 3;
  const Workload workload = estimate_workload(decoder, nullptr, sample, 3);
  EXPECT_EQ(workload.prompt_tokens, 7);
  EXPECT_EQ(workload.longest_prompt, 10);
  EXPECT_EQ(workload.longest_answer, 6);
  EXPECT_EQ(workload.sequences, 3);
  EXPECT_EQ(estimate_workload(decoder, nullptr, sample, 1000).longest_prompt, 31);
}

TEST(Answer, LogprobsSpellOutPartsOfCharactersAndCountOffsetsInCharacters) {
  const Json json =
      logprobs_json({{.chosen = {1, "é", std::nanf("")}},
                     {.chosen = {2, "\xF0\x9F", -1}, .top = {{3, "a", -0.5}, {4, "a", -2}}}});
  EXPECT_EQ(json.dump(), R"({"tokens":["é","bytes:\\xf0\\x9f"],"token_logprobs":[null,-1.0],)"
                         R"("top_logprobs":[null,{"a":-0.5}],"text_offset":[0,1]})");
}

}  // namespace
}  // namespace spillway
