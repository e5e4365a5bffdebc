#include "worker/stage_loop.h"

#include <gmock/gmock.h>

#include <array>
#include <latch>
#include <numeric>

#include "delayed_device.h"
#include "program/lowering.h"
#include "random_model.h"

namespace spillway {
namespace {

constexpr int vocabulary = 331;
constexpr int prompt_tokens = 300;  // more than one block of keys

constexpr std::array configs = {
    R"({"model_type": "qwen3", "vocab_size": 331, "hidden_size": 75, "intermediate_size": 210,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "head_dim": 18, "tie_word_embeddings": false})",
    R"({"model_type": "t5", "vocab_size": 331, "d_model": 70, "d_ff": 133, "d_kv": 11,
        "num_layers": 2, "num_heads": 3, "feed_forward_proj": "gated-gelu"})",
    R"({"model_type": "m2m_100", "vocab_size": 331, "d_model": 72, "encoder_layers": 1,
        "decoder_layers": 2, "encoder_attention_heads": 3, "decoder_attention_heads": 3,
        "encoder_ffn_dim": 150, "decoder_ffn_dim": 150})",
    R"({"model_type": "opt", "vocab_size": 331, "hidden_size": 66, "word_embed_proj_dim": 40,
        "ffn_dim": 131, "num_hidden_layers": 2, "num_attention_heads": 2,
        "do_layer_norm_before": false})",
    R"({"model_type": "mistral", "vocab_size": 331, "hidden_size": 64, "intermediate_size": 70,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "sliding_window": 21})",
    R"({"model_type": "gemma3_text", "vocab_size": 331, "hidden_size": 68, "intermediate_size": 50,
        "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 10,
        "sliding_window": 21, "sliding_window_pattern": 2})",
    R"({"model_type": "qwen3_moe", "vocab_size": 331, "hidden_size": 66, "num_hidden_layers": 2,
        "num_attention_heads": 3, "num_key_value_heads": 1, "num_experts": 5,
        "num_experts_per_tok": 3, "moe_intermediate_size": 70, "norm_topk_prob": true})",
};

struct Arrangement {
  int ranks = 1;
  int threads = 1;
  int chunk = prompt_tokens;
  std::vector<Tier> tiers = {Tier::cpu};    // dealt out to the matrices and tables in turn
  std::optional<Device::Queue> slow_queue;  // for a DelayedDevice
};

// Deals the blocks out one by one, so that every cut is made and the ring is lapped many times.
Plan plan_for(const Model& model, Precision precision, const Arrangement& how) {
  Plan plan{precision.type,
            {{.steps_in_flight = 8,
              .step_tokens = 3 * prompt_tokens,
              .logit_rows = 3,
              .cache_slots = 4 * prompt_tokens,
              .warm_slots = prompt_tokens}}};
  plan.quantization = precision.quantization;
  plan.ranks.assign(how.ranks, {how.slow_queue ? 0 : -1, how.threads,
                                std::vector(model.weights.size(), Tier::absent), 0, 2});
  for (int index = 0; index < std::ssize(model.blocks); ++index) {
    const Block& block = model.blocks[index];
    const bool tied = std::holds_alternative<Embed>(block.operation) ||
                      std::holds_alternative<Head>(block.operation);
    const Rank rank = tied ? 0 : index % how.ranks;
    auto& stages = plan.pipelines[0].stages;
    if (index == 0 || index == model.encoder_blocks || stages.back().rank != rank) {
      stages.push_back({rank, index});
    }
    stages.back().end_block = index + 1;
    RankPlan& own = plan.ranks[rank];
    for (const WeightId id : weights_of(model, block)) {
      const Weight& weight = model.weights[id];
      const bool small = weight.use == Weight::Use::small;
      own.tiers[id] = small ? own.device_tier() : how.tiers[id % how.tiers.size()];
      if (!small) own.page_bytes = std::max(own.page_bytes, min_page_bytes(weight, precision));
    }
  }
  return plan;
}

std::vector<Slot> counting(int first, int count) {
  std::vector<Slot> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// Two sequences, in chunks. The first asks for every log-probability at some of its positions.
std::vector<Step> steps_for(const Model& model, int chunk) {
  std::vector<Step> steps;
  for (int first = 0; first < prompt_tokens; first += chunk) {
    const int end = std::min(prompt_tokens, first + chunk);
    Step& step = steps.emplace_back(Step{std::ssize(steps)});
    for (const int sequence : {1, 0}) {
      if (sequence == 1 && chunk == prompt_tokens) continue;
      const int slots = 2 * prompt_tokens * sequence;
      Segment segment{counting(first + sequence, end - first), counting(slots + first, end - first),
                      first == 0 ? empty_sequence : slots + first - 1};
      for (int position = first; sequence == 0 && position < end; ++position) {
        if (position % 37 == 3)
          segment.samples.push_back({.row = position - first, .logprobs = vocabulary});
      }
      if (model.has_encoder()) {
        segment.source = static_cast<int>(step.sources.size());
        step.sources.push_back({counting(5 + sequence, first == 0 ? 21 : 0),
                                counting(slots + prompt_tokens, first == 0 ? 21 : 0),
                                slots + prompt_tokens + 20});
      }
      step.segments.push_back(segment);
    }
  }
  return steps;
}

// Sends all the steps at once, and returns every log-probability that comes back.
std::vector<float> run(
    const RandomModel& random, Precision precision, const Arrangement& how,
    const std::function<void()>& after_loading = [] {}) {
  const Plan plan = plan_for(random.model, precision, how);
  const auto transports = local_ranks(how.ranks);
  Transport& coordinator = *transports[0];
  std::latch loaded(how.ranks);
  std::vector<std::jthread> workers;
  workers.reserve(how.ranks);
  for (const auto& transport : transports) {
    workers.emplace_back([&] {
      ThreadPool pool(how.threads);
      const auto device =
          how.slow_queue ? std::make_unique<DelayedDevice>(*how.slow_queue) : open_device(-1, pool);
      StageLoop loop(random.model, plan, 0, *transport, *device, pool, random.folder / "offload");
      loaded.count_down();
      try {
        loop.run();
      } catch (const std::exception& error) {
        transport->abort(error.what());
      }
    });
  }
  loaded.wait();
  after_loading();

  const std::vector<Step> steps = steps_for(random.model, how.chunk);
  for (Rank rank = 0; rank < how.ranks; ++rank) {
    for (const Step& step : steps)
      coordinator.send(rank, Channel::worker, pack(WorkerMessage(step)));
    coordinator.send(rank, Channel::worker, pack(WorkerMessage(Stop{})));
  }
  std::vector<float> scores;
  for (std::size_t answered = 0; answered < steps.size();) {
    const auto message = unpack_for_coordinator(coordinator.receive(Channel::coordinator).payload);
    if (const auto* result = std::get_if<StepResult>(&message)) {
      ++answered;
      for (const SampleResult& sampled : result->samples) {
        for (const ScoredToken& scored : sampled.top) scores.push_back(scored.score);
      }
    }
  }
  EXPECT_EQ(scores.size(), 9 * vocabulary);
  return scores;
}

using enum Tier;

TEST(Stages, GiveTheSameBitsWhateverTheBatchThreadsTiersAndRanks) {
  for (const char* config : configs) {
    const RandomModel random(config, DType::bfloat16);
    // bfloat16 is paged in place, and the others from the offload folder.
    for (const Precision type : {Precision(DType::bfloat16),
                                 {DType::float32},
                                 {DType::float16},
                                 {DType::bfloat16, Quantization::int8},
                                 {DType::float32, Quantization::int4}}) {
      SCOPED_TRACE(fmt::format("{} {} {}", random.model.family, name_of(type.type),
                               name_of(type.quantization)));
      const std::vector<float> expected = run(random, type, {});
      EXPECT_TRUE(expected == run(random, type, {.threads = 3, .chunk = 41}));
      EXPECT_TRUE(expected == run(random, type, {.chunk = 1}));
      EXPECT_TRUE(expected == run(random, type, {.threads = 2, .tiers = {disk}}));
      EXPECT_TRUE(expected == run(random, type, {.ranks = 3, .chunk = 70, .tiers = {cpu, disk}}));
    }
  }
}

TEST(Stages, OrderCopiesAndKernelsOnADeviceThatRunsLate) {
  for (const char* config : configs) {
    const RandomModel random(config, DType::bfloat16);
    SCOPED_TRACE(random.model.family);
    const std::vector<float> expected = run(random, DType::bfloat16, {});
    for (const auto slow : {Device::Queue::compute, Device::Queue::copy}) {
      EXPECT_TRUE(expected == run(random, DType::bfloat16, {1, 1, 200, {disk}, slow}));
      EXPECT_TRUE(expected == run(random, DType::bfloat16, {2, 1, 110, {gpu, cpu, disk}, slow}));
    }
  }
}

TEST(Stages, ReadNothingPastTheLastAttentionForAStepWithoutSamples) {
  const RandomModel random(configs[0], DType::float32);
  const Plan plan = plan_for(random.model, DType::float32, {.tiers = {disk}});
  ThreadPool pool(1);
  const auto device = open_device(-1, pool);
  const Executor executor(random.model, plan, plan.pipelines[0], 0, *device, pool, random.folder);
  std::vector<WeightId> order;
  executor.list_matrices(plan.pipelines[0].stages.back(), {.samples = 0}, order);
  EXPECT_EQ(random.model.weights[order.back()].names[0], "model.layers.1.self_attn.o_proj.weight");
}

TEST(Stages, PageFromAFileSystemInMemory) {
  const RandomModel random(configs[0], DType::float32, "/dev/shm");
  EXPECT_TRUE(run(random, DType::float32, {}) == run(random, DType::float32, {.tiers = {disk}}));
}

TEST(Stages, FailByNameWhenThePagedCheckpointChanges) {
  const RandomModel random(configs[0], DType::float32);
  const auto cut_short = [&] { std::filesystem::resize_file(random.folder / "weights", 1000); };
  const auto extend = [&] { std::filesystem::resize_file(random.folder / "weights", 10 * mib); };
  for (const auto& change : {std::function<void()>(extend), std::function<void()>(cut_short)}) {
    EXPECT_THAT([&] { run(random, DType::float32, {.tiers = {disk}}, change); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("weights changed")));
  }
}

std::vector<std::filesystem::path> copies_of(const RandomModel& random) {
  std::vector<std::filesystem::path> copies;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(random.folder / "offload")) {
    if (file.path().extension() == ".weight") copies.push_back(file);
  }
  return copies;
}

TEST(Stages, RebuildCopiesThatAreDamagedBeforeOrDuringARun) {
  const RandomModel random(configs[0], DType::float32);
  const Arrangement paged{.chunk = 100, .tiers = {disk}};
  const std::vector<float> expected = run(random, DType::bfloat16, paged);
  const std::vector<std::filesystem::path> copies = copies_of(random);
  const std::string whole = read_file(copies.at(0));
  const auto damage = [&] {
    const std::array<std::byte, 2> noise{std::byte{0x12}, std::byte{0x7E}};
    File(copies.at(0), O_WRONLY).write(100, noise);
    File(copies.at(1), O_WRONLY).write(std::filesystem::file_size(copies[1]) - 2, noise);
    std::filesystem::resize_file(copies.at(2), 1000);
    std::filesystem::remove(copies.at(3));
  };
  damage();
  EXPECT_TRUE(expected == run(random, DType::bfloat16, paged));
  EXPECT_TRUE(read_file(copies[0]) == whole);
  EXPECT_TRUE(expected == run(random, DType::bfloat16, paged, damage));
}

TEST(OffloadFolder, IsTrimmedOfOnlyTheCopiesThatNoRunUses) {
  const RandomModel random(configs[0], DType::float32);
  const std::filesystem::path offload = random.folder / "offload";
  std::filesystem::create_directories(offload / "not ours");
  run(random, DType::float16, {.tiers = {disk}});
  const std::size_t copies = copies_of(random).size();
  run(random, DType::bfloat16, {.tiers = {disk}}, [&] {
    trim_offload_folder(offload, gib);
    EXPECT_EQ(copies_of(random).size(), 2 * copies);
    trim_offload_folder(offload, 0);
    EXPECT_EQ(copies_of(random).size(), copies);
  });
  trim_offload_folder(offload, 0);
  EXPECT_THAT(copies_of(random), testing::IsEmpty());
  EXPECT_TRUE(std::filesystem::exists(offload / "not ours"));
}

TEST(Stages, HoldTheBytesThatThePlannerCounts) {
  const RandomModel random(configs[2], DType::float32);
  const Model& model = random.model;
  const DType type = DType::bfloat16;
  const Plan plan = plan_for(model, type, {.tiers = {gpu, cpu}, .slow_queue = Device::Queue::copy});
  const Pipeline& pipeline = plan.pipelines[0];
  const RankPlan& rank = plan.ranks[0];

  Bytes planned = rank.page_bytes * rank.ring_pages;
  for (std::size_t id = 0; id < model.weights.size(); ++id) {
    if (rank.tiers[id] == gpu) planned += resident_bytes(model.weights[id], type);
  }
  const MemoryLayout layout(model, type);
  DelayedDevice device(Device::Queue::copy);
  ThreadPool pool(1);
  const Executor executor(model, plan, pipeline, 0, device, pool, random.folder);
  EXPECT_EQ(device.allocated(),
            planned + layout.kv().total(pipeline) + layout.workspace_bytes(pipeline, type));
}

}  // namespace
}  // namespace spillway
