#include <torch/torch.h>

#include <numeric>
#include <set>

#include "tutti/dp/clip.h"
#include "tutti/dp/sampler.h"
#include "tutti/dp/verify.h"
#include "tutti/tests/support/nets.h"

// The parts that stand beside the wrapper: clipping, verify and the sampler.
namespace tutti::dp {
namespace {

using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized_loss;
using testing::plain_loss;
using testing::says;
using torch::Tensor;

class Tools : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Tools);

TEST_P(Tools, ClippingMatchesLibTorchs) {
  DataParallel parallel(make_kit, place(3));
  auto reference = make_kit();
  for (const double limit : {1000.0, 0.1}) {
    testing::expect_step_matches(parallel, reference, plain_loss, noise({7, 4}));
    EXPECT_NEAR(clip_grad_norm(parallel.module()->parameters(), limit).item<double>(),
                torch::nn::utils::clip_grad_norm_(reference->parameters(), limit), 1e-9);
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
  }
  EXPECT_THAT(error_of([] { clip_grad_norm({}, 0); }), says("max_norm", "0"));
}

TEST_P(Tools, VerifyPassesARightModelAndLeavesNoTrace) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({7, 4});
  const auto drops = [](Net& net, const Tensor& own) {
    return net->forward(torch::dropout(own, 0.5, true));
  };
  const auto differentiates = [](Net& net, const Tensor& own) {
    own.requires_grad_();
    return testing::squares(
        torch::autograd::grad({net->forward(own).sum()}, {own}, {}, true, true)[0]);
  };
  for (const auto& report : {verify(parallel, x), verify(parallel, normalized_loss, x),
                             verify(parallel, drops, x), verify(parallel, differentiates, x)}) {
    EXPECT_TRUE(report) << report;
    EXPECT_THAT(report.text, says("3 replicas agree"));
  }
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *make_kit()));
  EXPECT_TRUE(testing::same_buffers(*parallel.module(), *make_kit()));
}

TEST_P(Tools, VerifyNamesWhatDiffersAndWhy) {
  const auto x = noise({7, 4});
  const auto diagnose = [&](const Options& options, const std::function<Tensor(Net&, Tensor)>& fn) {
    DataParallel parallel(make_kit, place(3), options);
    parallel.module()->temperature = 2;
    const auto report = verify(parallel, fn, x);
    EXPECT_FALSE(report);
    return report.text;
  };
  EXPECT_THAT(
      diagnose({},
               [](Net& net, const Tensor& own) { return net->forward(own) / net->temperature; }),
      says("the result on replica 1 differs", "gradient of 'first.weight'", "for_each_replica"));
  EXPECT_THAT(diagnose({.batch_norm = BatchNorm::kPerShard}, &testing::Kit::normalized),
              says("cause is per-shard BatchNorm"));
  EXPECT_THAT(
      diagnose({}, [](Net& net, const Tensor& own) { return net->forward(own - own.mean(0)); }),
      says("The rows are coupled", "the operator mean"));
  EXPECT_THAT(diagnose({}, [](Net& net, const Tensor& own) { return net->forward(own).mean(); }),
              says("A result has no marker", "dp::Loss"));
  const auto loose = noise({4}).to(first_device());
  if (place(2).devices[1] != first_device()) {
    EXPECT_THAT(
        diagnose({}, [&](Net& net, const Tensor& own) { return net->forward(own + loose); }),
        says("cause is a loose tensor"));
  }
}

TEST(Sampler, DealsEachItemOnceInAnOrderThatChangesByEpoch) {
  const Sampler sampler(23, {.batch_size = 5, .seed = 1});
  std::vector<int64_t> all(23);
  std::iota(all.begin(), all.end(), 0);
  std::set<std::vector<int64_t>> orders;
  for (int epoch = 0; epoch < 4; ++epoch) {
    std::vector<int64_t> order;
    for (const auto& batch : sampler.batches(epoch)) {
      EXPECT_EQ(batch.size(), order.size() < 20 ? 5 : 3);
      order.insert(order.end(), batch.begin(), batch.end());
    }
    EXPECT_THAT(order, ::testing::UnorderedElementsAreArray(all));
    EXPECT_EQ(sampler.batches(epoch), Sampler(23, {.batch_size = 5, .seed = 1}).batches(epoch));
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 4);
  EXPECT_EQ(Sampler(23, {.batch_size = 99, .shuffle = false}).batches(3)[0], all);
  EXPECT_THAT(error_of([] { Sampler(5, {.batch_size = 0}); }), says("batch_size", "0"));
}

}  // namespace
}  // namespace tutti::dp
