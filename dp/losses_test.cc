#include <torch/torch.h>

#include "tutti/device/sim.h"
#include "tutti/tests/support/loops.h"
#include "tutti/tests/support/nets.h"

// Losses as people write them, and metrics.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::plain_loss;
using testing::same_gradients;
using testing::says;
using testing::squares;
using torch::Tensor;
namespace nn = torch::nn;
namespace F = torch::nn::functional;

class Losses : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Losses);

TEST_P(Losses, AStockMeanKeepsItsIgnoredTargetsAndClassWeights) {
  const auto x = noise({7, 4});
  // The second shard has nothing to count.
  const auto y = torch::tensor({0, 2, 2, -1, -1, 1, -1});
  DataParallel parallel(make_kit, place(3));
  for (const auto& weights : {Tensor(), torch::tensor({0.2, 1.0, 3.0}, torch::kDouble)}) {
    const auto options = [](const Tensor& weight) {
      return F::CrossEntropyFuncOptions().ignore_index(-1).weight(weight).label_smoothing(0.1);
    };
    const auto loss = parallel.backward(
        [&](Net& net, const Tensor& own, const Tensor& target, const Tensor& weight) {
          return from_mean(F::cross_entropy(net->forward(own), target, options(weight)),
                           class_count(target, options(weight)));
        },
        x, y, shared(weights));
    const auto expected = F::cross_entropy(reference_->forward(x), y, options(weights));
    expected.backward();
    EXPECT_TRUE(close(loss, expected));
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  }
}

TEST_P(Losses, AMaskedMeanMayDivideByZeroOnOneShard) {
  DataParallel parallel(make_kit, place(2));
  const auto step = [](Net& net, const Tensor& x) {
    const auto mask = x.narrow(1, 0, 1) > 0;
    return from_mean((net->forward(x) * mask).sum() / mask.sum() * 2, mask.sum());
  };
  auto x = noise({4, 4});
  x.select(1, 0).copy_(torch::tensor({1, 2, -1, -1}));
  expect_step_matches(parallel, reference_, step, x);
}

TEST_P(Losses, TermsKeepTheirOwnCountsEvenIfOneIsZero) {
  DataParallel parallel(make_kit, place(3));
  const auto step = [](Net& net, const Tensor& x, double limit) {
    const auto y = net->forward(x);
    const auto chosen = x.select(1, 0) > limit;
    return Loss{(y.sum(1).abs() * chosen).sum(), chosen.sum()} +
           0.5 * from_mean(y.square().mean(), y.numel()) +
           Loss{net->out->weight.square().sum(), 1} * 0.1;
  };
  for (const double limit : {0.0, 100.0}) {
    const auto x = noise({7, 4});
    const auto y = reference_->forward(x);
    const auto chosen = x.select(1, 0) > limit;
    const auto expected = (y.sum(1).abs() * chosen).sum() / chosen.sum().clamp_min(1) +
                          0.5 * y.square().mean() + 0.1 * reference_->out->weight.square().sum();
    expected.backward();
    EXPECT_TRUE(close(parallel.backward(step, x, limit), expected));
    EXPECT_TRUE(close(parallel.evaluate(step, x, limit), expected));
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  }
  EXPECT_THAT(error_of([&] { parallel.accumulate().backward(step, noise({1, 4}), 0.0); }),
              says("accumulate()", "one dp::Loss"));
}

TEST_P(Losses, OneWithoutACountIsAnErrorOnlyWhereItWouldTrain) {
  for (const int replicas : {1, 3}) {
    DataParallel parallel(make_kit, place(replicas));
    const auto x = noise({5, 4});
    const auto mean = [](Net& net, const Tensor& own) {
      return Loss{net->forward(own).mean(), {}};
    };
    EXPECT_THAT(error_of([&] { parallel.backward(mean, x); }), says("no count", "from_mean"));
    const auto zero = [](Net& net, const Tensor& own) { return Loss{net->forward(own).sum(), 0}; };
    EXPECT_EQ(parallel.backward(zero, x).item<double>(), 0);
    EXPECT_FALSE(parallel.module()->in->weight.grad().defined());

    struct Totals {
      Loss all;
    };
    const auto totals =
        parallel.apply([](Net&, const Tensor& own) { return Totals{{own.sum(), {}}}; }, x);
    EXPECT_TRUE(close(totals.all.sum, x.sum()));
  }
}

TEST_P(Losses, AMeanInThePlaceOfTheSumIsAnError) {
  // On one replica the self-check has nothing to compare.
  DataParallel parallel(make_kit, place(1));
  const auto step = [](Net& net, const Tensor& x) {
    return Loss{F::mse_loss(net->forward(x), x.narrow(1, 0, 3)), x.size(0)};
  };
  EXPECT_THAT(error_of([&] { parallel.backward(step, noise({4, 4})); }), says("holds a mean"));
}

TEST_P(Losses, SumsAddTensorsAndNumbersAndEvaluateMakesNoGraph) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({9, 4});
  const auto step = [](Net& net, const Tensor& own) {
    // The second result is as long as each shard.
    return std::tuple(plain_loss(net, own), dp::sum(net->forward(own).sum(0)), dp::sum(own.size(0)),
                      dp::sum(own.lt(100).all(1).sum()), own);
  };
  for (const auto& [loss, outputs, rows, small, same] :
       {parallel.evaluate(step, x), parallel.backward(step, x)}) {
    EXPECT_TRUE(close(loss, plain_loss(reference_, x).mean()));
    EXPECT_TRUE(close(outputs, reference_->forward(x).sum(0)));
    EXPECT_FALSE(loss.requires_grad() || outputs.requires_grad());
    EXPECT_EQ(rows, 9);
    EXPECT_EQ(small.item<int64_t>(), 9);
    EXPECT_TRUE(close(same, x));
  }
  const auto flag = [](Net&, const Tensor&) { return dp::sum(torch::tensor(true)); };
  EXPECT_EQ(DataParallel(make_kit, place(3), {.self_check = false}).apply(flag, x).item<int64_t>(),
            3);
  EXPECT_THAT(error_of([&] {
                parallel.apply([](Net&, const Tensor& own) { return dp::sum(own); }, noise({4}));
              }),
              says("dp::sum", "[2]", "[1]"));
}

TEST_P(Losses, AnUnmarkedCountIsAnErrorEvenIfTheShardsAgreeOnIt) {
  DataParallel parallel(make_kit, place(2));
  const auto y = torch::ones({4});
  const auto count = [](Net&, const Tensor& own) { return own.eq(1).sum(); };
  EXPECT_THAT(error_of([&] { parallel.apply(count, y); }), says("has no marker", "dp::sum"));
  const auto number = [](Net&, const Tensor& own) { return std::pair(own, own.size(0)); };
  EXPECT_THAT(error_of([&] { parallel.apply(number, y); }), says("result[1]", "dp::sum"));
}

TEST_P(Losses, TheUsualLossScaleWorksInFloat16) {
  const auto make = [] {
    torch::manual_seed(0);
    return nn::Sequential(nn::Linear(4, 8), nn::BatchNorm1d(8), nn::Linear(8, 1));
  };
  const auto x = torch::randn({1536, 4});
  for (const auto rule : {BatchNorm::kWholeBatch, BatchNorm::kPerShard}) {
    for (const bool inside : {false, true}) {
      DataParallel parallel(make, place(3), {.batch_norm = rule});
      DataParallel full(make, place(3), {.batch_norm = rule});
      const auto scaled = [](nn::Sequential& net, const Tensor& own) {
        const auto error = net->forward(own).to(torch::kFloat) / 4 - 0.25;
        return Loss{error.square().sum() * 65536, own.select(1, 0).isfinite().sum()};
      };
      full.backward(scaled, x);
      std::optional<testing::Autocast> outer;
      if (!inside) outer.emplace(first_device().type(), torch::kHalf);
      parallel.backward(
          [&](nn::Sequential& net, const Tensor& own) {
            std::optional<testing::Autocast> autocast;
            if (inside) autocast.emplace(own.device().type(), torch::kHalf);
            return scaled(net, own);
          },
          x);
      outer.reset();
      for (const char* name : {"0.weight", "2.weight", "2.bias"}) {
        EXPECT_TRUE(close(parallel.module()->named_parameters()[name].grad(),
                          full.module()->named_parameters()[name].grad(), 1e-2))
            << name;
      }
    }
  }
}

TEST_P(Losses, Float16ParametersGetTheMeanEvenIfTheSumWouldOverflow) {
  const auto make = [] {
    nn::Linear layer(1, 1);
    layer->to(torch::kHalf);
    return layer;
  };
  for (const bool meets : {false, true}) {
    const auto step = [&](nn::Linear& net, const Tensor& x) {
      const auto y = net(x).to(torch::kFloat).sum();
      const auto rows = torch::full_like(y, x.size(0));
      return Loss{(meets ? all_reduce(y) / all_reduce(rows) * rows : y) * 1024, x.size(0)};
    };
    const auto x = torch::ones({512, 1}, torch::kHalf);
    const auto expected = torch::full({1}, 1024, torch::kHalf);
    for (const Options& options : {Options(), {.shards = 3}, {.micro_batch_rows = 200}}) {
      DataParallel parallel(make, place(3), options);
      parallel.backward(step, x);
      EXPECT_TRUE(close(std::exchange(parallel.module()->bias.mutable_grad(), {}), expected, 1e-3));
      auto window = parallel.accumulate();
      for (int batch = 0; batch < 2; ++batch) window.backward(step, x);
      window.finish();
      EXPECT_TRUE(close(parallel.module()->bias.grad(), expected, 1e-3));
    }
  }
}

TEST_P(Losses, APenaltyThatDependsOnTheRowsIsAnError) {
  DataParallel parallel(make_kit, place(2));
  const auto step = [](Net& net, const Tensor& x) {
    return plain_loss(net, x) + Loss{net->spare(x).sum(), 1};
  };
  EXPECT_THAT(error_of([&] { parallel.backward(step, noise({6, 4})); }),
              says("The count of the loss is wrong"));
}

TEST(LossesOnSim, NoneOfThemMakesTheHostWaitAfterTheSelfCheck) {
  DataParallel parallel(make_kit, device::select("sim:0,sim:1"));
  const auto step = [](Net& net, const Tensor& x, const Tensor& y) {
    net->state.add_(all_reduce(x.sum(0)));
    const auto logits = net->normalized(x);
    return std::tuple(from_mean(F::cross_entropy(logits, y), class_count(y)) + squares(logits),
                      dp::sum(logits.argmax(1).eq(y).sum()));
  };
  const auto x = noise({6, 4});
  const auto y = torch::arange(6) % 3;
  for (int call = 0; call < testing::kCheckedCalls; ++call) parallel.backward(step, x, y);
  device::sim::reset();
  device::sim::set_late(true);
  for (int call = 0; call < 3; ++call) parallel.backward(step, x, y);
  EXPECT_EQ(device::sim::counters().host_waits, 0);
  device::sim::reset();
}

}  // namespace
}  // namespace tutti::dp
