#include <gtest/gtest.h>
#include <torch/nn.h>
#include <torch/optim.h>
#include <torch/types.h>

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/device/sim.h"
#include "tutti/dp/checkpoint.h"
#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/losses.h"
#include "tutti/dp/sampler.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/dp/verify.h"

namespace {

namespace dp = tutti::dp;
namespace F = torch::nn::functional;
using torch::Tensor;
using torch::nn::Sequential;
using tutti::device::select;

Sequential make() {
  torch::manual_seed(0);
  Sequential net(torch::nn::Linear(3, 3), torch::nn::BatchNorm1d(3), torch::nn::Tanh());
  net->to(torch::kDouble);
  return net;
}

dp::Loss entropy(Sequential& net, Tensor x, Tensor labels) {
  return dp::from_mean(F::cross_entropy(net->forward(x), labels), dp::class_count(labels));
}

bool close(const Tensor& a, const Tensor& b) { return a.allclose(b, 1e-9, 1e-9); }

class Released : public testing::Test {
 protected:
  bool gradients_agree(Sequential& net) {
    return close(net->parameters()[0].grad(), plain->parameters()[0].grad());
  }

  Sequential plain = make();
  dp::DataParallel<Sequential> parallel{make, select("2xcpu")};
  const Tensor x = torch::randn({7, 3}, torch::kDouble);
  const Tensor labels = torch::arange(7).remainder(3);
};

TEST_F(Released, LossesFromMeansAndTerms) {
  const Tensor weights = torch::tensor({1.0, 2.0, 3.0}, torch::kDouble);
  const auto options = F::CrossEntropyFuncOptions().weight(weights).ignore_index(0);
  const auto terms = [&](Sequential& net, Tensor x, Tensor labels, Tensor temperature) {
    const Tensor logits = net->forward(x) / temperature;
    const dp::Loss penalty{net->parameters()[0].square().sum(), 1};
    return std::tuple(
        dp::from_mean(F::cross_entropy(logits, labels, options), dp::class_count(labels, options)) +
            0.5 * dp::Loss{logits.square().sum(), logits.numel()} + penalty * 0.01,
        dp::sum(logits.argmax(1).eq(labels).sum()));
  };
  const Tensor temperature = torch::full({}, 0.5, torch::kDouble).requires_grad_();
  const auto [loss, correct] = parallel.backward(terms, x, labels, dp::shared(temperature));
  const Tensor logits = plain->forward(x) / 0.5;
  const Tensor expected = F::cross_entropy(logits, labels, options) + 0.5 * logits.square().mean() +
                          0.01 * plain->parameters()[0].square().sum();
  expected.backward();
  EXPECT_TRUE(close(loss, expected) && gradients_agree(parallel.module()));
  EXPECT_TRUE(correct.equal(logits.argmax(1).eq(labels).sum()));
  EXPECT_TRUE(temperature.grad().defined());
}

TEST_F(Released, EvaluateAndVerify) {
  const Tensor expected = F::cross_entropy(plain->forward(x), labels);
  EXPECT_TRUE(close(parallel.evaluate(entropy, x, labels), expected));
  EXPECT_TRUE(close(parallel.evaluate(dp::Split::sizes({2, 5}), entropy, x, labels), expected));
  EXPECT_TRUE(dp::verify(parallel, entropy, x, labels));
}

TEST_F(Released, ASecondWrapperAndCheckpoints) {
  dp::DataParallel second(make, select("2xcpu"));
  parallel.backward(
      [&](Sequential& net, Tensor x) {
        const Tensor codes = dp::checkpoint([&net](Tensor h) { return net->forward(h); }, x);
        return dp::Loss{second.forward(codes).exp().sum(), x.size(0)};
      },
      x);
  (make()->forward(plain->forward(x)).exp().sum() / 7).backward();
  EXPECT_TRUE(gradients_agree(parallel.module()));
  torch::nn::Tanh block;
  EXPECT_TRUE(dp::checkpoint(block, x).equal(x.tanh()));
}

TEST_F(Released, TheSameBatchOnAllRanks) {
  dp::DataParallel whole(make, select("2xcpu"), {.same_batch_on_all_ranks = true});
  F::cross_entropy(whole.forward(x), labels).backward();
  F::cross_entropy(plain->forward(x), labels).backward();
  EXPECT_TRUE(gradients_agree(whole.module()));
}

TEST_F(Released, Shards) {
  const auto gradient_on = [&](const char* devices) {
    dp::DataParallel cut(make, select(devices), {.shards = 3});
    cut.backward(entropy, x, labels);
    return cut.module()->parameters()[0].grad();
  };
  EXPECT_TRUE(gradient_on("cpu").equal(gradient_on("2xcpu")));
  const std::vector<int64_t> batch = dp::Sampler(7, {.batch_size = 7, .shards = 3}).batches(0)[0];
  EXPECT_EQ(dp::rank_share(batch, dp::ProcessGroup(), /*shards=*/3), batch);
}

TEST_F(Released, ShardedGradientsUnderAHold) {
  dp::DataParallel spread(make, select("sim:0,sim:1"), {.shard_gradients = true});
  dp::ShardedOptimizer optimizer(spread, spread.module()->parameters(),
                                 [](const std::vector<Tensor>& share) {
                                   return std::make_unique<torch::optim::SGD>(share, 0.1);
                                 });
  torch::optim::SGD reference(plain->parameters(), 0.1);
  torch::optim::StepLR scheduler(optimizer, 1, 0.5), reference_scheduler(reference, 1, 0.5);
  const dp::WeightHold held = spread.hold_weights();
  const auto also_held = parallel.hold_weights(parallel.module()->parameters());
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    optimizer.step([&] {
      Tensor loss = spread.backward(entropy, x, labels);
      dp::clip_grad_norm(spread.module()->parameters(), 0.1);
      return loss;
    });
    scheduler.step();
    reference.zero_grad();
    F::cross_entropy(plain->forward(x), labels).backward();
    dp::clip_grad_norm(plain->parameters(), 0.1);
    reference.step();
    reference_scheduler.step();
  }
  EXPECT_TRUE(close(spread.module()->parameters()[0].cpu(), plain->parameters()[0]));
  EXPECT_EQ(optimizer.param_groups()[0].options().get_lr(),
            reference.param_groups()[0].options().get_lr());
  EXPECT_EQ(optimizer.shards().size(), 2);
  EXPECT_GT(tutti::device::sim::counters().launches, 0);
}

}  // namespace
