#pragma once

#include <ATen/core/Tensor.h>

#include "tutti/train/optimizers.h"

namespace tutti::trainer {

// Muon (Jordan et al. 2024) for the weights of dense convolutions, and AdamW for the rest. Muon
// steps along the orthogonal matrix nearest to Nesterov's momentum, so rare directions learn as
// fast as common ones. The step has the size of AdamW's (Liu et al. 2025), and one rate serves
// both. The momentum is AdamW's `exp_avg`, with its beta1.
class Muon : public train::AdamW {
 public:
  using train::AdamW::AdamW;

  // Makes the gradients of those weights undefined. The bits do not depend on the threads.
  at::Tensor step(LossClosure closure = nullptr) override;
};

}  // namespace tutti::trainer
