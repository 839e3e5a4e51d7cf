#include <torch/torch.h>

#include <csignal>

#include "tutti/dp/sampler.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/processes/fixture.h"

// One rank of a job that the scripts beside this file start. Each rank also trains the unwrapped
// model on all the data, as the reference.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized_loss;
using testing::plain_loss;
using testing::reference_step;
using testing::same_gradients;
using testing::says;
using torch::Tensor;

TEST_F(Ranks, UnevenDataEndsInIdenticalWeightsThatMatchOneProcess) {
  auto parallel = wrap();
  torch::optim::AdamW ours(parallel.module()->parameters(), 0.01);
  torch::optim::AdamW theirs(reference_->parameters(), 0.01);
  // The last batch has two rows, so with three ranks one gets none.
  const auto x = noise({23, 4});
  const SamplerOptions options{.batch_size = 7, .seed = 3};
  // AdamW would magnify the rounding error in the zero gradient of a bias before BatchNorm.
  for (auto* net : {&parallel.module(), &reference_}) (*net)->in->bias.requires_grad_(false);
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const auto& items : Sampler(23, options, group()).batches(epoch)) {
      ours.zero_grad();
      parallel.backward(normalized_loss, rows(x, items));
      ours.step();
    }
    for (const auto& items : Sampler(23, options).batches(epoch)) {
      theirs.zero_grad();
      reference_step(reference_, normalized_loss, rows(x, items));
      theirs.step();
    }
  }
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_));
  EXPECT_TRUE(testing::same_buffers(*parallel.module(), *reference_));
  EXPECT_EQ(distinct_over_ranks(parallel.module()->parameters()), 1);
  EXPECT_EQ(distinct_over_ranks(parallel.module()->buffers()), 1);
}

TEST_F(Ranks, RankZeroMayBeTheOneWithoutRows) {
  auto parallel = wrap();
  const auto x = noise({5, 4});
  EXPECT_TRUE(close(parallel.backward(normalized_loss, x.slice(0, 0, is_last() ? 5 : 0)),
                    reference_step(reference_, normalized_loss, x)));
  EXPECT_TRUE(
      close(parallel.backward(normalized_loss, noise({0, 4})), torch::zeros({}, torch::kDouble)));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  EXPECT_TRUE(testing::same_buffers(*parallel.module(), *reference_));
}

TEST_F(Ranks, CountsWeighAndUnusedLayersStayUndefined) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x) {
    const auto chosen = x.narrow(1, 0, 1) > 0;
    auto y = net->forward(x);
    if (chosen.any().item<bool>()) y = y + net->spare(x) * chosen;
    return Loss{y.square().sum(), (x > 0).sum()};
  };
  auto x = noise({7, 4});
  x.select(1, 0).fill_(-1);
  expect_step_matches(parallel, step, x);
  x[6][0] = 1;
  expect_step_matches(parallel, step, x);

  auto window = parallel.accumulate();
  for (const auto& part : x.split(6)) window.backward(step, share(part));
  EXPECT_TRUE(close(window.finish(), reference_step(reference_, step, x)));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_F(Ranks, AnArgumentThatDerivesFromAParameterIsReducedToo) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x, const Tensor& weights) {
    return testing::squares(net->forward(x) * weights);
  };
  for (const int size : {7, 1}) {
    const auto x = noise({size, 4});
    parallel.backward(step, share(x), shared(parallel.module()->out->bias.softmax(0)));
    step(reference_, x, reference_->out->bias.softmax(0)).mean().backward();
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  }
}

TEST_F(Ranks, CollectivesSpanThem) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x) {
    const auto y = net->forward(x);
    barrier();
    return testing::squares(y.matmul(all_gather(y).t()).cumsum(1));
  };
  for (const int size : {7, 1}) expect_step_matches(parallel, step, noise({size, 4}));
}

TEST_F(Ranks, PerShardRunningMeansAreMergedByRows) {
  auto parallel = wrap(BatchNorm::kPerShard);
  const auto x = noise({17, 4});
  parallel.backward(normalized_loss, share(x));
  reference_->normalized(x);
  EXPECT_TRUE(close(parallel.module()->norm->running_mean, reference_->norm->running_mean));
  EXPECT_EQ(distinct_over_ranks(parallel.module()->buffers()), 1);
}

TEST_F(Ranks, AShardedOptimizerDividesItsStateAmongThem) {
  auto parallel = wrap();
  ShardedOptimizer ours(parallel, [](const std::vector<Tensor>& own) {
    return std::make_unique<torch::optim::AdamW>(own, 0.01);
  });
  torch::optim::AdamW theirs(reference_->parameters(), 0.01);
  for (int step = 0; step < 2; ++step) {
    expect_step_matches(parallel, plain_loss, noise({7, 4}));
    ours.step();
    theirs.step();
  }
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_));
  size_t states = 0;
  for (auto* shard : ours.shards()) states += shard->state().size();
  size_t total = 0;
  for (const auto& count : group().all_gather(std::to_string(states))) total += std::stoul(count);
  EXPECT_EQ(total, theirs.state().size());
}

TEST_F(Ranks, AllStartFromRankZerosWeightsButDrawTheirOwnMasks) {
  torch::manual_seed(group().rank());
  DataParallel parallel([] { return torch::nn::Linear(4, 4); }, placement_, {.group = group()});
  EXPECT_EQ(distinct_over_ranks(parallel.module()->parameters()), 1);
  torch::manual_seed(0);
  const auto masks = parallel.apply(
      [](auto&, const Tensor& x) { return torch::dropout(x, 0.5, true); }, torch::ones({4, 32}));
  EXPECT_EQ(distinct_over_ranks({masks}), group().size());
}

TEST_F(Ranks, AnErrorOnOneReachesAllAndTheNextCallWorks) {
  auto parallel = wrap();
  const auto x = noise({7, 4});
  for (const bool in_backward : {false, true}) {
    const auto step = [&](Net& net, const Tensor& own) {
      const auto hidden = net->in(own);
      if (is_last() && !in_backward) throw std::runtime_error("injected");
      if (is_last())
        hidden.register_hook([](const Tensor&) { throw std::runtime_error("injected"); });
      return testing::squares(net->out(net->norm(hidden)));
    };
    EXPECT_THAT(error_of([&] { parallel.backward(step, share(x)); }), says("injected"));
    expect_step_matches(parallel, normalized_loss, x);
  }
  const auto two = [](Net& net, const Tensor& own, const Tensor&) { return plain_loss(net, own); };
  EXPECT_THAT(error_of([&] { parallel.backward(two, x, is_last() ? x[0] : x); }),
              says("dp::shared"));
  EXPECT_THAT(error_of([&] { parallel.backward(is_last() ? plain_loss : normalized_loss, x); }),
              says("same calls", "kPerShard"));
  expect_step_matches(parallel, normalized_loss, x);
}

TEST_F(Ranks, ModelsThatDifferAreRefusedAtStartUp) {
  const auto make = [] { return torch::nn::Linear(4, is_last() ? 5 : 3); };
  EXPECT_THAT(error_of([&] { DataParallel(make, placement_, {.group = group()}); }),
              says("'weight' Float [3, 4]", "[5, 4]"));
}

TEST_F(Ranks, TheyDivideAPlacementOfTheWholeMachine) {
  auto machine = device::select(std::to_string(2 * group().size()) + "xcpu");
  machine.whole_machine = true;
  EXPECT_EQ(DataParallel(make_kit, machine, {.group = group()}).size(), 2);
}

TEST(HostRanks, SparseGradientsStaySparse) {
  DataParallel parallel(make_kit, device::select("cpu"), {.group = group()});
  auto reference = make_kit();
  const auto step = [](Net& net, const Tensor& x) {
    return testing::squares(torch::embedding(net->in->weight, x, -1, false, /*sparse=*/true));
  };
  const auto x = torch::tensor({4, 1});
  parallel.backward(step, share(x));
  reference_step(reference, step, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  EXPECT_TRUE(parallel.module()->in->weight.grad().is_sparse());
}

// The rank VICTIM sends itself SIGNAL in mid-step. The others must get an error.
class Loses : public Ranks {};

TEST_F(Loses, OneRank) {
  auto parallel = wrap();
  expect_step_matches(parallel, normalized_loss, noise({7, 4}));
  const auto step = [](Net& net, const Tensor& x) {
    auto loss = normalized_loss(net, x);
    if (group().rank() == std::stoi(setting("VICTIM", "1")))
      std::raise(std::stoi(setting("SIGNAL", "9")));
    return loss;
  };
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT(error_of([&] { parallel.backward(step, noise({2, 4})); }), says("lost contact"));
  }
}

}  // namespace
}  // namespace tutti::dp
