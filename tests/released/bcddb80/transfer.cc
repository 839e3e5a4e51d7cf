#include <gtest/gtest.h>
#include <torch/nn/modules/linear.h>
#include <torch/types.h>

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/dp/transfer/gather.h"
#include "tutti/dp/transfer/loss.h"
#include "tutti/dp/transfer/markers.h"
#include "tutti/dp/transfer/replicate.h"
#include "tutti/dp/transfer/scatter.h"
#include "tutti/dp/transfer/split.h"

namespace {

namespace dp = tutti::dp;
using Sizes = std::vector<int64_t>;

TEST(Released, Split) {
  EXPECT_EQ(dp::Split().resolve(5, 2), (Sizes{3, 2}));
  EXPECT_EQ(dp::Split::sizes({1, 4}).resolve(5, 2), (Sizes{1, 4}));
  EXPECT_EQ(dp::Split::by_cost({9, 1, 1}).resolve(3, 2), (Sizes{1, 2}));
}

TEST(Released, ReplicateScatterGather) {
  const auto placement = tutti::device::select("2xcpu");
  dp::Replicas<torch::nn::Linear> replicas =
      dp::replicate([] { return torch::nn::Linear(2, 1); }, placement);
  ASSERT_EQ(replicas.size(), 2);
  replicas[0]->bias.data().fill_(3);
  replicas.refresh();
  const torch::Tensor x = torch::arange(10.0).view({5, 2});
  const std::vector<torch::Tensor> shards = dp::scatter(x, placement);
  const torch::Tensor y =
      dp::gather(std::vector{replicas[0](shards[0]), replicas[1](shards[1])}, c10::kCPU);
  EXPECT_TRUE(y.allclose(replicas[0](x), 1e-5, 1e-5));
  y.sum().backward();
  EXPECT_EQ(replicas[0]->bias.grad().item<float>(), 5);
  const dp::Replicas<torch::nn::Linear> by_device(
      [](c10::Device) { return torch::nn::Linear(2, 1); }, placement);
  EXPECT_EQ(by_device.size(), 2);
}

struct Fields {
  dp::Shared<torch::Tensor> shared;
  dp::Host<torch::Tensor> host;
  dp::Along<torch::Tensor> along;
  dp::PerSample<std::string> names;
};

struct Result {
  dp::Padded<torch::Tensor> padded;
  dp::Loss loss;
};

TEST(Released, Markers) {
  const auto placement = tutti::device::select("2xcpu");
  const torch::Tensor x = torch::ones({3, 3});
  const std::vector<std::string> names = {"a", "b", "c"};
  const auto [shared, host, along, own] = dp::scatter(
      std::tuple(dp::shared(x), dp::host(x), dp::along(1, x), dp::per_sample(names)), placement)[1];
  EXPECT_EQ(shared.sizes(), (Sizes{3, 3}));
  EXPECT_EQ(host.sizes(), (Sizes{1, 3}));
  EXPECT_EQ(along.sizes(), (Sizes{3, 1}));
  EXPECT_EQ(own, std::vector<std::string>{"c"});

  const Fields part =
      dp::scatter(Fields{{x}, {x}, {1, x}, {names}}, placement, dp::Split::sizes({1, 2}))[1];
  EXPECT_EQ(part.shared.value.size(0), 3);
  EXPECT_EQ(part.host.value.size(0), 2);
  EXPECT_EQ(part.along.value.size(part.along.dim), 2);
  EXPECT_EQ(part.names.value.size(), 2);

  const Result joined =
      dp::gather(std::vector<Result>{{dp::padded(torch::ones({1, 1}), -1), {x.sum(), 1}},
                                     {dp::padded(torch::ones({1, 2}), -1), {x.sum(), 2}}},
                 c10::kCPU);
  EXPECT_EQ(joined.padded.value[0][1].item<double>(), joined.padded.fill);
  EXPECT_EQ(joined.loss.mean().item<float>(), 6);
  EXPECT_EQ(dp::padded(x).fill, 0);
}

TEST(Released, Loss) {
  const torch::Tensor six = torch::tensor(6.0);
  EXPECT_EQ((dp::Loss{.sum = six, .count = 3}.mean().item<float>()), 2);
  EXPECT_EQ((dp::Loss{six, torch::tensor(2)}.mean().item<float>()), 3);
  EXPECT_EQ((dp::Loss{six, 0}.mean().item<float>()), 0);
  EXPECT_EQ(dp::Count().number(), 0);
  EXPECT_EQ(dp::Count(1.5).number(), 1.5);
  EXPECT_TRUE(dp::Count(six).tensor().is_same(six));
}

}  // namespace
