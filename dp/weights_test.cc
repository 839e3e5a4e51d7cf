#include <torch/torch.h>

#include <limits>
#include <random>

#include "tutti/device/sim.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/dp/transfer/replicate.h"
#include "tutti/tests/support/nets.h"

// Weights travel only when they have changed, and every change is seen.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::says;
using torch::Tensor;
namespace sim = device::sim;

// Large enough for a check to be worth it, with tensors of several types and layouts.
struct Assorted : torch::nn::Module {
  Tensor forward(const Tensor& x) { return head(body(x).tanh()); }

  torch::nn::Linear body = register_module("body", torch::nn::Linear(128, 128));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(128, 3));
  Tensor image = register_parameter(
      "image", torch::randn({3, 5, 2, 2}).contiguous(torch::MemoryFormat::ChannelsLast));
  Tensor odd = register_parameter("odd", torch::randn({7}, torch::kHalf));
  Tensor empty = register_parameter("empty", torch::zeros({0, 2}));
  Tensor table = register_buffer("table", torch::randn({50, 70}, torch::kDouble));
  Tensor flags = register_buffer("flags", torch::rand({1025}) > 0.5);
};
using Mixed = std::shared_ptr<Assorted>;

Mixed make_assorted() {
  torch::manual_seed(1);
  return std::make_shared<Assorted>();
}

Loss mixed_loss(Mixed& net, const Tensor& x) { return testing::squares(net->forward(x)); }

std::vector<Tensor> state_of(const Mixed& net) {
  auto tensors = net->parameters();
  for (const auto& buffer : net->buffers()) tensors.push_back(buffer);
  return tensors;
}

Tensor all_bytes(const Mixed& net) {
  std::vector<Tensor> parts;
  for (const auto& tensor : state_of(net))
    parts.push_back(tensor.detach().contiguous().view({-1}).view(torch::kByte));
  return torch::cat(parts);
}

// Every replica's tensors have the master's bytes during a call.
::testing::AssertionResult replicas_follow(DataParallel<Mixed>& parallel) {
  const auto rows = static_cast<int64_t>(parallel.size());
  const Tensor seen = parallel.apply(
      [](Mixed& net, const Tensor& x) { return all_bytes(net).expand({x.size(0), -1}); },
      torch::zeros({rows}));
  return close(seen, all_bytes(parallel.module()).expand({rows, -1}), 0);
}

class Weights : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Weights);

TEST_P(Weights, ACallSeesAnyWriteThroughData) {
  DataParallel parallel(make_assorted, place(3), {.bucket_bytes = 9000});
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  for (int round = 0; round < 3; ++round) {
    for (const auto& tensor : state_of(parallel.module())) {
      if (tensor.numel() == 0) continue;
      const auto values = tensor.data().as_strided({tensor.numel()}, {1});
      const auto pick = [&] { return values[static_cast<int64_t>(random() % tensor.numel())]; };
      const Tensor one = pick();
      const Tensor other = pick();
      if (tensor.dtype() == torch::kBool) {
        one.logical_not_();
      } else if (round == 0) {
        one.view({1}).view(torch::kByte)[0].bitwise_xor_(1);
      } else if (round == 1) {
        const Tensor kept = one.clone();
        one.copy_(other);
        other.copy_(kept);
      } else {
        one.neg_();
        values[0].neg_();
      }
      ASSERT_TRUE(replicas_follow(parallel)) << round << " " << tensor.sizes();
    }
  }
  const Tensor weight = parallel.module()->body->weight.data();
  for (const float value : {0.F, -0.F, std::numeric_limits<float>::quiet_NaN()}) {
    weight[9].fill_(value);
    EXPECT_TRUE(replicas_follow(parallel)) << value;
  }
  parallel.module()->body->weight.set_data(weight.t());
  EXPECT_TRUE(replicas_follow(parallel));
}

TEST_P(Weights, WhatOnlyAReplicaChangedIsPutBack) {
  DataParallel parallel(make_assorted, place(3));
  parallel.apply(
      [](Mixed& net, const Tensor& x) {
        if (replica_index() == 1) net->table.data()[4].zero_();
        return x;
      },
      torch::zeros({3}));
  EXPECT_TRUE(replicas_follow(parallel));

  int visited = 0;
  parallel.for_each_replica([&](Mixed& net) { net->body->weight.data()[0].fill_(++visited); });
  EXPECT_TRUE(replicas_follow(parallel));

  auto replicas = replicate(make_assorted, place(2));
  replicas[1]->table.data().zero_();
  replicas[1]->body->bias.data().zero_();
  replicas.refresh();
  EXPECT_TRUE(close(all_bytes(replicas[1]), all_bytes(replicas[0]), 0));
}

TEST_P(Weights, ChangesBeforeAndAfterAHoldAreSeen) {
  DataParallel parallel(make_assorted, place(3));
  const Tensor weight = parallel.module()->body->weight;
  weight.data()[0].zero_();
  {
    const auto held = parallel.hold_weights();
    EXPECT_TRUE(replicas_follow(parallel));
    // A hold leaves the buffers out, and a change that shows is still followed.
    parallel.module()->table.data().zero_();
    weight.detach().add_(1);
    EXPECT_TRUE(replicas_follow(parallel));
  }
  weight.data()[1].zero_();
  EXPECT_TRUE(replicas_follow(parallel));

  const auto held = parallel.hold_weights({parallel.module()->head->weight});
  EXPECT_TRUE(replicas_follow(parallel));
  weight.data()[2].zero_();
  EXPECT_TRUE(replicas_follow(parallel));
  EXPECT_THAT(error_of([&] { std::ignore = parallel.hold_weights({weight, torch::zeros({1})}); }),
              says("tensors[1] is no parameter or buffer of the master"));
}

class WeightTraffic : public testing::OnDevices {
 protected:
  static sim::Counters counted(const std::function<void()>& work) {
    sim::reset();
    work();
    return sim::counters();
  }

  static constexpr int64_t kBodyBytes = 128 * 128 * 4;
  DataParallel<Mixed> parallel_{make_assorted, place(2), {.bucket_bytes = 9000}};
  const Tensor x_ = torch::randn({4, 128});
};
TUTTI_ON_DEVICES(WeightTraffic, testing::Hardware::kSim);

TEST_P(WeightTraffic, LargeBuffersAndEditsOfPlainMembersSendNothing) {
  parallel_.for_each_replica([](Mixed&) {});
  EXPECT_LT(counted([&] { parallel_.forward(x_); }).peer_bytes, 2000);
}

TEST_P(WeightTraffic, FrozenWeightsUnderAHoldTravelOnce) {
  auto reference = make_assorted();
  for (const auto& net : {reference, parallel_.module()}) net->body->weight.requires_grad_(false);
  const auto held = parallel_.hold_weights(
      {parallel_.module()->body->weight, parallel_.module()->table, parallel_.module()->flags});
  torch::optim::SGD ours(parallel_.module()->parameters(), 0.1);
  torch::optim::SGD theirs(reference->parameters(), 0.1);
  for (int step = 0; step < testing::kCheckedCalls + 2; ++step) {
    const auto counters = counted([&] {
      ours.zero_grad();
      parallel_.backward(mixed_loss, x_);
      ours.step();
    });
    EXPECT_EQ(counters.peer_bytes > kBodyBytes, step == 0);
    EXPECT_EQ(counters.host_waits > 0, step < testing::kCheckedCalls);
    theirs.zero_grad();
    mixed_loss(reference, x_).mean().backward();
    theirs.step();
  }
  EXPECT_TRUE(testing::same_parameters(*parallel_.module(), *reference, 1e-5));
}

TEST_P(WeightTraffic, TrainingWithoutAHoldSendsOnlyGradientsUntilTheWeightsChange) {
  const auto train = [&] { parallel_.backward(mixed_loss, x_); };
  EXPECT_LT(counted(train).peer_bytes, 1.1 * kBodyBytes);
  torch::optim::SGD(parallel_.module()->parameters(), 0.1).step();
  EXPECT_GT(counted(train).peer_bytes, 2 * kBodyBytes);
  EXPECT_LT(counted(train).peer_bytes, 1.1 * kBodyBytes);
}

TEST_P(WeightTraffic, AnOptimizerThatStepsUnseenUnderAHoldIsAnError) {
  const auto held = parallel_.hold_weights();
  torch::optim::SGD optimizer(parallel_.module()->parameters(), 0.1);
  const auto train = [&] {
    for (int step = 0; step < 4; ++step) {
      parallel_.backward(mixed_loss, x_).item();
      optimizer.step();
    }
  };
  EXPECT_THAT(error_of(train), says("changed under hold_weights()", "before the optimizer steps"));
  EXPECT_TRUE(replicas_follow(parallel_));
}

TEST_P(WeightTraffic, SoIsAnEditBetweenShardedSteps) {
  const auto held = parallel_.hold_weights();
  ShardedOptimizer optimizer(parallel_, [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::SGD>(share, 0.1);
  });
  const auto train = [&](double bound) {
    for (int step = 0; step < 4; ++step) {
      parallel_.backward(mixed_loss, x_).item();
      optimizer.step();
      parallel_.module()->body->weight.data().clamp_(-bound, bound);
    }
  };
  train(1e9);
  EXPECT_THAT(error_of([&] { train(0.01); }), says("changed under hold_weights()"));
}

}  // namespace
}  // namespace tutti::dp
