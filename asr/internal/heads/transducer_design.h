#pragma once

#include <cstdint>
#include <vector>

namespace tutti::asr::internal {

// How a transducer may move through its lattice.
struct MoveRules {
  // An untrained model would otherwise never leave a frame.
  int64_t most_tokens_in_frame = 10;
  // If there are any, the model also predicts which of these numbers of frames to go on by (Xu et
  // al. 2023). Their logits follow the blank's.
  std::vector<int64_t> durations = {};

  bool operator==(const MoveRules&) const = default;
};

// Where published transducers differ from ours.
struct TransducerDesign {
  int64_t layers = 1;
  // Whether the embedding is as wide as the LSTM, however wide that is.
  bool full_embedding = false;
  // In the joint network, in place of tanh.
  bool relu = false;
  MoveRules moves = {};

  bool operator==(const TransducerDesign&) const = default;
};

}  // namespace tutti::asr::internal
