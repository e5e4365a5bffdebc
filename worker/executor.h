#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "model/model.h"
#include "program/plan.h"
#include "worker/activations.h"
#include "worker/rank_memory.h"
#include "worker/step_layout.h"
#include "worker/weights/weights.h"

namespace spillway {

// Runs a rank's blocks, of any family, on any device.
class Executor {
 public:
  Executor(const Model& model, const Plan& plan, const Pipeline& pipeline, Rank rank,
           Device& device, ThreadPool& pool, const std::filesystem::path& offload_folder);
  ~Executor();

  // What decides which matrices a stage multiplies.
  struct Load {
    bool encodes = false;
    std::int64_t samples = 0;
    bool draft = false;
  };
  // Appends those that must be paged, in order, for Weights::expect.
  void list_matrices(const Stage& stage, Load load, std::vector<WeightId>& order) const;
  Weights& weights() { return weights_; }
  const Workspace& columns() const { return memory_.columns; }

  // Takes `activations` through the stage, in place. The stage with the head returns its choices.
  std::vector<SampleResult> run(const Stage& stage, const StepLayout& layout,
                                Activations& activations);

 private:
  void apply(const Block& block, const Embed& embed);
  void apply(const Block& block, const Attention& attention);
  void apply(const Block& block, const FeedForward& feed_forward);
  void apply(const Block& block, const Normalize& normalize_block);
  void apply(const Block& block, const Project& project);
  void apply(const Block& block, const Head& head);

  void keep_sampled_rows();
  Matrix project_attention(const Attention& attention, const Matrix& input, const KvCache& cache);
  Matrix enter(const ResidualNorm& norm);
  void leave(const ResidualNorm& norm, const Linear& linear, const Matrix& input);
  void matmul(const Linear& linear, const Matmul& op);
  void normalize(const Norm& norm, const Matrix& input, const Matrix& output);
  void look_up(WeightId table, StepLayout::Run rows, int offset, Gather gather);
  Matrix cos_sin_of(const Rope& rope);

  static Matrix floats(const Buffer& buffer, std::int64_t rows, std::int64_t columns);
  Matrix operands(const Buffer& buffer, std::int64_t rows, std::int64_t columns) const;
  Matrix block_input(std::int64_t columns) const;
  std::int64_t outputs(const Linear& linear) const { return model_.weights[linear.weight].rows; }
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
  int past_attention_;  // the block after the model's last attention
  RankMemory memory_;
  Weights weights_;
  Upload index_upload_;
  Upload cos_sin_upload_;

  // The stage being run.
  struct Pass {
    const StepLayout* layout = nullptr;
    const StepLayout::Side* side = nullptr;
    Matrix stream;                          // of `side`
    Matrix encoded;                         // the encoder's output, in a decoder stage
    const std::int32_t* sampled = nullptr;  // rows of `stream`; null if it has only those
    const Rope* rope = nullptr;
    Matrix cos_sin;  // of `rope`
    std::vector<std::shared_ptr<void>> kept;
    std::vector<SampleResult> results;
  } pass_;
};

}  // namespace spillway
