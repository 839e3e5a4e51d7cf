#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tutti/dp/internal/workers/context.h"

// Users write their own activation checkpoints: an autograd Function that runs a block without a
// graph, and again in backward. The second run cannot repeat a replica's random draws, and after
// forward() it is outside the replica altogether. These functions turn that into an error.
namespace tutti::dp::internal {

// Call these before an operator draws from a replica's stream, or needs the whole batch. They throw
// Refusal in a recomputation that would get it wrong.
void check_draw();
void check_whole_batch();

// After forward(): makes the checks above work in the backward pass of `results`.
void watch_for_recomputation(const std::vector<at::Tensor>& results,
                             const std::vector<NodeRange>& suspects);

}  // namespace tutti::dp::internal
