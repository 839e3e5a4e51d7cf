// The encoder on the CUDA kernels. The other tests of the encoder use float64, which has none.

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cmath>
#include <iostream>

#include "tutti/asr/conformer.h"
#include "tutti/device/sim.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/kernels/row_random.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/kernel_switch.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::asr {
namespace {

using testing::Hardware;
using torch::Tensor;

ConformerEncoder narrow_encoder(int64_t layers) {
  torch::manual_seed(1);
  return ConformerEncoder(ConformerOptions{
      .bands = 9, .width = 12, .layers = layers, .heads = 3, .subsampling_channels = 3});
}

dp::Loss keyed_loss(ConformerEncoder& net, const Tensor& features, const Tensor& lengths,
                    const Tensor& rows) {
  const kernels::RowRandom random(7, 0, rows);
  const auto [encoded, frames] = net(features, lengths);
  return {.sum = (encoded + 1).sin().sum(), .count = frames.sum()};
}

class ConformerKernels : public testing::OnDevices {
 protected:
  template <class Loss>
  Tensor step(dp::DataParallel<ConformerEncoder>& parallel, const Loss& loss) const {
    return parallel.backward(loss, features_, dp::host(lengths_), dp::host(torch::arange(5)));
  }

  template <class Loss>
  void expect_the_cpus_step(const device::Placement& placement, dp::BatchNorm rule,
                            const Loss& loss) const {
    const auto factory = [] { return narrow_encoder(2); };
    const size_t shards = rule == dp::BatchNorm::kPerShard ? placement.devices.size() : 1;
    dp::DataParallel cpu(factory, device::select(c10::str(shards, "xcpu")), {.batch_norm = rule});
    dp::DataParallel parallel(factory, placement, {.batch_norm = rule});
    EXPECT_TRUE(testing::close(step(parallel, loss), step(cpu, keyed_loss), 1e-5));
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *cpu.module(), 1e-5));
    EXPECT_TRUE(testing::same_buffers(*parallel.module(), *cpu.module(), 1e-5));
  }

  const testing::KernelSwitch kernels_{"1"};
  const Tensor features_ = torch::linspace(0, 999, 5 * 40 * 9).square().sin().view({5, 40, 9});
  const Tensor lengths_ = torch::tensor({40, 17, 33, 25, 0});
};
TUTTI_ON_DEVICES(ConformerKernels, Hardware::kSim, Hardware::kCuda, Hardware::kMultiGpu);

TEST_P(ConformerKernels, GiveTheCpusStepOnAnyNumberOfReplicas) {
  // The third replica's shard has no valid frame.
  for (const int replicas : {1, 2, 3}) {
    SCOPED_TRACE(replicas);
    expect_the_cpus_step(place(replicas), dp::BatchNorm::kWholeBatch, keyed_loss);
    expect_the_cpus_step(place(replicas), dp::BatchNorm::kPerShard, keyed_loss);
  }
}

TEST_P(ConformerKernels, StayWithinRoundingOfEachValuesOwnTermsOnRoughFeatures) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    torch::manual_seed(seed);
    const Tensor features = torch::randn_like(features_);
    testing::roughen({features}, 6);
    const auto on = [&](c10::Device device, torch::ScalarType type) {
      ConformerEncoder net = narrow_encoder(1);
      net->to(device, type);
      testing::Tensors inputs = net->parameters();
      inputs.push_back(features.to(device, type).detach().requires_grad_());
      return [this, net, inputs, seed] {
        const auto encode = [&](const testing::Tensors& in) {
          const kernels::RowRandom random(7, 0, torch::arange(5));
          return testing::Tensors{std::get<0>(net.ptr()->forward(in.back(), lengths_))};
        };
        return testing::differentiate(encode, inputs, {seed, 6});
      };
    };
    const testing::Exact exact(on(torch::kCPU, torch::kDouble));
    for (const c10::Device device : {c10::Device(torch::kCPU), first_device()}) {
      EXPECT_TRUE(exact.matches(on(device, torch::kFloat)(), {1e-5, testing::kUnderflow}))
          << "seed " << seed << " on " << device;
    }
  }
}

TEST_P(ConformerKernels, GiveTheCpusStepInACheckpoint) {
  expect_the_cpus_step(
      place(2), dp::BatchNorm::kWholeBatch,
      [](ConformerEncoder& net, const Tensor& features, const Tensor& lengths, const Tensor& rows) {
        const kernels::RowRandom random(7, 0, rows);
        const auto [encoded, frames] = dp::checkpoint(
            [net, lengths](const Tensor& x) mutable { return net(x, lengths); }, features);
        return dp::Loss{.sum = (encoded + 1).sin().sum(), .count = frames.sum()};
      });
}

TEST_P(ConformerKernels, ShareBatchNormWithAReplicaThatHasNone) {
  device::Placement mixed = place(2);
  mixed.devices[1] = torch::kCPU;
  expect_the_cpus_step(mixed, dp::BatchNorm::kWholeBatch, keyed_loss);
}

class ConformerLaunches : public ConformerKernels {};
TUTTI_ON_DEVICES(ConformerLaunches, Hardware::kSim);

TEST_P(ConformerLaunches, SixteenLayersTakeAtMost2200AndNoWait) {
  dp::DataParallel parallel([] { return narrow_encoder(16); }, place(1));
  step(parallel, keyed_loss);
  parallel.module()->zero_grad();
  device::sim::reset();
  step(parallel, keyed_loss);
  const device::sim::Counters counters = device::sim::counters();
  std::cout << "A Conformer of 16 layers: " << counters.launches << " launches\n";
  EXPECT_LE(counters.launches, 2200);
  EXPECT_EQ(counters.host_waits, 0);
}

}  // namespace
}  // namespace tutti::asr
