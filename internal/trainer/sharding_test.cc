#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cmath>
#include <cstdint>
#include <map>
#include <string>

#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/trainer/hold.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::trainer {
namespace {

using torch::nn::Sequential;
namespace sim = device::sim;

constexpr int64_t kWidth = 64;
constexpr double kModelBytes = (8 * kWidth + 2) * kWidth * 8;

Sequential eight_layers() {
  torch::manual_seed(0);
  Sequential net;
  for (int i = 0; i < 8; ++i) {
    const torch::nn::Linear layer(torch::nn::LinearOptions(kWidth, kWidth).bias(false));
    // The fused kernels must get the same layout for a weight, its gradient and its state.
    if (i % 2 == 1) layer->weight.set_data(layer->weight.detach().t());
    net->push_back(layer);
  }
  net->push_back(torch::nn::BatchNorm1d(kWidth));
  net->to(torch::kDouble);
  return net;
}

dp::Loss distance(Sequential& net, const at::Tensor& x) {
  return {.sum = (net->forward(x) - x).square().sum(), .count = x.size(0)};
}

// As the trainers use the optimizer.
struct Sharded {
  Sharded(const device::Placement& placement, const OptimizerOptions& options)
      : parallel(eight_layers, placement, {.shard_gradients = true}),
        optimizer(parallel, options) {}

  at::Tensor step(const at::Tensor& x) {
    return optimizer.step(0.01, parallel.backward(distance, x));
  }

  train::Checkpoints checkpoints(const std::string& folder) {
    train::Checkpoints all(folder);
    optimizer.add_to(all.add("model", *parallel.module()));
    return all;
  }

  dp::DataParallel<Sequential> parallel;
  Optimizer optimizer;
};

at::Tensor some_rows() { return torch::randn({8, kWidth}, torch::kDouble); }

class ShardedOn : public testing::OnDevices {};
TUTTI_ON_DEVICES(ShardedOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(ShardedOn, EveryRuleEndsAsOnOneDeviceThroughBadStepsAndAChangeOfDevices) {
  for (const Rule rule : {Rule::kAdamW, Rule::kAdam, Rule::kSgd}) {
    const OptimizerOptions options{.rule = rule, .weight_decay = 0.1};
    dp::DataParallel alone(eight_layers, device::select("cpu"));
    Optimizer whole(io::state_of(*alone.module()), options);
    const auto train = [&](Sharded& sharded) {
      const auto held = sharded.parallel.hold_weights();
      for (const bool bad : {true, false, false, true, false}) {
        const at::Tensor x = some_rows() * (bad ? NAN : 1);
        EXPECT_EQ(sharded.step(x).item<bool>(), bad);
        whole.step(0.01, alone.backward(distance, x));
      }
    };
    Sharded first(place(3), options), second(place(2), options);
    train(first);
    const std::string folder =
        c10::str(::testing::TempDir(), "/", static_cast<int>(GetParam()), static_cast<int>(rule));
    first.checkpoints(folder).save({});
    second.checkpoints(folder).resume();
    train(second);

    EXPECT_TRUE(testing::same_parameters(*second.parallel.module(), *alone.module(), 1e-8));
    EXPECT_TRUE(testing::same_buffers(*second.parallel.module(), *alone.module()));
    for (size_t i = 0; i < whole.parameters().size(); ++i)
      EXPECT_TRUE(testing::close(second.optimizer.momenta()[i], whole.momenta()[i], 1e-8)) << i;
  }
}

class ShardedCounts : public testing::OnDevices {
 protected:
  // The traffic is in sizes of the model.
  static void expect_cost(double traffic, double tolerance, const auto& work) {
    const sim::Counters before = sim::counters();
    work();
    EXPECT_NEAR((sim::counters().peer_bytes - before.peer_bytes) / kModelBytes, traffic, tolerance);
    EXPECT_EQ(sim::counters().host_waits, before.host_waits);
  }
};
TUTTI_ON_DEVICES(ShardedCounts, testing::Hardware::kSim);

TEST_P(ShardedCounts, EachDeviceKeepsItsShareOfTheGradientsAndTheState) {
  Sharded sharded(place(4), {});
  sharded.parallel.backward(distance, some_rows());
  std::map<int, double> gradients, state;
  for (const at::Tensor& parameter : sharded.optimizer.parameters())
    gradients[parameter.grad().get_device()] += parameter.nbytes() / kModelBytes;
  sharded.step(some_rows());
  for (const at::Tensor& tensor : sharded.optimizer.momenta())
    state[tensor.get_device()] += tensor.nbytes() / kModelBytes;
  for (const c10::Device device : sharded.parallel.devices()) {
    EXPECT_NEAR(gradients[device.index()], 0.25, 0.01) << device;
    EXPECT_NEAR(state[device.index()], 0.25, 0.005) << device;
  }
}

TEST_P(ShardedCounts, AStepSendsGradientsAndWeightsOnceAndWaitsForNothing) {
  Sharded sharded(place(4), {});
  const auto held = sharded.parallel.hold_weights();
  for (int call = 0; call < testing::kCheckedCalls; ++call) sharded.step(some_rows());
  // The rest is BatchNorm's.
  expect_cost(3 + 3, 0.15, [&] { sharded.step(some_rows()); });
}

TEST_P(ShardedCounts, InferenceUnderAHoldSendsOnlyItsResults) {
  dp::DataParallel parallel(eight_layers, place(4));
  parallel.module()->eval();
  const torch::NoGradGuard no_grad;
  const auto infer = [&] { parallel.forward(some_rows()); };
  for (int call = 0; call < testing::kCheckedCalls; ++call) infer();
  const auto held = hold_for_inference(parallel);
  expect_cost(3, 0.05, infer);
  expect_cost(6 * kWidth * 8 / kModelBytes, 1e-9, infer);
}

}  // namespace
}  // namespace tutti::trainer
