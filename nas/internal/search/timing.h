#pragma once

#include <c10/core/Device.h>
#include <torch/nn/modules/container/sequential.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "tutti/dp/collective/process_group.h"

namespace tutti::nas::internal {

// The milliseconds that the module from `make` takes for one input of that shape.
using Stopwatch = std::function<double(const std::function<torch::nn::Sequential()>& make,
                                       const std::vector<int64_t>& input)>;

// Times as Budget::max_latency_ms says, on rank 0. Every rank must make the same calls, and gets
// the same times. LibTorch's generator stays as it was.
Stopwatch stopwatch_on(c10::Device device, const dp::ProcessGroup& group = {});

}  // namespace tutti::nas::internal
