#include "model/positions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// Whatever transformers computes in float32 is float32 here: a frequency's last bit is multiplied
// by the position.
namespace spillway {
namespace {

constexpr double turn = 2 * std::numbers::pi;

int stretch(int positions, double factor) {
  return static_cast<int>(std::min<double>(positions * factor, Config::max_size));
}

// Moves a frequency `share` of the way from its own value to that of a stretched context.
float interpolate(float frequency, double factor, double share) {
  const auto part = static_cast<float>(std::clamp(share, 0.0, 1.0));
  return frequency / static_cast<float>(factor) * part + frequency * (1 - part);
}

void scale_as_llama3(Rope& rope, const Config& scaling, double factor, int trained) {
  const double low = scaling.number("low_freq_factor");
  const double high = scaling.number("high_freq_factor");
  if (high <= low) scaling.reject("high_freq_factor", "above low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double rotations = trained * (frequency / turn);
    frequency = interpolate(frequency, factor, (high - rotations) / (high - low));
  }
}

double yarn_attention_factor(const Config& scaling, double factor) {
  const auto gain = [&](double weight) { return 0.1 * weight * std::log(factor) + 1; };
  const double above = scaling.number("mscale", 0);
  const double below = scaling.number("mscale_all_dim", 0);
  return scaling.number("attention_factor",
                        above > 0 && below > 0 ? gain(above) / gain(below) : gain(1));
}

void scale_as_yarn(Rope& rope, const Config& scaling, double factor, int trained, double theta) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  // The pair that makes a given number of rotations over the trained context.
  const auto pair_with_rotations = [&](const char* key, double fallback) {
    const double rotations = scaling.number(key, 0) > 0 ? scaling.number(key) : fallback;
    return pairs * std::log(trained / (rotations * turn)) / std::log(theta);
  };
  const bool whole = scaling.flag("truncate", true);
  const double fast = pair_with_rotations("beta_fast", 32);
  const double slow = pair_with_rotations("beta_slow", 1);
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;
  for (int i = 0; float& frequency : rope.frequencies) {
    frequency = interpolate(frequency, factor, (i++ - first) / ramp);
  }
  rope.scale = static_cast<float>(yarn_attention_factor(scaling, factor));
}

Rope plain_rope(double theta, int head_size) {
  Rope rope;
  for (int i = 0; i < head_size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_size);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return rope;
}

}  // namespace

double rope_theta(const Config& config, const char* key, double fallback) {
  const double theta = config.number(key, fallback);
  if (theta <= 1) config.reject(key, "above 1");
  return theta;
}

ScaledRope configure_rope(const Config& config, int head_size, int max_positions) {
  const Config scaling =
      config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double theta = rope_theta(scaling.has("rope_theta") ? scaling : config, "rope_theta", 1e4);
  return configure_rope(config, scaling, theta, head_size, max_positions);
}

ScaledRope configure_rope(const Config& config, const Config& scaling, double theta, int head_size,
                          int max_positions) {
  for (const Config& place : {config, scaling}) {
    if (place.number("partial_rotary_factor", 1) != 1) {
      place.not_implemented("partial_rotary_factor");
    }
  }
  if (scaling.has("full_attention")) scaling.not_implemented("full_attention");
  if (head_size % 2 != 0) config.reject("head_dim", "even, for rotary positions");
  theta = rope_theta(scaling, "rope_theta", theta);

  Rope rope = plain_rope(theta, head_size);
  const char* type_key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.text(type_key, "default");
  // Dynamic scaling changes nothing until a sequence outgrows max_position_embeddings.
  if (type == "default" || type == "dynamic") return {rope, max_positions};
  if (type != "linear" && type != "llama3" && type != "yarn") scaling.not_implemented(type_key);

  const char* trained_key = "original_max_position_embeddings";
  const int trained = config.size(trained_key, scaling.size(trained_key, max_positions));
  const double factor = type == "yarn" ? scaling.number("factor", 1.0 * max_positions / trained)
                                       : scaling.number("factor");
  if (factor < 1) scaling.reject("factor", "at least 1");
  if (type == "linear") {
    for (float& frequency : rope.frequencies) frequency /= static_cast<float>(factor);
  } else if (type == "llama3") {
    scale_as_llama3(rope, scaling, factor, trained);
    return {rope, max_positions};  // its factor is not the ratio of the two contexts
  } else {
    scale_as_yarn(rope, scaling, factor, trained, theta);
  }
  return {rope, std::max(max_positions, stretch(trained, factor))};
}

Weight fairseq_sinusoids(int positions, int width) {
  const int half = width / 2;
  const auto step = static_cast<float>(-std::log(10000.0) / std::max(half - 1, 1));
  std::vector<float> frequencies(half);
  for (int i = 0; i < half; ++i) frequencies[i] = std::exp(static_cast<float>(i) * step);

  const auto compute = [=](std::int64_t position, std::span<float> values) {
    values.back() = 0;  // left over when the width is odd
    for (int i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * frequencies[i];
      values[i] = std::sin(angle);
      values[half + i] = std::cos(angle);
    }
  };
  return {.use = Weight::Use::small,
          .rows = positions,
          .columns = width,
          .compute = compute,
          .persistent = false};
}

Weight marian_sinusoids(int positions, int width) {
  const int sines = (width + 1) / 2;
  std::vector<double> periods(sines);
  for (int i = 0; i < sines; ++i) periods[i] = std::pow(10000.0, 2.0 * i / width);

  const auto compute = [=](std::int64_t position, std::span<float> values) {
    for (int i = 0; i < sines; ++i) {
      const double angle = static_cast<double>(position) / periods[i];
      values[i] = static_cast<float>(std::sin(angle));
      if (sines + i < width) values[sines + i] = static_cast<float>(std::cos(angle));
    }
  };
  return {.use = Weight::Use::small, .rows = positions, .columns = width, .compute = compute};
}

}  // namespace spillway
