#pragma once

#include <cmath>
#include <string>

#include "model/builder.h"

namespace spillway {

// The layer that BART, M2M100 and OPT all inherit from fairseq, names included.
struct FairseqLayer {
  std::string attention_class;
  int width = 0;
  int inner = 0;
  int heads = 0;
  int head_size = 0;
  NamedActivation activation;
  bool norm_after = false;
  bool bias = true;

  void attend(const Module& layer, const std::string& name, Attention::Kind kind) const {
    const Module attention = layer.child(name, attention_class);
    const auto project = [&](const char* part) {
      return attention.linear(part, width, width, bias);
    };
    layer.run(name, Attention{
                        .kind = kind,
                        .norm = {layer.layer_norm(name + "_layer_norm", width), norm_after},
                        .inputs = {project("q_proj"), project("k_proj"), project("v_proj")},
                        .output = project("out_proj"),
                        .heads = heads,
                        .kv_heads = heads,
                        .head_size = head_size,
                        .scale = static_cast<float>(1 / std::sqrt(head_size)),
                    });
  }

  void feed_forward(const Module& layer) const {
    layer.run("fc1", FeedForward{
                         .norm = {layer.layer_norm("final_layer_norm", width), norm_after},
                         .mlp = {.up = layer.linear("fc1", width, inner, bias),
                                 .activation = layer.activation("activation_fn", activation),
                                 .down = layer.linear("fc2", inner, width, bias)},
                     });
  }
};

}  // namespace spillway
