#include <torch/torch.h>

#include <atomic>
#include <mutex>

#include "tutti/device/sim.h"
#include "tutti/tests/support/nets.h"

// What the self-check promises about itself. tests/corpus has the programs that it must judge.
namespace tutti::dp {
namespace {

using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::plain_loss;
using testing::says;
using testing::squares;
using torch::Tensor;
namespace nn = torch::nn;
namespace sim = device::sim;

class SelfChecks : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(SelfChecks);

Loss centred_loss(Net& net, const Tensor& x) { return plain_loss(net, x - x.mean(0)); }

Loss tempered_loss(Net& net, const Tensor& x) {
  return squares(net->forward(x) / net->temperature);
}

TEST_P(SelfChecks, TheFunctionRunsOnlyForTheCallerAfterThreeCalls) {
  DataParallel parallel(make_kit, place(2));
  std::atomic<int> checks = 0;
  std::atomic<int64_t> rows = 0;
  const auto step = [&](Net& net, const Tensor& x) {
    if (in_self_check()) {
      ++checks;
    } else {
      rows += x.size(0);
    }
    return plain_loss(net, x);
  };
  for (int call = 0; call < 140; ++call) {
    parallel.backward(step, noise({16, 4}));
    EXPECT_EQ(checks.exchange(0) > 0, call < 3) << "in call " << call;
  }
  EXPECT_EQ(rows, 140 * 16);
}

TEST_P(SelfChecks, AFunctionThatCannotBeComparedIsTriedAgainLater) {
  DataParallel parallel(make_kit, place(2));
  bool is_ready = false;
  const auto step = [&](Net& net, const Tensor& x) {
    TORCH_CHECK(is_ready || !in_self_check());
    return centred_loss(net, x);
  };
  for (int call = 1; call < 16; ++call) parallel.backward(step, noise({16, 4}));
  is_ready = true;
  EXPECT_THAT(error_of([&] { parallel.backward(step, noise({16, 4})); }), says("are coupled"));
}

TEST_P(SelfChecks, TheWrapperGoesOnAfterAFinding) {
  DataParallel parallel(make_kit, place(3));
  EXPECT_THAT(error_of([&] { parallel.backward(centred_loss, noise({12, 4})); }),
              says("the loss is", "the operator mean", "dp::all_gather"));
  expect_step_matches(parallel, reference_, testing::normalized_loss, noise({12, 4}));
}

TEST_P(SelfChecks, WhenItIsOffTheFactoryAndTheFunctionRunOnlyForTheReplicas) {
  int made = 0;
  DataParallel parallel([&] { return ++made, make_kit(); }, place(3), {.self_check = false});
  std::atomic<int> runs = 0;
  parallel.backward([&](Net& net, const Tensor& x) { return ++runs, centred_loss(net, x); },
                    noise({12, 4}));
  EXPECT_EQ(made, 3);
  EXPECT_EQ(runs, 3);
}

TEST_P(SelfChecks, AMemberMayChangeOnAllReplicasButNotOnTheMasterAlone) {
  DataParallel parallel(make_kit, place(2));
  for (int step = 0; step < 6; ++step) {
    reference_->temperature = 2 + step;
    parallel.for_each_replica([&](Net& net) { net->temperature = 2 + step; });
    expect_step_matches(parallel, reference_, tempered_loss, noise({9, 4}));
  }
  parallel.module()->temperature = 0.5;
  EXPECT_THAT(error_of([&] { parallel.backward(tempered_loss, noise({9, 4})); }),
              says("A member differs", "for_each_replica"));
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference_));
}

TEST_P(SelfChecks, AFactoryMayKeepTheModelOfALoneReplica) {
  Net kept;
  DataParallel parallel([&] { return kept = make_kit(); }, place(1), {.micro_batch_rows = 4});
  expect_step_matches(parallel, reference_, plain_loss, noise({9, 4}));
  EXPECT_EQ(kept, parallel.module());
}

TEST_P(SelfChecks, TheFunctionFindsAGraphAndItsHooksHideNoMistake) {
  DataParallel parallel(make_kit, place(2));
  const auto step = [](Net& net, const Tensor& x) {
    const Tensor y = net->forward(x);
    EXPECT_NE(y.grad_fn(), nullptr);
    y.register_hook([](const Tensor& gradient) { return 2 * gradient; });
    return squares(y / net->temperature);
  };
  expect_step_matches(parallel, reference_, step, noise({8, 4}));
  parallel.module()->temperature = 2;
  EXPECT_THAT(error_of([&] { parallel.backward(step, noise({8, 4})); }), says("A member differs"));
}

TEST_P(SelfChecks, AStateForEachRowIsNeitherAMistakeNorAdvanced) {
  struct Stateful : nn::Module {
    Tensor forward(const Tensor& x) {
      if (!last.defined() || last.size(0) != x.size(0))
        last = torch::zeros({x.size(0), 6}, x.options());
      const Tensor hidden = (in(x) + last).tanh();
      last = hidden.detach();
      return out(hidden);
    }
    nn::Linear in = register_module("in", nn::Linear(4, 6));
    nn::Linear out = register_module("out", nn::Linear(6, 3));
    Tensor last;
  };
  const auto make = [] {
    torch::manual_seed(0);
    auto net = std::make_shared<Stateful>();
    net->to(torch::kDouble);
    return net;
  };
  for (const int replicas : {2, 4}) {
    // Real shards are then as long as those of a trial.
    for (int64_t rows = 4; rows <= 16; ++rows) {
      DataParallel parallel(make, place(replicas));
      const auto reference = make();
      for (int step = 0; step < 4; ++step) {
        const Tensor x = noise({rows, 4});
        ASSERT_TRUE(testing::close(parallel.forward(x), reference->forward(x)))
            << rows << " rows on " << replicas;
      }
    }
  }
}

TEST_P(SelfChecks, WhatTheFunctionDrawsOnceAndKeepsIsRandom) {
  DataParallel parallel(make_kit, place(2));
  std::once_flag once;
  Tensor projection;
  const auto step = [&](Net& net, const Tensor& x) {
    std::call_once(once, [&] { projection = torch::randn({4, 4}, torch::kDouble); });
    return plain_loss(net, x.mm(projection.to(x.device())));
  };
  parallel.backward(step, noise({8, 4}));
  EXPECT_GT(projection.std().item<double>(), 0.1);
}

TEST_P(SelfChecks, AMistakeThatNeedsManyRowsIsFound) {
  DataParallel parallel(make_kit, place(2));
  const auto hardest = [](Net& net, const Tensor& x) {
    const int64_t kept = std::min<int64_t>(16, x.size(0));
    return Loss{std::get<0>(net->forward(x).square().sum(1).topk(kept)).sum(), kept};
  };
  EXPECT_THAT(error_of([&] {
                for (int step = 0; step < 3; ++step) parallel.backward(hardest, noise({64, 4}));
              }),
              says("The rows are coupled", "topk"));
}

TEST_P(SelfChecks, LabelsThatRestartInEachShardAndSummedMeansHaveTheirOwnRemedies) {
  DataParallel parallel(make_kit, place(2));
  const auto contrast = [](Net& net, const Tensor& x) {
    const Tensor scores = net->forward(x).mm(all_gather(net->spare(x)).t());
    const Tensor labels = torch::arange(x.size(0), x.device());
    return from_mean(torch::cross_entropy_loss(scores, labels), x.size(0));
  };
  EXPECT_THAT(error_of([&] { parallel.backward(contrast, noise({16, 4})); }),
              says("Pass torch::arange(rows) as an argument"));
  const auto metric = [](Net& net, const Tensor& x) { return dp::sum(net->forward(x).mean()); };
  EXPECT_THAT(error_of([&] { parallel.evaluate(metric, noise({16, 4})); }),
              says("A total is wrong"));
}

TEST_P(SelfChecks, NumbersOfRowsThatATrialLeavesOutNeverReachADevice) {
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> picks = {
      [](const Tensor& all, const Tensor& rows) { return all.index_select(0, rows); },
      [](const Tensor& all, const Tensor& rows) { return all.index({rows}); },
      [](const Tensor& all, const Tensor& rows) { return torch::embedding(all, rows); },
      [](const Tensor& all, const Tensor& rows) { return all.sum(1).gather(0, rows); },
      [](const Tensor& all, const Tensor& rows) {
        const Tensor scores = all.sum(1).expand({rows.size(0), -1});
        return torch::cross_entropy_loss(scores, rows, {}, at::Reduction::None);
      },
      [](const Tensor& all, const Tensor& rows) {
        const Tensor marks = torch::zeros({rows.size(0), all.size(0)}, all.options());
        return marks.scatter_(1, rows.unsqueeze(1), 1).mm(all);
      }};
  const Tensor x = noise({16, 4});
  const Tensor partners = torch::arange(16).flip(0);
  for (const auto& pick : picks) {
    DataParallel parallel(make_kit, place(2));
    std::atomic<int> refused = 0;
    const auto step = [&](Net& net, const Tensor& own, const Tensor& rows) {
      const Tensor all = all_gather(net->forward(own));
      if (rows.max().item<int64_t>() >= all.size(0)) {
        // A device would report it only later.
        EXPECT_NE(error_of([&] { pick(all, rows); }), "no exception");
        ++refused;
      }
      return squares(pick(all, rows));
    };
    const Tensor expected = step(reference_, x, partners).mean();
    for (int call = 0; call < 4; ++call)
      EXPECT_TRUE(testing::close(parallel.backward(step, x, partners), expected));
    EXPECT_GT(refused, 0);
  }
}

TEST(SelfCheckOnSim, ATrialThatRunsOutOfMemoryStopsNothing) {
  DataParallel parallel(make_kit, device::select("sim:0,sim:1"));
  auto reference = make_kit();
  std::atomic<int> failures = 0;
  const auto step = [&](Net& net, const Tensor& x) {
    // A real shard has four rows.
    if (in_self_check() && x.size(0) == 7) {
      ++failures;
      sim::inject_out_of_memory(x.device());
    }
    return plain_loss(net, x);
  };
  for (int call = 0; call < 4; ++call)
    expect_step_matches(parallel, reference, step, noise({8, 4}));
  EXPECT_GT(failures, 0);
}

TEST(SelfCheckOnSim, ItRaisesNoPeakOfMemory) {
  struct Shape {
    int64_t width;
    int64_t rows;
    int64_t length;
  };
  // Mostly weights, then mostly activations with few rows, and with many.
  for (const Shape shape : {Shape{512, 16, 1}, Shape{32, 4, 1024}, Shape{32, 64, 64}}) {
    const auto make = [&] {
      nn::Sequential net;
      for (int layer = 0; layer < 6; ++layer)
        net->extend(*nn::Sequential(nn::Linear(shape.width, shape.width), nn::Tanh()));
      return net;
    };
    const auto step = [](nn::Sequential& net, const Tensor& x) { return squares(net->forward(x)); };
    const auto peak = [&](bool self_check) {
      const auto placement = device::select("sim:0,sim:1");
      sim::reset();
      DataParallel parallel(make, placement, {.self_check = self_check});
      for (int call = 0; call < 4; ++call) {
        parallel.module()->zero_grad();
        parallel.backward(step, torch::randn({shape.rows, shape.length, shape.width}));
      }
      return sim::peak_bytes(placement.devices[0]);
    };
    const int64_t without = peak(false);
    // A loss may be kept meanwhile.
    EXPECT_LE(peak(true), without + 64) << "for " << shape.rows << " rows of width " << shape.width;
  }
}

}  // namespace
}  // namespace tutti::dp
