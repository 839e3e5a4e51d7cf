#include <torch/torch.h>

#include <memory>

#include "tutti/dp/sharded_optimizer.h"
#include "tutti/dp/verify.h"
#include "tutti/tests/support/nets.h"

// What solvers and renderers do: train bare tensors, step with closures, and take derivatives.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::says;
using testing::squares;
using torch::Tensor;

class Solvers : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Solvers);

Loss nearness(const Tensor& points, const Tensor& x) {
  return squares((x.unsqueeze(1) - points).square().sum(2).neg().exp().sum(1) - 1);
}

TEST_P(Solvers, AWrapperWithoutAModuleTrainsTensorsThatChangeSize) {
  DataParallel parallel(place(3));
  const Tensor points = noise({1, 2}).to(first_device()).requires_grad_();
  for (const int64_t count : {4, 9, 0, 2, 50}) {
    const Tensor plain = noise({count, 2}).requires_grad_(), x = noise({8, 2});
    points.set_data(plain.detach().to(first_device(), false, true));
    points.mutable_grad().reset();
    const Tensor expected = nearness(plain, x).mean();
    expected.backward();
    EXPECT_TRUE(close(parallel.backward(nearness, shared(points), x), expected));
    EXPECT_TRUE(close(points.grad(), plain.grad()));
    EXPECT_TRUE(close(parallel.evaluate(nearness, shared(points), x), expected));
    parallel.apply(nearness, shared(points), x).backward();
    auto window = parallel.accumulate();
    window.backward(nearness, shared(points), x);
    window.finish();
    EXPECT_TRUE(close(points.grad(), 3 * plain.grad()));
  }
}

TEST_P(Solvers, AWrapperWithoutAModuleChecksItself) {
  DataParallel<> parallel(place(2), {});
  const Tensor points = noise({4, 2}).requires_grad_(), x = noise({9, 2});
  const auto centred = [](const Tensor& own, const Tensor& rows) {
    return nearness(own, rows - rows.mean(0));
  };
  EXPECT_TRUE(verify(parallel, nearness, shared(points), x));
  EXPECT_THAT(error_of([&] { parallel.backward(centred, shared(points), x); }),
              says("The rows are coupled"));
  EXPECT_FALSE(points.grad().defined());
}

TEST_P(Solvers, LbfgsSearchesTheSameLines) {
  const Tensor x = noise({11, 4});
  const auto solve = [](Net& net, const std::function<Tensor()>& differentiate) {
    torch::optim::LBFGS optimizer(
        net->parameters(), torch::optim::LBFGSOptions().max_iter(4).line_search_fn("strong_wolfe"));
    std::vector<Tensor> losses;
    for (int step = 0; step < 3; ++step) {
      optimizer.step([&] {
        optimizer.zero_grad();
        return losses.emplace_back(differentiate());
      });
    }
    return torch::stack(losses);
  };
  const Tensor expected = solve(
      reference_, [&] { return testing::reference_step(reference_, testing::plain_loss, x); });
  DataParallel parallel(make_kit, place(3)), through_forward(make_kit, place(3));
  EXPECT_TRUE(
      close(solve(parallel.module(), [&] { return parallel.backward(testing::plain_loss, x); }),
            expected));
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_));
  const auto differentiate = [&] {
    Tensor loss = through_forward.apply(testing::plain_loss, x);
    loss.backward();
    return loss;
  };
  EXPECT_TRUE(close(solve(through_forward.module(), differentiate), expected));
}

TEST_P(Solvers, LbfgsCannotBeSharded) {
  DataParallel parallel(make_kit, place(2));
  const auto factory = [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::LBFGS>(share);
  };
  EXPECT_THAT(error_of([&] { ShardedOptimizer(parallel, factory); }),
              says("LBFGS cannot be sharded"));
}

Tensor curvature(Net& net, const Tensor& x) {
  const Tensor first = torch::autograd::grad({net->normalized(x).sum()}, {x}, {}, true, true)[0];
  return torch::autograd::grad({first.square().sum()}, {x})[0];
}

TEST_P(Solvers, EvaluateTakesDerivativesOfItsInputs) {
  const auto marked_inside = [](Net& net, const Tensor& x) {
    return curvature(net, x.detach().requires_grad_());
  };
  const auto in_grad_mode = [&](Net& net, const Tensor& x) {
    const torch::AutoGradMode on(true);
    return marked_inside(net, x) + net->forward(x).sum(1, true);
  };
  reference_->eval();
  for (const int replicas : {1, 3}) {
    DataParallel parallel(make_kit, place(replicas));
    parallel.module()->eval();
    for (int call = 0; call < 2; ++call) {
      const Tensor x = noise({7, 4}).requires_grad_();
      const Tensor expected = curvature(reference_, x), shifted = in_grad_mode(reference_, x);
      const torch::AutoGradMode callers(call == 0);
      for (const auto& [result, wanted] :
           {std::pair(parallel.evaluate(curvature, x), expected),
            {parallel.evaluate(marked_inside, x.detach()), expected},
            {parallel.evaluate(in_grad_mode, x.detach()), shifted}}) {
        EXPECT_TRUE(close(result, wanted));
        EXPECT_FALSE(result.requires_grad());
      }
      EXPECT_FALSE(x.grad().defined());
    }
    for (const Tensor& parameter : parallel.module()->parameters())
      EXPECT_FALSE(parameter.grad().defined());
  }
}

TEST_P(Solvers, EvaluateDoesNotRepeatAFunctionThatHasLeftATrace) {
  DataParallel parallel(make_kit, place(2));
  const auto slopes = [](Net& net, const Tensor& x) {
    return curvature(net, x.detach().requires_grad_());
  };
  EXPECT_THAT(error_of([&] { parallel.evaluate(slopes, noise({6, 4})); }), says("eval()"));
  parallel.module()->eval();
  {
    const c10::InferenceMode inference;
    EXPECT_THAT(error_of([&] { parallel.evaluate(curvature, noise({6, 4})); }),
                says("InferenceMode"));
  }
  const auto in_place = [&](Net& net, const Tensor& x) { return slopes(net, x.mul_(2)); };
  EXPECT_THAT(error_of([&] { parallel.evaluate(in_place, noise({6, 4}).to(first_device())); }),
              says("clone()"));
}

TEST_P(Solvers, EvaluateKeepsGradModeOffForOtherFunctions) {
  DataParallel parallel(make_kit, place(2));
  parallel.module()->eval();
  const Tensor x = noise({6, 4}).requires_grad_();
  parallel.evaluate(curvature, x);
  const auto modes = [](Net&, const Tensor&) { return sum(torch::GradMode::is_enabled() ? 1 : 0); };
  EXPECT_EQ(parallel.evaluate(modes, x), 0);
}

}  // namespace
}  // namespace tutti::dp
