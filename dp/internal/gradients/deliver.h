#pragma once

#include <vector>

#include "tutti/dp/internal/gradients/scale.h"
#include "tutti/dp/internal/gradients/sums.h"

// The last stage of a training step: reduced gradients go to where Tensor::backward would have put
// them. Hooks run once, on the whole gradient.
namespace tutti::dp::internal {

// Adds `means` to the master's gradients, and passes on the outside gradients of the reduced
// `sums`. With a count of zero it does neither. Returns the mean loss.
at::Tensor deliver(const ReplicaSet& replicas, Gradients means, const Sums& sums);

// An argument may derive from the master's parameters. Passes `outside` on, but returns what
// reaches the parameters that way and leaves their grad() alone.
Gradients deliver_outside(const std::vector<at::Tensor>& parameters,
                          const std::vector<OutsideGradient>& outside, const Scale& scale);

}  // namespace tutti::dp::internal
