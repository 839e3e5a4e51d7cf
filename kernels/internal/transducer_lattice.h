#pragma once

#include <ATen/core/Tensor.h>

namespace tutti::kernels::internal {

// Each row's negative log-likelihood, [B], summed over all paths through its lattice; zero for a
// row with no frame. Differentiable once.
//
//   moves            [B, T, U + 1, 2], as score_moves gives them; the padding may hold anything
//   frames, lengths  int64 [B] on the same device, at most T and U
at::Tensor lattice_loss(const at::Tensor& moves, const at::Tensor& frames,
                        const at::Tensor& lengths);

// The same in ATen operators, which is what other devices than the CPU use. It never waits for one.
at::Tensor lattice_loss_in_aten(const at::Tensor& moves, const at::Tensor& frames,
                                const at::Tensor& lengths);

}  // namespace tutti::kernels::internal
