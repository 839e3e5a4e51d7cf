#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "tutti/asr/internal/heads/transducer_design.h"

// The transducer's joint network, fused with the scoring of its moves. All logits at once would be
// the largest tensor in training, so they exist only a piece at a time.
namespace tutti::asr::internal {

// The most numbers that one piece of the joint network's hidden layer or logits holds.
inline constexpr int64_t kJointPieceValues = 1 << 20;
inline constexpr int64_t kJointPieceValuesOnDevices = 1 << 28;

// The moves' log-probabilities [B, T, U + 1, 2 + durations] for ops::lattice_loss, of the logits
// linear(tanh or relu(heard[b, t] + predicted[b, u]), weight, bias). Those are computed piece by
// piece, and again in backward. The padding must be finite.
//
//   heard [B, T, width], predicted [B, U + 1, width],
//   weight [classes + durations, width], bias [classes + durations]
//   labels [B, U + 1]
at::Tensor joint_moves(const at::Tensor& heard, const at::Tensor& predicted,
                       const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& labels,
                       at::IntArrayRef frames, at::IntArrayRef lengths,
                       const TransducerDesign& design = {});

}  // namespace tutti::asr::internal
