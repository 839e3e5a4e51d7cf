#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace tutti::kernels {

// The transducer loss of Graves (2012), fused with the log-softmax: each row's negative
// log-likelihood, [B], in float32 or for float64 logits in that. Differentiable once. Thread-safe.
//
//   logits          [B, T, U + 1, classes], with at least 2 classes
//   targets         [B, at least U] integers, on the logits' device
//   logit_lengths   [B] integers up to T, on the CPU or that device
//   target_lengths  [B] integers up to U, likewise
//   blank           a class, counted from the end if negative
//
// With `durations`, which are numbers of frames, it is the token-and-duration loss of Xu et al.
// (2023). The logits then have one more column for each, after the classes. A row that no path fits
// has a loss of zero.
//
// No row needs to fill the padded shape, and padding may hold anything. A row with no frames has a
// loss of zero. Throws c10::ValueError for other shapes and, where they are on the CPU, for lengths
// or targets out of range. Other devices are never waited for: there, those are clamped.
at::Tensor transducer_loss(const at::Tensor& logits, const at::Tensor& targets,
                           const at::Tensor& logit_lengths, const at::Tensor& target_lengths,
                           int64_t blank = -1, at::IntArrayRef durations = {});

}  // namespace tutti::kernels
