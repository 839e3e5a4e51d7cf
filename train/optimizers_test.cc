#include "tutti/train/optimizers.h"

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <memory>
#include <sstream>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::train {
namespace {

namespace optim = torch::optim;
using testing::close;
using testing::error_of;
using testing::says;
using Tensors = std::vector<at::Tensor>;

// Every layout, and sizes on both sides of what the threads divide.
Tensors odd_parameters(c10::Device device, at::ScalarType type = at::kDouble) {
  torch::manual_seed(0);
  const auto draw = [&](at::IntArrayRef shape) { return torch::randn(shape).to(device, type); };
  Tensors all = {draw({}),
                 draw({0, 3}),
                 draw({300, 301}),
                 draw({7, 9}).t(),
                 draw({4, 3, 2, 2}).contiguous(at::MemoryFormat::ChannelsLast),
                 draw({6, 10}).slice(1, 1, 9, 2)};
  for (int i = 0; i < 6; ++i) all.push_back(draw({20001 + i}));
  for (at::Tensor& parameter : all) parameter = parameter.detach().requires_grad_();
  return all;
}

// One parameter has no gradient in each step.
void step_with_drawn_gradients(optim::Optimizer& optimizer, const Tensors& parameters, int step) {
  torch::manual_seed(step + 1);
  for (const at::Tensor& parameter : parameters)
    parameter.mutable_grad() = torch::randn(parameter.sizes()).to(parameter.options());
  parameters[step % parameters.size()].mutable_grad().reset();
  optimizer.step();
}

void expect_close(const Tensors& actual, const Tensors& expected, double tolerance = 1e-12) {
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(close(actual[i].to(at::kDouble), expected[i].to(at::kDouble), tolerance)) << i;
}

class FusedOn : public testing::OnDevices {
 protected:
  // With two groups, a scheduler, a skipped step before each, and archives that change sides.
  template <class Stock, class Options>
  static void expect_as_stock(const Options& options) {
    const Tensors ours = odd_parameters(first_device()), theirs = odd_parameters(c10::kCPU);
    const auto groups = [&](const Tensors& all) {
      auto slower = std::make_unique<Options>(options);
      slower->lr(options.lr() / 3);
      std::vector<optim::OptimizerParamGroup> two;
      two.emplace_back(Tensors(all.begin(), all.begin() + 4));
      two.emplace_back(Tensors(all.begin() + 4, all.end()), std::move(slower));
      return two;
    };
    Fused<Stock> fused(groups(ours), options);
    Stock stock(groups(theirs), options);
    optim::StepLR our_schedule(fused, 2, 0.5), their_schedule(stock, 2, 0.5);
    for (int step = 0; step < 5; ++step) {
      fused.skip_next_step_if(torch::ones({}, first_device()));
      step_with_drawn_gradients(fused, ours, 99);
      if (step % 2 == 0) fused.skip_next_step_if(torch::zeros({}, first_device()));
      step_with_drawn_gradients(fused, ours, step);
      step_with_drawn_gradients(stock, theirs, step);
      our_schedule.step();
      their_schedule.step();
      if (step != 2) continue;
      std::stringstream from_fused, from_stock;
      torch::save(fused, from_fused);
      torch::save(stock, from_stock);
      torch::load(fused, from_stock);
      torch::load(stock, from_fused, c10::kCPU);
    }
    expect_close(ours, theirs, 1e-9);
  }
};
TUTTI_ON_DEVICES(FusedOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(FusedOn, AdamFollowsLibTorch) {
  expect_as_stock<optim::AdamW>(optim::AdamWOptions(0.1));
  expect_as_stock<optim::AdamW>(optim::AdamWOptions(0.1).amsgrad(true).betas({0.3, 0.5}).eps(0.01));
  expect_as_stock<optim::Adam>(optim::AdamOptions(0.1).weight_decay(0.2));
}

TEST_P(FusedOn, SgdFollowsLibTorch) {
  expect_as_stock<optim::SGD>(optim::SGDOptions(0.1));
  expect_as_stock<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true));
  expect_as_stock<optim::SGD>(
      optim::SGDOptions(0.1).momentum(0.8).dampening(0.3).weight_decay(0.1));
}

TEST_P(FusedOn, WorksInAShardedOptimizer) {
  const auto make = [] {
    torch::manual_seed(0);
    torch::nn::Sequential net(torch::nn::Linear(3, 5), torch::nn::Tanh(), torch::nn::Linear(5, 2));
    net->to(at::kDouble);
    return net;
  };
  const auto loss = [](torch::nn::Sequential& net, const at::Tensor& x) {
    return dp::Loss{.sum = net->forward(x).square().sum(), .count = x.size(0)};
  };
  torch::nn::Sequential plain = make();
  optim::AdamW stock(plain->parameters(), 0.1);
  dp::DataParallel parallel(make, place(3));
  const auto factory = [](const Tensors& share) { return std::make_unique<AdamW>(share, 0.1); };
  dp::ShardedOptimizer sharded(parallel, factory);
  for (int step = 0; step < 3; ++step) {
    const at::Tensor x = testing::noise({6, 3});
    stock.zero_grad();
    (loss(plain, x).sum / 6).backward();
    stock.step();
    sharded.zero_grad();
    parallel.backward(loss, x);
    sharded.step();
    std::stringstream saved;
    torch::save(sharded, saved);
    sharded = dp::ShardedOptimizer(parallel, factory);
    torch::load(sharded, saved);
  }
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *plain));
}

TEST(Fused, NarrowTypesStayWithinTheirRounding) {
  for (const auto& [type, epsilon] :
       {std::pair(at::kFloat, 0x1p-23), {at::kHalf, 0x1p-10}, {at::kBFloat16, 0x1p-7}}) {
    SCOPED_TRACE(type);
    const Tensors ours = odd_parameters(c10::kCPU, type), exact = odd_parameters(c10::kCPU);
    const auto momentum = optim::SGDOptions(0.5).momentum(0.9).weight_decay(0.1);
    SGD sgd(ours, momentum);
    optim::SGD stock_sgd(exact, momentum);
    AdamW adamw(ours, optim::AdamWOptions(0.5).eps(0.1));
    optim::AdamW stock_adamw(exact, optim::AdamWOptions(0.5).eps(0.1));
    for (int step = 0; step < 2; ++step) {
      step_with_drawn_gradients(sgd, ours, step);
      step_with_drawn_gradients(stock_sgd, exact, step);
    }
    expect_close(ours, exact, 4 * epsilon);
    step_with_drawn_gradients(adamw, ours, 0);
    step_with_drawn_gradients(stock_adamw, exact, 0);
    expect_close(ours, exact, 6 * epsilon);
  }
}

// The gradients' squares underflow in float16, and the steps are far below a weight's rounding.
TEST_P(FusedOn, ANarrowWeightIsTheFloat32OneRounded) {
  const auto check = [](const auto& make) {
    for (const at::ScalarType type : {at::kHalf, at::kBFloat16}) {
      const at::Tensor gradient = torch::tensor({1e-1, 1e-3, 1e-4}).to(first_device(), type);
      const at::Tensor narrow = torch::ones_like(gradient), wide = narrow.to(at::kFloat);
      auto ours = make(narrow), theirs = make(wide);
      narrow.mutable_grad() = gradient;
      wide.mutable_grad() = gradient.to(at::kFloat);
      for (int step = 0; step < 150; ++step) {
        if (step == 50) {
          std::stringstream saved;
          torch::save(*ours, saved);
          torch::load(*(ours = make(narrow)), saved);
        }
        if (step == 100) {
          narrow[1] = 0.5;
          wide[1] = 0.5;
        }
        ours->step();
        theirs->step();
      }
      EXPECT_LT(wide[0].item<float>(), 0.99);
      EXPECT_TRUE(narrow.equal(wide.to(type))) << narrow << wide;
    }
  };
  check([](const at::Tensor& weight) { return std::make_unique<AdamW>(Tensors{weight}, 1e-4); });
  check([](const at::Tensor& weight) { return std::make_unique<SGD>(Tensors{weight}, 1e-3); });
}

TEST(Fused, TheBitsDoNotDependOnTheThreads) {
  const int before = at::get_num_threads();
  std::vector<Tensors> results;
  for (const int threads : {1, 3}) {
    at::set_num_threads(threads);
    const Tensors& parameters = results.emplace_back(odd_parameters(c10::kCPU, at::kFloat));
    AdamW adamw(parameters, 0.1);
    SGD sgd(parameters, optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.1));
    for (int step = 0; step < 2; ++step) {
      step_with_drawn_gradients(adamw, parameters, step);
      step_with_drawn_gradients(sgd, parameters, step);
    }
  }
  at::set_num_threads(before);
  expect_close(results[0], results[1], 0);
}

TEST(Fused, UpdatesTiedComplexAndSparselyUsedWeightsOnce) {
  const at::Tensor tied = torch::ones({2}).requires_grad_();
  const at::Tensor complex = torch::ones({2}, at::kComplexFloat).requires_grad_();
  const at::Tensor table = torch::ones({3, 1}).requires_grad_();
  AdamW optimizer(Tensors{tied, complex, tied, table}, optim::AdamWOptions(0.25).weight_decay(0));
  const int64_t version = tied._version();
  optimizer.step([&] {
    const at::Tensor loss = tied.sum() + at::real(complex).sum() - at::imag(complex).sum() +
                            at::embedding(table, torch::tensor({1}), -1, false, true).sum();
    loss.backward();
    return loss;
  });
  expect_close(
      {tied, at::view_as_real(complex)[0], table.flatten()},
      {torch::tensor({0.75, 0.75}), torch::tensor({0.75, 0.25}), torch::tensor({1.0, 0.75, 1.0})},
      1e-6);
  EXPECT_GT(tied._version(), version);
  std::stringstream saved;
  torch::save(optimizer, saved);
  torch::load(optimizer, saved);
  EXPECT_EQ(optimizer.state_of(tied).at("step").item<int>(), 1);
  EXPECT_THAT(error_of([&] { optimizer.state_of(torch::ones({2})); }), says("none of the"));
}

TEST(Fused, RefusesTheStateOfAnotherModel) {
  const Tensors small = {torch::ones({2}).requires_grad_(), torch::ones({2}).requires_grad_()};
  const Tensors large = {torch::ones({2}).requires_grad_(), torch::ones({9}).requires_grad_()};
  AdamW first(small), second(large);
  step_with_drawn_gradients(first, small, 0);
  std::stringstream saved;
  torch::save(first, saved);
  torch::load(second, saved);
  EXPECT_THAT(error_of([&] { step_with_drawn_gradients(second, large, 0); }), says("[2]", "[9]"));
}

}  // namespace
}  // namespace tutti::train
