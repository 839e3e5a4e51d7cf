#include <torch/torch.h>

#include <cstdlib>
#include <sstream>

#include "tutti/device/sim.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/processes/fixture.h"
#include "tutti/tests/support/nets.h"

// ShardedOptimizer over several ranks. Every rank passes the whole batch, so the mean gradient is
// that of the unwrapped model, which each rank also trains with a plain optimizer.
namespace tutti::dp {
namespace {

namespace optim = torch::optim;
using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::says;
using Tensors = std::vector<torch::Tensor>;

std::unique_ptr<optim::Optimizer> two_groups(const Tensors& first, const Tensors& second) {
  std::vector<optim::OptimizerParamGroup> groups;
  groups.emplace_back(first, std::make_unique<optim::AdamWOptions>(0.01));
  groups.emplace_back(second, std::make_unique<optim::AdamWOptions>(0.1));
  return std::make_unique<optim::AdamW>(groups);
}

std::unique_ptr<optim::Optimizer> weights_and_biases(const Tensors& share) {
  Tensors weights;
  Tensors biases;
  for (const auto& tensor : share) (tensor.dim() > 1 ? weights : biases).push_back(tensor);
  return two_groups(weights, biases);
}

std::string saved(const optim::Optimizer& optimizer) {
  std::ostringstream stream;
  torch::save(optimizer, stream);
  return stream.str();
}

void expect_same_rates(const optim::Optimizer& ours, const optim::Optimizer& theirs) {
  ASSERT_EQ(ours.param_groups().size(), theirs.param_groups().size());
  for (size_t i = 0; i < ours.param_groups().size(); ++i) {
    EXPECT_EQ(ours.param_groups()[i].options().get_lr(),
              theirs.param_groups()[i].options().get_lr());
  }
}

class OptimizerRanks : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_GT(group().size(), 1) << "start this under a launcher";
    const char* devices = std::getenv("DEVICES");
    placement_ = device::select(devices ? devices : "cpu");
    if (placement_.devices[0].is_privateuseone()) device::sim::set_late(true);
    torch::manual_seed(0);
  }

  // Wraps a copy of the reference as it is now.
  DataParallel<Net> wrap(const ProcessGroup& ranks) {
    const auto copy = [&] {
      auto net = make_kit();
      for (const auto& item : net->named_parameters())
        item.value().data().copy_(reference_->named_parameters()[item.key()].data());
      return net;
    };
    return DataParallel(copy, placement_, {.bucket_bytes = 100, .group = ranks});
  }

  void expect_step_matches(DataParallel<Net>& parallel, optim::Optimizer& ours,
                           optim::Optimizer& theirs) {
    // Not drawn, since the ranks' generators need not stay equal.
    const auto x = torch::arange(28, torch::kDouble).add(++steps_).sin().view({7, 4});
    parallel.backward(testing::plain_loss, x);
    testing::reference_step(reference_, testing::plain_loss, x);
    ours.step();
    theirs.step();
    EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_));
    ours.zero_grad();
    theirs.zero_grad();
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference_));
  }

  device::Placement placement_;
  Net reference_ = make_kit();
  int steps_ = 0;
};

TEST_F(OptimizerRanks, ScheduledGroupsResumeInOneProcessAndBack) {
  const auto theirs = weights_and_biases(reference_->parameters());
  std::string bytes;
  for (const auto& ranks : {group(), ProcessGroup::alone(), group()}) {
    auto parallel = wrap(ranks);
    ShardedOptimizer ours(parallel, weights_and_biases);
    if (!bytes.empty()) torch::load(ours, bytes.data(), bytes.size());
    expect_same_rates(ours, *theirs);
    optim::StepLR our_scheduler(ours, 1, 0.5);
    optim::StepLR their_scheduler(*theirs, 1, 0.5);
    for (int step = 0; step < 2; ++step) {
      expect_step_matches(parallel, ours, *theirs);
      our_scheduler.step();
      their_scheduler.step();
    }
    bytes = saved(ours);
  }
}

TEST_F(OptimizerRanks, ARankWithoutAShareKeepsUp) {
  const auto theirs = weights_and_biases({reference_->out->weight});
  auto parallel = wrap(group());
  std::string bytes;
  for (int round = 0; round < 2; ++round) {
    ShardedOptimizer ours(parallel, {parallel.module()->out->weight}, weights_and_biases);
    EXPECT_EQ(ours.shards().size(), group().rank() == 0 ? 1 : 0);
    if (!bytes.empty()) torch::load(ours, bytes.data(), bytes.size());
    expect_same_rates(ours, *theirs);
    ours.param_groups()[0].options().set_lr(0.03);
    theirs->param_groups()[0].options().set_lr(0.03);
    expect_step_matches(parallel, ours, *theirs);
    bytes = saved(ours);
  }
}

TEST_F(OptimizerRanks, EveryRankStepsAnOutsideTensorOnce) {
  const auto own = torch::ones({}, torch::kDouble).requires_grad_();
  const auto other = torch::ones({}, torch::kDouble).requires_grad_();
  const auto theirs = two_groups({reference_->out->weight}, {other});
  auto parallel = wrap(group());
  std::string bytes;
  for (int round = 1; round < 3; ++round) {
    ShardedOptimizer ours(parallel, {parallel.module()->out->weight},
                          [&](const Tensors& share) { return two_groups(share, {own}); });
    if (!bytes.empty()) torch::load(ours, bytes.data(), bytes.size());
    for (const auto& temperature : {own, other}) (temperature.square() * round).backward();
    expect_step_matches(parallel, ours, *theirs);
    EXPECT_TRUE(close(own, other));
    bytes = saved(ours);
  }
}

TEST_F(OptimizerRanks, AnOptionThatOneRankChangesIsAnErrorOnAll) {
  auto parallel = wrap(group());
  ShardedOptimizer ours(parallel, weights_and_biases);
  const auto theirs = weights_and_biases(reference_->parameters());
  const auto options = [](optim::Optimizer& optimizer) -> auto& {
    return static_cast<optim::AdamWOptions&>(optimizer.param_groups()[1].options());
  };
  expect_step_matches(parallel, ours, *theirs);
  const bool first = group().rank() == 0;
  if (first) options(ours).lr(0.5);
  EXPECT_THAT(error_of([&] { ours.step(); }), says("group 1 differ", "lr 0.5", "on every rank"));
  options(ours).lr(0.5).weight_decay(first ? 0 : 0.25);
  EXPECT_THAT(error_of([&] { ours.step(); }), says("weight_decay 0.25"));
  for (auto* optimizer : {static_cast<optim::Optimizer*>(&ours), theirs.get()})
    options(*optimizer).lr(0.5).weight_decay(0);
  expect_step_matches(parallel, ours, *theirs);
}

TEST_F(OptimizerRanks, ARankThatUpdatesNothingMustFollowTheGroupsButNotTheShards) {
  auto parallel = wrap(group());
  ShardedOptimizer ours(parallel, {parallel.module()->out->weight}, weights_and_biases);
  auto& options = ours.param_groups()[0].options();
  if (group().rank() == 1) options.set_lr(0.5);
  EXPECT_THAT(error_of([&] { ours.step(); }), says("group 0 differ"));
  EXPECT_THAT(error_of([&] { saved(ours); }), says("group 0 differ"));
  options.set_lr(0.5);
  ours.step();
  const auto theirs = weights_and_biases({reference_->out->weight});
  theirs->param_groups()[0].options().set_lr(0.25);
  for (auto* shard : ours.shards()) shard->param_groups()[0].options().set_lr(0.25);
  expect_step_matches(parallel, ours, *theirs);
}

TEST_F(OptimizerRanks, DifferentCallsAndOneRanksMistakeFailOnAll) {
  auto parallel = wrap(group());
  ShardedOptimizer body(parallel, parallel.module()->in->parameters(), weights_and_biases);
  ShardedOptimizer head(parallel, parallel.module()->out->parameters(), weights_and_biases);
  const bool first = group().rank() == 0;
  EXPECT_THAT(error_of([&] { (first ? body : head).step(); }), says("the same calls"));
  EXPECT_THAT(error_of([&] { first ? void(saved(body)) : void(body.step()); }),
              says("ShardedOptimizer::save()", "ShardedOptimizer::step()"));
  if (first) body.add_param_group(Tensors{torch::ones({1})});
  EXPECT_THAT(error_of([&] { saved(body); }), says("cannot gain or lose"));
}

}  // namespace
}  // namespace tutti::dp
