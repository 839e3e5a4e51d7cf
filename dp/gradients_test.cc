#include <torch/torch.h>

#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::plain_loss;
using testing::reference_step;
using testing::same_gradients;
using testing::says;
using testing::squares;
using torch::Tensor;

class Gradients : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Gradients);

// Counts the entries of the first column that are positive, on the device.
Loss token_loss(Net& net, const Tensor& x) {
  const auto valid = x.select(1, 0) > 0;
  return {.sum = (net->forward(x).square().sum(1) * valid).sum(), .count = valid.sum()};
}

Tensor with_valid_rows(const std::vector<int>& valid) {
  auto x = noise({static_cast<int64_t>(valid.size()), 4}).abs();
  x.select(1, 0).mul_(torch::tensor(valid) * 2 - 1);
  return x;
}

TEST_P(Gradients, BackwardAccumulatesAsTheUnwrappedModelDoes) {
  for (int count = 1; count <= 5; ++count) {
    DataParallel parallel(make_kit, place(count), {.bucket_bytes = 100});
    auto reference = make_kit();
    for (const int rows : {1, 3, 7, 16})
      expect_step_matches(parallel, reference, plain_loss, noise({rows, 4}));
  }
}

TEST_P(Gradients, ShardsAreWeightedByTheirCounts) {
  DataParallel parallel(make_kit, place(3));
  const auto x = with_valid_rows({1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0});
  const auto split = Split::sizes({9, 2, 2});
  expect_step_matches(parallel, reference_, token_loss, x, split);

  auto window = parallel.accumulate();
  window.backward(token_loss, x.slice(0, 11));
  window.backward(token_loss, x.slice(0, 0, 0));
  window.backward(token_loss, x.slice(0, 0, 9));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  window.backward(token_loss, x.slice(0, 9, 11));
  EXPECT_TRUE(close(window.finish(), reference_step(reference_, token_loss, x)));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));

  parallel.apply(split, token_loss, x).backward();
  reference_step(reference_, token_loss, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_P(Gradients, ATotalOfZeroGivesAZeroLossAndNoGradient) {
  DataParallel parallel(make_kit, place(3));
  const auto zero = torch::zeros({}, torch::kDouble);
  EXPECT_TRUE(close(parallel.backward(plain_loss, noise({0, 4})), zero));
  EXPECT_TRUE(close(
      parallel.backward([](Net& net, const Tensor& x) { return Loss{net->forward(x).sum(), 0}; },
                        noise({4, 4})),
      zero));
  EXPECT_TRUE(close(parallel.accumulate().finish(), zero));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  // The host does not know a count that is on a device.
  expect_step_matches(parallel, reference_, plain_loss, noise({4, 4}));
  EXPECT_TRUE(close(parallel.backward(token_loss, with_valid_rows({0, 0, 0})), zero));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_P(Gradients, ExtrasComeBackJoinedAndDetached) {
  DataParallel parallel(make_kit, place(3));
  for (const int rows : {5, 0}) {
    const auto x = noise({rows, 4});
    const auto [loss, y, mean] = parallel.backward(
        [](Net& net, const Tensor& own) {
          const auto output = net->forward(own);
          return std::tuple(squares(output), output, Loss{own.sum(), own.numel()});
        },
        x);
    EXPECT_TRUE(close(y, reference_->forward(x)));
    EXPECT_TRUE(close(mean, x.mean().nan_to_num()));
    EXPECT_FALSE(loss.requires_grad() || y.requires_grad());
  }
}

TEST_P(Gradients, UnusedLayersKeepUndefinedGradientsAndPartlyUsedOnesWork) {
  const auto branch = [](Net& net, const Tensor& x) {
    auto y = net->forward(x);
    const auto chosen = x.narrow(1, 0, 1) > 0;
    if (chosen.any().item<bool>()) y = y + net->spare(x) * chosen;
    return squares(y);
  };
  for (const auto& x : {with_valid_rows({0, 0, 0}), with_valid_rows({0, 0, 1})}) {
    DataParallel parallel(make_kit, place(3));
    auto reference = make_kit();
    expect_step_matches(parallel, reference, branch, x);
    EXPECT_FALSE(parallel.module()->norm->weight.grad().defined());
    parallel.module()->zero_grad();
    parallel.apply(branch, x).backward();
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  }
}

TEST_P(Gradients, TiedWeightsStayTiedAndCountOnce) {
  const auto tied = [] {
    auto net = make_kit();
    net->register_parameter("again", net->in->weight);
    return net;
  };
  const auto step = [](Net& net, const Tensor& x) {
    return squares(net->in(x).tanh().matmul(net->named_parameters()["again"]));
  };
  DataParallel parallel(tied, place(3));
  auto reference = tied();
  expect_step_matches(parallel, reference, step, noise({5, 4}));
  parallel.for_each_replica(
      [](Net& net) { EXPECT_TRUE(net->in->weight.is_same(net->named_parameters()["again"])); });
}

TEST_P(Gradients, TwoForwardsBeforeOneBackwardGiveTheSum) {
  DataParallel parallel(make_kit, place(3));
  const auto normalized = [](Net& net, const Tensor& x) { return net->normalized(x); };
  const auto a = noise({5, 4});
  const auto b = noise({7, 4});
  const auto first = parallel.apply(normalized, a);
  const auto expected = reference_->normalized(a);
  (first.square().sum() + parallel.apply(normalized, b).sin().sum()).backward();
  (expected.square().sum() + reference_->normalized(b).sin().sum()).backward();
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

Tensor penalty(const Tensor& y, const Tensor& x) {
  return torch::autograd::grad({y.sin().sum()}, {x}, {}, true, /*create_graph=*/true)[0]
      .square()
      .sum();
}

TEST_P(Gradients, DoubleBackwardGoesThroughForward) {
  DataParallel parallel(make_kit, place(3));
  const auto x = noise({7, 4}).requires_grad_();
  const auto y =
      parallel.apply([](Net& net, const Tensor& own) { return net->normalized(own); }, x);
  const auto expected = reference_->normalized(x);
  // Another call in between must not cut the first graph off from the master.
  expect_step_matches(parallel, reference_, plain_loss, noise({4, 4}));
  (penalty(y, x).cpu() + penalty(y, parallel.module()->in->weight).cpu()).backward();
  (penalty(expected, x) + penalty(expected, reference_->in->weight)).backward();
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_P(Gradients, APenaltyInsideTheFunctionSeesTheWholeBatchNorm) {
  DataParallel parallel(make_kit, place(3));
  const auto step = [](Net& net, const Tensor& own) {
    const auto x = own.detach().requires_grad_();
    return Loss{penalty(net->normalized(x), x), x.size(0)};
  };
  expect_step_matches(parallel, reference_, step, noise({7, 4}));
  const auto x = noise({7, 4});
  parallel.apply(step, x).backward();
  reference_step(reference_, step, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_P(Gradients, ReachSplitSharedAndCapturedTensors) {
  DataParallel parallel(make_kit, place(3));
  const std::vector<Tensor> leaves = {noise({5, 4}).requires_grad_(), noise({4}).requires_grad_(),
                                      noise({}).requires_grad_()};
  const auto run =
      [&](const std::function<void(const Tensor&, const Tensor&, const Tensor&)>& call) {
        call(leaves[0], leaves[1].softmax(0), leaves[2].exp());
        std::vector<Tensor> gradients;
        for (const auto& leaf : leaves)
          gradients.push_back(std::exchange(leaf.mutable_grad(), {}).flatten());
        return torch::cat(gradients);
      };
  const auto step = [](Net& net, const Tensor& x, const Tensor& weights, const Tensor& gain) {
    return squares(net->forward(x * weights) * gain);
  };
  const auto expected = run([&](auto& x, auto& weights, auto& gain) {
    step(reference_, x, weights, gain).mean().backward();
  });

  EXPECT_TRUE(close(run([&](auto& x, auto& weights, auto& gain) {
                      parallel.backward(step, x, shared(weights), gain);
                    }),
                    expected));
  EXPECT_TRUE(close(run([&](auto& x, auto& weights, auto& gain) {
                      parallel.apply(step, x, shared(weights), gain).backward();
                    }),
                    expected));
  parallel.module()->zero_grad();
  EXPECT_TRUE(close(run([&](auto& x, auto& weights, auto& gain) {
                      auto window = parallel.accumulate();
                      const auto captured = [&](Net& net, const Tensor& own, const Tensor& whole) {
                        return step(net, own, whole, gain);
                      };
                      for (const auto& part : x.split(3))
                        window.backward(captured, part, shared(weights));
                      window.finish();
                    }),
                    expected));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_P(Gradients, MicroBatchesGiveTheSameAnswer) {
  DataParallel parallel(make_kit, place(2), {.micro_batch_rows = 2});
  const auto step = [](Net& net, const Tensor& x) {
    EXPECT_TRUE(x.size(0) <= 2 || x.size(0) == 11 || in_self_check());
    return plain_loss(net, x);
  };
  const auto x = noise({11, 4});
  expect_step_matches(parallel, reference_, step, x);
  EXPECT_TRUE(close(parallel.forward(x), reference_->forward(x)));
}

TEST_P(Gradients, AHookOnTheMasterSeesTheWholeGradientOnce) {
  DataParallel parallel(make_kit, place(3));
  for (auto* net : {&parallel.module(), &reference_}) {
    (*net)->in->weight.register_hook([](const Tensor& gradient) { return gradient.square(); });
  }
  expect_step_matches(parallel, reference_, plain_loss, noise({5, 4}));
}

// Recomputes net->in in a backward of its own, as activation checkpointing does.
struct Recompute : torch::autograd::Function<Recompute> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x,
                        const Tensor& weight) {
    context->saved_data["x"] = x.detach();
    context->saved_data["weight"] = weight;
    return x.matmul(weight.t());
  }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    const torch::AutoGradMode enable(true);
    context->saved_data["x"]
        .toTensor()
        .matmul(context->saved_data["weight"].toTensor().t())
        .backward(gradients[0]);
    return {Tensor(), Tensor()};
  }
};

TEST_P(Gradients, ANestedBackwardMayDeliverAfterItsBucketHasLeft) {
  DataParallel parallel(make_kit, place(2), {.bucket_bytes = 1});
  const auto step = [](Net& net, const Tensor& x) {
    return squares(Recompute::apply(x, net->in->weight).tanh() * net->in(x));
  };
  expect_step_matches(parallel, reference_, step, noise({5, 4}));
}

TEST_P(Gradients, ParametersOfAnyDtypeAndStridesWork) {
  const auto mixed = [] {
    auto net = make_kit();
    const auto values = torch::linspace(-1, 1, 12, torch::kDouble);
    net->register_parameter("complex", torch::complex(values, values.flip(0)));
    net->register_parameter("float", values.to(torch::kFloat));
    net->register_parameter("half", values.to(torch::kBFloat16));
    net->register_parameter("transposed", values.clone().view({3, 4}).t());
    net->register_parameter("gapped", values.clone().slice(0, 0, 12, 4));
    net->register_parameter("scalar", values[1].clone());
    net->register_parameter("empty", torch::zeros({0}, torch::kDouble));
    net->register_parameter("integer", torch::arange(3), /*requires_grad=*/false);
    net->out->bias.requires_grad_(false);
    return net;
  };
  const auto step = [](Net& net, const Tensor& x) {
    auto p = net->named_parameters();
    const auto y = net->forward(x) + x.matmul(p["transposed"]) * p["gapped"] * p["scalar"] +
                   p["integer"] + p["empty"].sum();
    // One unit of gradient a row is exact in any precision.
    const auto linear =
        p["complex"].abs().sum() + p["float"].sum() + p["half"].sum().to(torch::kDouble);
    return Loss{y.square().sum() + linear * x.size(0), x.size(0)};
  };
  DataParallel parallel(mixed, place(3));
  auto reference = mixed();
  torch::optim::SGD ours(parallel.module()->parameters(), 0.01);
  torch::optim::SGD theirs(reference->parameters(), 0.01);
  for (int round = 0; round < 3; ++round) {
    const auto x = noise({8, 4});
    ours.zero_grad(/*set_to_none=*/round == 1);
    theirs.zero_grad(/*set_to_none=*/round == 1);
    round == 2 ? parallel.apply(step, x).backward() : void(parallel.backward(step, x));
    reference_step(reference, step, x);
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
    auto transposed = parallel.module()->named_parameters()["transposed"];
    EXPECT_EQ(transposed.grad().strides(), transposed.strides());
    ours.step();
    theirs.step();
  }
}

TEST_P(Gradients, ParametersThatReceiveOneTensorDoNotShareIt) {
  DataParallel parallel(make_kit, place(2));
  const auto step = [](Net& net, const Tensor& x) {
    return squares(x.narrow(1, 0, 3) *
                   (net->out->bias.view({1, 3}) + net->spare->bias.view({1, 3})));
  };
  const auto x = noise({4, 4});
  expect_step_matches(parallel, reference_, step, x);
  // LibTorch itself lets these two gradients share memory, so it cannot be the reference twice.
  parallel.backward(step, x);
  EXPECT_TRUE(close(parallel.module()->out->bias.grad(), reference_->out->bias.grad() * 2));
}

TEST_P(Gradients, ABadLossIsExplained) {
  DataParallel parallel(make_kit, place(2));
  const auto run = [&](const testing::Step& step) {
    return error_of([&] { parallel.backward(step, noise({4, 4})); });
  };
  EXPECT_THAT(run([](Net& net, const Tensor& x) { return Loss{net->forward(x), 1}; }),
              says("sum", "[2, 3]"));
  EXPECT_THAT(run([](Net& net, const Tensor& x) { return Loss{net->forward(x).sum(), -1}; }),
              says("count", "-1"));
  EXPECT_THAT(run([](Net&, const Tensor& x) { return Loss{x.sum(), x.size(0)}; }),
              says("does not depend"));
  EXPECT_THAT(run([&](Net&, const Tensor& x) {
                return plain_loss(parallel.module(), x.to(first_device()));
              }),
              says("another replica's parameters"));
  EXPECT_THAT(
      run([](Net& net, const Tensor& x) { return Loss{x.sum(), net->forward(x).abs().sum()}; }),
      says("count", "requires a gradient"));
  std::vector<Tensor> derived;
  parallel.for_each_replica([&](Net& net) { derived.push_back(net->out->bias.softmax(0)); });
  EXPECT_THAT(run([&](Net& net, const Tensor& x) {
                return squares(net->forward(x) * derived[replica_index()]);
              }),
              says("computed from a parameter", "inside the function"));
  const torch::NoGradGuard no_grad;
  EXPECT_THAT(run(plain_loss), says("grad mode"));
}

// Simulated devices have no sparse tensors.
class SparseGradients : public testing::OnDevices {};
TUTTI_ON_DEVICES(SparseGradients, testing::Hardware::kCpu, testing::Hardware::kCuda,
                 testing::Hardware::kMultiGpu);

TEST_P(SparseGradients, SparseGradientsAndParametersStaySparse) {
  const auto sparse = [] {
    auto net = make_kit();
    net->register_parameter("matrix", torch::eye(4, torch::kDouble).to_sparse());
    return net;
  };
  const auto step = [](Net& net, const Tensor& x) {
    const auto rows = torch::embedding(net->in->weight, x.argmax(1), -1, false, /*sparse=*/true);
    return squares(torch::_sparse_mm(net->named_parameters()["matrix"], (rows * x).t()).t());
  };
  auto placement = place(3);
  placement.devices[1] = torch::kCPU;
  DataParallel parallel(sparse, placement);
  auto reference = sparse();
  for (int round = 0; round < 2; ++round)
    expect_step_matches(parallel, reference, step, noise({5, 4}));
  const auto x = noise({5, 4});
  parallel.apply(step, x).backward();
  reference_step(reference, step, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  EXPECT_TRUE(parallel.module()->in->weight.grad().is_sparse());
}

}  // namespace
}  // namespace tutti::dp
