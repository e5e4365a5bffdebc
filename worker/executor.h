#pragma once

#include <array>
#include <deque>
#include <filesystem>
#include <span>
#include <vector>

#include "model/model.h"
#include "program/plan.h"
#include "worker/activations.h"
#include "worker/rank_memory.h"
#include "worker/routing.h"
#include "worker/step_layout.h"
#include "worker/weights/weights.h"

namespace spillway {

// Runs the ops of a rank's blocks, on any device.
class Executor {
 public:
  Executor(const Model& model, const Plan& plan, const Pipeline& pipeline, Rank rank,
           Device& device, ThreadPool& pool, const std::filesystem::path& offload_folder);
  ~Executor();

  // What decides which matrices a stage multiplies.
  struct StepKind {
    bool encodes = false;
    std::int64_t samples = 0;
    bool draft = false;
  };
  // Appends the matrices that must be paged, in order, for Weights::expect.
  void list_matrices(const Stage& stage, StepKind step, std::vector<WeightId>& order) const;
  Weights& weights() { return weights_; }
  const MemoryLayout& memory_layout() const { return memory_.layout(); }

  // Takes `activations` through the stage, in place. The stage with the head returns its samples.
  std::vector<SampleResult> run(const Stage& stage, const StepLayout& layout,
                                Activations& activations);

 private:
  void run(const LookUpOp& op);
  void run(const CopyOp& op);
  void run(const NormOp& op);
  void run(const MatmulOp& op);
  void run(const RopeOp& op);
  void run(const StoreKvOp& op);
  void run(const AttentionOp& op);
  void run(const ExpertsOp& op);
  void run(const SampleOp& op);

  void keep_sampled_rows();
  Matrix matrix(const Tensor& tensor) const;
  const StepLayout::Keys& keys_of(const KvLayer& kv, bool cross) const;
  const std::int32_t* indices(StepLayout::Run run) const;

  // Holds host memory that a queued copy reads, until the stage is done.
  template <typename Value>
  std::span<const std::byte> keep(std::vector<Value> values) {
    const auto kept = std::make_shared<std::vector<Value>>(std::move(values));
    pass_.kept.push_back(kept);
    return std::as_bytes(std::span(*kept));
  }

  // A device buffer for inputs whose size only the step knows.
  struct Upload {
    Buffer buffer;
    Bytes capacity = 0;
    std::byte* fill(Device& device, std::span<const std::byte> bytes);
  };

  const Model& model_;
  const Pipeline& pipeline_;
  Device& device_;
  Kernels& kernels_;
  ThreadPool& pool_;
  DType type_;
  std::vector<std::vector<Op>> ops_;  // by block; empty for those of other ranks
  std::vector<Resources> resources_;  // likewise
  int past_attention_;                // the block after the model's last attention
  RankMemory memory_;
  Weights weights_;
  Upload index_upload_;
  std::deque<Upload> cos_sin_uploads_;
  Upload routed_rows_upload_;
  Upload routed_weights_upload_;

  // The stage being run.
  struct Pass {
    const StepLayout* layout = nullptr;
    const StepLayout::Side* side = nullptr;
    std::array<std::int64_t, 4> rows{};  // by Rows
    std::int64_t residual_columns = 0;
    Bytes encoded_bytes = 0;  // of the encoder's output, at the start of the input buffer
    // The rows of the residual stream to sample from; null if it has no others.
    const std::int32_t* sampled = nullptr;
    std::vector<std::pair<const Rope*, Matrix>> cos_sin;
    Routing routing;
    std::vector<std::shared_ptr<void>> kept;
    std::vector<SampleResult> results;

    std::int64_t& count(Rows of) { return rows[static_cast<int>(of)]; }
  } pass_;
};

}  // namespace spillway
