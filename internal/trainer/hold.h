#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tutti/dp/data_parallel.h"

namespace tutti::trainer {

// For a run of calls in eval() mode, in which the buffers stay as they are too. After the first
// call, none sends any part of the model to a device, and none waits to check it.
template <class Net>
[[nodiscard]] dp::WeightHold hold_for_inference(dp::DataParallel<Net>& parallel) {
  std::vector<at::Tensor> tensors = parallel.module()->parameters();
  for (const at::Tensor& buffer : parallel.module()->buffers()) tensors.push_back(buffer);
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return parallel.hold_weights(tensors);
}

}  // namespace tutti::trainer
