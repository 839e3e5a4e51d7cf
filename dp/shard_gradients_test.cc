#include <torch/torch.h>

#include <set>

#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/support/sharded_training.h"

namespace tutti::dp {
namespace {

using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::says;
using torch::Tensor;

std::unique_ptr<torch::optim::Optimizer> stock_sgd(const std::vector<Tensor>& share) {
  return std::make_unique<torch::optim::SGD>(share, 0.1);
}

class ShardGradients : public testing::OnDevices {
 protected:
  static DataParallel<Net> wrap() {
    return DataParallel(make_kit, place(3), {.bucket_bytes = 64, .shard_gradients = true});
  }
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(ShardGradients);

TEST_P(ShardGradients, TrainingEqualsThePlainOptimizers) {
  for (const bool hold : {false, true}) {
    testing::expect_sharded_training_matches(place(4),
                                             {.bucket_bytes = 64, .shard_gradients = true},
                                             testing::normalized_loss, hold, std::identity());
    testing::expect_sharded_training_matches(place(3),
                                             {.micro_batch_rows = 3, .shard_gradients = true},
                                             testing::plain_loss, hold, std::identity());
    testing::expect_sharded_training_matches(place(3), {}, testing::plain_loss, hold,
                                             std::identity());
  }
}

// A replica that is ahead waits for the others, and must not while they wait for it.
TEST_P(ShardGradients, ReplicasMayReachTheirParametersInAnyOrder) {
  const auto branch = [](Net& net, const Tensor& x, bool spare_first) {
    Tensor spare = spare_first ? net->spare(x) : Tensor();
    const Tensor main = net->normalized(x);
    return testing::squares(main + (spare_first ? spare : net->spare(x)));
  };
  DataParallel parallel(make_kit, place(3), {.bucket_bytes = 1, .shard_gradients = true});
  const ShardedOptimizer optimizer(parallel, stock_sgd);
  testing::expect_step_matches(
      parallel, reference_,
      [&](Net& net, const Tensor& x) { return branch(net, x, replica_index() == 1); },
      noise({7, 4}));
}

TEST_P(ShardGradients, AFailureInBackwardReleasesTheOthersAndLeavesNoTrace) {
  auto parallel = wrap();
  const ShardedOptimizer optimizer(parallel, stock_sgd);
  const auto failing = [](Net& net, const Tensor& x) {
    const Tensor y = net->forward(x);
    if (replica_index() == 2)
      y.register_hook([](const Tensor&) { throw std::runtime_error("no"); });
    return testing::squares(y);
  };
  EXPECT_THAT(testing::error_of([&] { parallel.backward(failing, noise({7, 4})); }),
              says("replica 2"));
  testing::expect_step_matches(parallel, reference_, testing::plain_loss, noise({7, 4}));
}

TEST_P(ShardGradients, HooksAndArgumentsStillReachTheParameters) {
  auto parallel = wrap();
  const ShardedOptimizer optimizer(parallel, stock_sgd);
  for (const Net& net : {reference_, parallel.module()})
    net->out->weight.register_hook(
        [](const Tensor& gradient) { return gradient.clamp(-0.1, 0.1); });
  for (int round = 0; round < 2; ++round) {
    const Tensor x = noise({7, 4});
    parallel.backward(testing::plain_loss, x.to(first_device()) * parallel.module()->in->weight[0]);
    testing::reference_step(reference_, testing::plain_loss, x * reference_->in->weight[0]);
  }
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference_));
}

TEST_P(ShardGradients, WithoutItsOptimizerItWarnsAndGivesWholeGradients) {
  auto parallel = wrap();
  const auto step = [&] {
    testing::expect_step_matches(parallel, reference_, testing::plain_loss, noise({7, 4}));
  };
  EXPECT_THAT(testing::warnings_of(step), says("shard_gradients", "no dp::ShardedOptimizer"));
  EXPECT_EQ(parallel.module()->in->weight.grad().device(), first_device());
}

TEST_P(ShardGradients, AnOptimizerAlwaysSeesTheMastersLayout) {
  struct Checker : torch::optim::SGD {
    using SGD::SGD;
    Tensor step(LossClosure closure) override {
      for (const Tensor& weight : param_groups()[0].params()) {
        EXPECT_EQ(weight.stride(0), 1);
        EXPECT_EQ(weight.grad().strides(), weight.strides());
      }
      return SGD::step(closure);
    }
  };
  const auto make = [] {
    Net net = make_kit();
    for (const Tensor& weight : {net->in->weight, net->out->weight})
      weight.set_data(weight.detach().t().contiguous().t());
    return net;
  };
  for (const bool sharded : {false, true}) {
    DataParallel parallel(make, place(2), {.shard_gradients = sharded});
    const Net& master = parallel.module();
    ShardedOptimizer optimizer(parallel, {master->in->weight, master->out->weight},
                               [](const std::vector<Tensor>& share) {
                                 EXPECT_EQ(share[0].stride(0), 1);
                                 return std::make_unique<Checker>(share, 0.1);
                               });
    parallel.backward(testing::plain_loss, noise({7, 4}));
    optimizer.step();
  }
}

class ShardedPlaces : public ShardGradients {};
TUTTI_ON_DEVICES(ShardedPlaces, testing::Hardware::kSim);

TEST_P(ShardedPlaces, GradientsLieWithTheirOwnersAndUncoveredOnesWithTheMaster) {
  auto parallel = wrap();
  const Net& master = parallel.module();
  const ShardedOptimizer optimizer(
      parallel, {master->in->weight, master->in->bias, master->out->weight}, stock_sgd);
  testing::expect_step_matches(parallel, reference_, testing::plain_loss, noise({7, 4}));
  std::set<c10::DeviceIndex> owners;
  for (const Tensor& covered : {master->in->weight, master->in->bias, master->out->weight})
    owners.insert(covered.grad().device().index());
  EXPECT_EQ(owners.size(), 3);
  EXPECT_EQ(master->out->bias.grad().device(), first_device());
}

}  // namespace
}  // namespace tutti::dp
