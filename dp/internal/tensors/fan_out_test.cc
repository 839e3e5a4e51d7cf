#include "tutti/dp/internal/tensors/fan_out.h"

#include <gtest/gtest.h>
#include <torch/types.h>

#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/internal/transport/streams.h"

namespace tutti::dp::internal {
namespace {

TEST(FanOut, WhatWaitsForItsNodesStreamWaitsForItsWorkOnEveryDevice) {
  const auto devices = device::select("sim:0,sim:1").devices;
  const auto streams = transport_internal::current_streams(devices);
  const at::Tensor source = torch::ones({4}, devices[1]).requires_grad_();
  const auto node = fan_out(source, devices, /*own_memory=*/false)[0].grad_fn();
  ASSERT_EQ(node->stream(), streams[0]);

  device::sim::set_late(true);
  // The sum is made on the source's device, which is not the node's.
  const at::Tensor sum = (*node)({torch::ones({4}, devices[0]), torch::ones({4}, devices[1])})[0];
  EXPECT_FALSE(streams[1].query());
  streams[0].synchronize();
  EXPECT_TRUE(streams[1].query());
  EXPECT_EQ(sum.sum().item<float>(), 8);
  device::sim::reset();
}

}  // namespace
}  // namespace tutti::dp::internal
