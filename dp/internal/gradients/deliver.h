#pragma once

#include <vector>

#include "tutti/dp/internal/gradients/sums.h"

// The last stage of a training step: reduced gradients go to where Tensor::backward would have put
// them. Hooks run once, on the whole gradient.
namespace tutti::dp::internal {

// Whether a gradient for the tensor must pass through autograd, and so be whole on its device.
bool has_hooks(const at::Tensor& tensor);

// Adds the divided `sums` to the master's gradients, and passes on their outside gradients. With a
// count of zero it does neither. Returns the mean loss.
at::Tensor deliver(const ReplicaSet& replicas, Sums& sums);

// Tensor::backward from the edges, on this thread.
void backward_outside(std::vector<OutsideGradient> outside);

}  // namespace tutti::dp::internal
