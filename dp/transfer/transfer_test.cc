#include <torch/torch.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/dp/transfer/gather.h"
#include "tutti/dp/transfer/replicate.h"
#include "tutti/dp/transfer/scatter.h"
#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

using testing::close;
using ::testing::ElementsAre;
using testing::error_of;
using testing::Net;
using testing::noise;
using testing::says;
using torch::Tensor;

class Transfer : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Transfer);

TEST(Split, EvenShardsDifferByAtMostOneRow) {
  EXPECT_THAT(Split().resolve(9, 4), ElementsAre(3, 2, 2, 2));
  EXPECT_THAT(Split().resolve(2, 4), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(Split::by_cost({0, 0, 0, 0}).resolve(4, 2), ElementsAre(2, 2));
}

TEST(Split, CostsGiveTheBestOfAllThreeWayCuts) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> costs(random() % 12);
    for (auto& cost : costs) cost = static_cast<double>(random() % 20);
    const auto worst = [&](size_t a, size_t b) {
      const auto sum = [&](size_t from, size_t to) {
        return std::accumulate(costs.begin() + from, costs.begin() + to, 0.0);
      };
      return std::max({sum(0, a), sum(a, b), sum(b, costs.size())});
    };
    double best = worst(0, 0);
    for (size_t a = 0; a <= costs.size(); ++a) {
      for (size_t b = a; b <= costs.size(); ++b) best = std::min(best, worst(a, b));
    }
    const auto sizes = Split::by_cost(costs).resolve(static_cast<int64_t>(costs.size()), 3);
    ASSERT_EQ(sizes[0] + sizes[1] + sizes[2], costs.size());
    EXPECT_EQ(worst(sizes[0], sizes[0] + sizes[1]), best);
  }
}

TEST(Split, NamesWhatDoesNotFit) {
  EXPECT_THAT(error_of([] { Split::sizes({2, 2}).resolve(5, 2); }), says("[2, 2]", "batch size 5"));
  EXPECT_THAT(error_of([] { Split::sizes({6, -1}).resolve(5, 2); }), says("none negative"));
  EXPECT_THAT(error_of([] { Split::by_cost({1}).resolve(5, 2); }), says("1 costs for 5 rows"));
  EXPECT_THAT(error_of([] { Split::by_cost({1, NAN}).resolve(2, 2); }), says("row 1", "finite"));
}

TEST_P(Transfer, ScatterPlacesEachShardAndGatherUndoesIt) {
  const auto x = noise({3, 2}).requires_grad_();
  const auto placement = place(4);
  const auto shards =
      scatter(std::tuple(x, std::map<int, Tensor>{{7, x * 2}}, std::string("name")), placement);
  ASSERT_EQ(shards.size(), 4);
  for (size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(std::get<0>(shards[i]).device(), placement.devices[i]);
    EXPECT_EQ(std::get<0>(shards[i]).size(0), i < 3 ? 1 : 0);
  }
  auto [same, twice, name] = gather(shards, torch::kCPU);
  EXPECT_TRUE(close(same, x));
  EXPECT_EQ(name, "name");
  (same + twice[7]).sum().backward();
  EXPECT_TRUE(close(x.grad(), torch::full_like(x, 3)));
}

TEST(Gather, RefusesAnEmptyList) {
  EXPECT_THAT(error_of([] { gather(std::vector<Tensor>(), torch::kCPU); }), says("at least one"));
}

TEST_P(Transfer, TheFourPartsComposeIntoATrainingLoop) {
  for (int count = 1; count <= 5; ++count) {
    const auto placement = place(count);
    auto replicas = replicate(testing::make_kit, placement);
    auto reference = testing::make_kit();
    torch::optim::SGD ours(replicas[0]->parameters(), 0.1);
    torch::optim::SGD theirs(reference->parameters(), 0.1);
    Workers workers(placement);
    for (const int rows : {7, 3}) {
      const auto x = noise({rows, 4});
      replicas.refresh();
      const auto outputs = parallel_apply(
          workers, [](Net& net, const Tensor& shard) { return net->forward(shard); }, replicas,
          scatter(x, placement));
      gather(outputs, placement.devices[0]).square().mean().backward();
      reference->forward(x).square().mean().backward();
      ours.step();
      theirs.step();
      EXPECT_TRUE(testing::same_parameters(*replicas[0], *reference));
    }
  }
}

TEST_P(Transfer, ReplicasOnOneDeviceShareTheirWeights) {
  auto placement = place(2);
  placement.devices.push_back(placement.devices[1]);
  placement.devices.push_back(placement.devices[0]);
  auto replicas = replicate(testing::make_kit, placement);
  EXPECT_EQ(replicas[3]->in->weight.data_ptr(), replicas[0]->in->weight.data_ptr());
  EXPECT_EQ(replicas[2]->in->weight.data_ptr(), replicas[1]->in->weight.data_ptr());
  EXPECT_NE(replicas[3]->state.data_ptr(), replicas[0]->state.data_ptr());
}

TEST_P(Transfer, ASeedGivesTheSameWeightsAndNextDrawForAnyCount) {
  const auto factory = [] { return torch::nn::Linear(3, 2); };
  torch::manual_seed(5);
  const auto expected = factory();
  const auto next = torch::rand({3});
  for (const int count : {1, 3}) {
    torch::manual_seed(5);
    auto replicas = replicate(factory, place(count));
    EXPECT_TRUE(close(torch::rand({3}), next, 0));
    EXPECT_TRUE(testing::same_parameters(*replicas[count - 1], *expected, 0));
  }
}

TEST_P(Transfer, ReplicateRefusesAFactoryThatRepeatsOrVaries) {
  const auto net = testing::make_kit();
  EXPECT_THAT(error_of([&] { replicate([&] { return Net(net); }, place(2)); }),
              says("same tensor 'first.weight'"));
  bool bias = false;
  const auto varying = [&] {
    return torch::nn::Linear(torch::nn::LinearOptions(2, 2).bias(bias = !bias));
  };
  EXPECT_THAT(error_of([&] { replicate(varying, place(2)); }), says("replica 1", "'bias'"));
  EXPECT_THAT(error_of([&] { replicate([] { return Net(); }, place(2)); }), says("empty module"));
  EXPECT_THAT(error_of([&] { replicate(testing::make_kit, {}); }), says("no device"));
}

}  // namespace
}  // namespace tutti::dp
