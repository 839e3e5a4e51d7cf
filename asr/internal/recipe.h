#pragma once

#include <cstdint>
#include <string_view>

#include "tutti/asr/conformer.h"

namespace tutti::asr::internal {

// A model's size and how to train it.
struct Recipe {
  ConformerOptions encoder;
  int64_t epochs = 1;
  // Over all replicas and ranks.
  int64_t batch_size = 32;
  double learning_rate = 1e-3;
  // The share of the steps in which the learning rate rises.
  double warmup = 0.15;
  double weight_decay = 0.05;
  double max_gradient_norm = 1;
  bool augment = true;
};

// Throws std::invalid_argument for an unknown name.
Recipe preset(std::string_view name);

}  // namespace tutti::asr::internal
