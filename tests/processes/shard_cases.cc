#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/processes/fixture.h"
#include "tutti/tests/support/sharded_training.h"

// Options::shard_gradients, and buckets that leave during backward, across ranks.
namespace tutti::dp {
namespace {

std::unique_ptr<torch::optim::Optimizer> plain_sgd(const std::vector<at::Tensor>& share) {
  return std::make_unique<torch::optim::SGD>(share, 0.1);
}

TEST_F(Ranks, ShardedGradientsTrainAsThePlainOptimizerDoes) {
  Options options{.bucket_bytes = 64, .group = group(), .shard_gradients = true};
  testing::expect_sharded_training_matches(placement_, options, testing::normalized_loss, false,
                                           share);
  testing::expect_sharded_training_matches(placement_, options, testing::plain_loss, true, share);
  options.micro_batch_rows = 1;
  testing::expect_sharded_training_matches(placement_, options, testing::plain_loss, false, share);
}

TEST_F(Ranks, AGradientThatAnotherRankKeepsCannotBeUsedQuietly) {
  DataParallel parallel(testing::make_kit, placement_, {.group = group(), .shard_gradients = true});
  const ShardedOptimizer optimizer(parallel, plain_sgd);
  parallel.backward(testing::plain_loss, share(testing::noise({7, 4})));
  std::string errors;
  for (const auto& parameter : parallel.module()->parameters()) {
    if (parameter.grad().defined())
      errors += testing::error_of([&] { torch::nn::utils::clip_grad_norm_(parameter, 1); });
  }
  EXPECT_THAT(errors, testing::says("another rank keeps", "dp::clip_grad_norm"));
}

// The other ranks wait for each bucket, so a rank that stood in a host exchange first would hang.
TEST_F(Ranks, AnIdleOrFailedRankSendsItsBucketsBeforeItWaits) {
  DataParallel parallel(testing::make_kit, placement_,
                        {.bucket_bytes = 1, .group = group(), .shard_gradients = true});
  ShardedOptimizer optimizer(parallel, plain_sgd);
  const auto x = testing::noise({7, 4});
  for (const bool in_forward : {true, false}) {
    const auto failing = [&](testing::Net& net, const at::Tensor& own) {
      const auto hidden = net->in(own);
      if (is_last() && in_forward) throw std::runtime_error("broken");
      if (is_last())
        hidden.register_hook([](const at::Tensor&) { throw std::runtime_error("broken"); });
      return testing::squares(net->out(hidden));
    };
    EXPECT_THAT(testing::error_of([&] { parallel.backward(failing, x); }), testing::says("broken"));
  }
  parallel.backward(testing::plain_loss, is_last() ? x : x.slice(0, 0, 0));
  optimizer.step();
  testing::reference_step(reference_, testing::plain_loss, x);
  plain_sgd(reference_->parameters())->step();
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_));
}

// Larger than what the ranks can hand each other at once, and not divisible among them.
TEST_F(Ranks, LargeTensorsArriveWhole) {
  const auto make = [](int seed) {
    torch::manual_seed(seed);
    torch::nn::Linear net(401, 419);
    net->to(torch::kDouble);
    return net;
  };
  const auto step = [](torch::nn::Linear& net, const at::Tensor& x) {
    const auto y = net(x);
    return testing::squares(y.matmul(all_reduce(y.t().matmul(y))) / 100);
  };
  DataParallel parallel([&] { return make(group().rank()); }, placement_, {.group = group()});
  auto reference = make(0);
  const auto x = testing::noise({7, 401});
  parallel.backward(step, share(x));
  step(reference, x).mean().backward();
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
}

class SimRanks : public Ranks {};

TEST_F(SimRanks, NoDeviceHoldsAWholeGradient) {
  constexpr int64_t kModelBytes = 32 * 65 * 64 * 4;
  const auto make = [] {
    torch::nn::Sequential net;
    for (int i = 0; i < 32; ++i) net->push_back(torch::nn::Linear(64, 64));
    return net;
  };
  DataParallel parallel(
      make, placement_,
      {.bucket_bytes = kModelBytes / 16, .group = group(), .shard_gradients = true});
  const ShardedOptimizer optimizer(parallel, plain_sgd);
  const auto held = parallel.hold_weights();
  const auto master = placement_.devices[0];
  const int64_t before = device::sim::allocated_bytes(master);
  device::sim::reset();
  // The last rank has no rows.
  parallel.backward([](torch::nn::Sequential& net,
                       const at::Tensor& x) { return testing::squares(net->forward(x)); },
                    torch::randn({is_last() ? 0 : 4, 64}));
  EXPECT_LT(device::sim::peak_bytes(master) - before, 0.6 * kModelBytes);
}

TEST_F(Ranks, WholeBatchBatchNormCostsOneExchangeInEachDirection) {
  const auto exchanges = [&](int layers) {
    const auto make = [&] {
      torch::nn::Sequential net(torch::nn::Linear(4, 6));
      for (int i = 0; i < layers; ++i) net->push_back(torch::nn::BatchNorm1d(6));
      return net;
    };
    DataParallel parallel(make, placement_, {.group = group()});
    const auto& control = *internal::control_of(group());
    const int64_t before = control.exchanges();
    parallel.backward([](torch::nn::Sequential& net,
                         const at::Tensor& x) { return testing::squares(net->forward(x)); },
                      torch::randn({4, 4}));
    return control.exchanges() - before;
  };
  EXPECT_EQ(exchanges(4) - exchanges(1), 3 * 2);
}

}  // namespace
}  // namespace tutti::dp
