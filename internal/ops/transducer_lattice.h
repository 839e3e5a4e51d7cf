#pragma once

#include <ATen/core/Tensor.h>

namespace tutti::ops {

// Each row's negative log-likelihood, [B], summed over all paths through its lattice; zero for a
// row with no frame. Differentiable once.
//
//   moves            [B, T, U + 1, 2], as score_moves gives them; the padding may hold anything
//   frames, lengths  int64 [B] on the same device, at most T and U
//
// With `durations` it is the token-and-duration loss of Xu et al. (2023). The moves then have a
// log-probability for each duration too, and go on by any of them, a blank by any but 0. A path
// ends with a blank that lands just after the last frame. A row with no path has a loss of zero.
at::Tensor lattice_loss(const at::Tensor& moves, const at::Tensor& frames,
                        const at::Tensor& lengths, at::IntArrayRef durations = {});

// Its reference, in ATen operators. It never waits for a device.
at::Tensor lattice_loss_in_aten(const at::Tensor& moves, const at::Tensor& frames,
                                const at::Tensor& lengths, at::IntArrayRef durations = {});

// Stands for a move of probability zero. It is finite, so that sums can be taken apart again.
constexpr double kImpossible = -1e5;

// What a back end provides.
struct LatticeKernel {
  struct Solution {
    at::Tensor losses;  // [B]
    at::Tensor slopes;  // As the moves: the gradient of each row's own loss.
  };
  Solution (*solve)(const at::Tensor& moves, const at::Tensor& frames, const at::Tensor& lengths,
                    at::IntArrayRef durations);
  bool takes_durations = false;
};

}  // namespace tutti::ops
