#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

// Connectionist temporal classification. The blank is the last class.
namespace tutti::asr::internal {

// The fewest frames that can spell `target`: one for each token, and a blank between repeats.
int64_t ctc_min_frames(std::span<const int64_t> target);

// The rows' negative log-likelihoods, summed. logits are [B, T, classes] and targets int64
// [B, longest], on one device. A target that needs more frames than it has adds nothing to the loss
// or the gradient.
at::Tensor ctc_loss_sum(const at::Tensor& logits, at::IntArrayRef frames, const at::Tensor& targets,
                        at::IntArrayRef target_lengths);

// Greedy decoding: merges repeats in the frames' best classes, then drops blanks.
std::vector<int64_t> ctc_collapse(std::span<const int64_t> best, int64_t blank);

}  // namespace tutti::asr::internal
