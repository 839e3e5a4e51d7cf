#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace tutti::dp {

// Scales the parameters' gradients so that their joint Euclidean norm is at most `max_norm`, and
// returns the norm that they had, 0-d. Pass the master's parameters after backward(): they then
// hold the gradients of all replicas and ranks. Unlike LibTorch's own, this does not wait on the
// host. Under Options::shard_gradients every rank must call it. Throws std::invalid_argument unless
// `max_norm` is positive.
at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm);

}  // namespace tutti::dp
