#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tutti/dp/transfer/loss.h"

namespace tutti::dp::internal {

// Divides gradients by a loss's count, or makes them zero if the count is. A count that is on a
// device stays there, so the host never waits for it.
class Scale {
 public:
  explicit Scale(const Count& count);

  static bool is_known_zero(const Count& count) {
    return !count.tensor().defined() && count.number() == 0;
  }

  at::Tensor times(const at::Tensor& gradient) const;

  // In place, with one launch for each dtype on an accelerator.
  void apply(std::vector<at::Tensor>& tensors) const;

 private:
  double number_;
  at::Tensor tensor_;
};

}  // namespace tutti::dp::internal
