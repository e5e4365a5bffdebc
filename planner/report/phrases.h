#pragma once

#include <string>
#include <vector>

#include "planner/report/report.h"

// Wording that the text and the picture share.
namespace spillway {

// "1 rank", "2 ranks"
std::string count_of(std::int64_t count, std::string_view noun);
// "850 µs", "12.3 s", "4.5 min"
std::string format_seconds(double seconds);
// Three significant digits, without an exponent.
std::string format_rate(double rate);

std::string precision_phrase(const Plan& plan);
std::string model_phrase(const Report& report);
std::string workload_phrase(const Report& report);
std::string pipeline_phrase(const Pipeline& pipeline);
std::string device_phrase(const Report& report, Rank rank);
std::string blocks_phrase(const Report& report, Rank rank);
std::string idle_phrase(const Report& report);        // empty if every rank works
std::string prediction_phrase(const Report& report);  // the heading of the predicted figures
std::string bottleneck_phrase(const Report& report);
std::string advice_phrase(const Report& report);

// "encoder embedding, layers 0-3"
std::string stage_phrase(const Model& model, const Stage& stage);

// The ranks of a pipeline, or those in none.
std::vector<Rank> ranks_in(const Report& report, std::optional<int> pipeline);

// What all the ranks of this rank's node use of a tier; its own use, for a GPU.
Bytes shared_use(const Report& report, Rank rank, Tier tier);

// The tiers that a rank has.
std::vector<Tier> tiers_of(const RankDevice& device);

}  // namespace spillway
