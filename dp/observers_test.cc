#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/torch.h>

#include <functional>
#include <vector>

#include "tutti/dp/checkpoint.h"
#include "tutti/tests/support/nets.h"

// Tutti tells a user's functions from its own by their namespace.
namespace {

struct BendGradient : torch::autograd::Function<BendGradient> {
  static at::Tensor forward(torch::autograd::AutogradContext*, const at::Tensor& x) {
    return x.clone();
  }
  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext*,
                                          const std::vector<at::Tensor>& gradients) {
    return {gradients[0].tanh()};
  }
};

}  // namespace

// Code that looks at a gradient on its way back: hooks, retain_grad() and autograd functions.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::same_gradients;
using testing::says;
using torch::Tensor;

class Observers : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Observers);

// Its count differs between the shards, stays on their devices, and is less than 1 in all.
Loss weighted_loss(Net& net, const Tensor& hidden, const Tensor& x) {
  const auto weights = x.detach().select(1, 0).sigmoid() / 16;
  return {(net->out(hidden.tanh()).square().sum(1) * weights).sum(), weights.sum()};
}

Tensor bend(const Tensor& gradient) { return gradient.tanh(); }

using Observer = std::function<void(const Tensor& x, const Tensor& hidden)>;

testing::Step observed_by(const Observer& observer) {
  return [observer](Net& net, const Tensor& x) {
    const auto hidden = net->in(x);
    observer(x, hidden);
    return weighted_loss(net, hidden, x);
  };
}

std::vector<Observer> hooks() {
  return {
      [](const Tensor&, const Tensor& hidden) { hidden.register_hook(bend); },
      [](const Tensor& x, const Tensor&) { x.register_hook(bend); },
      [](const Tensor&, const Tensor& hidden) {
        hidden.grad_fn()->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
            [](std::vector<Tensor> gradients, const std::vector<Tensor>&) {
              // That of the rows.
              gradients[1] = bend(gradients[1]);
              return gradients;
            }));
      }};
}

TEST_P(Observers, RetainedGradientsAreThoseOfTheLoss) {
  const auto x = noise({7, 4});
  auto reference = make_kit();
  std::vector<Tensor> kept(4);
  const auto step = observed_by([&](const Tensor&, const Tensor& hidden) {
    hidden.retain_grad();
    if (!in_self_check()) kept[replica_index()] = hidden;
  });
  testing::reference_step(reference, step, x);
  const auto expected = kept[0].grad();
  for (const auto& [replicas, shards] : {std::pair(1, 0), {3, 0}, {1, 4}}) {
    DataParallel parallel(make_kit, place(replicas), {.shards = shards});
    parallel.backward(step, x);
    std::vector<Tensor> rows;
    for (size_t i = 0; i < parallel.size(); ++i) rows.push_back(kept[i].grad().cpu());
    EXPECT_TRUE(close(torch::cat(rows), expected));
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  }
}

TEST_P(Observers, HooksChangeTheGradientOfTheLoss) {
  for (const int64_t shards : {0, 4}) {
    for (const auto& hook : hooks()) {
      DataParallel parallel(make_kit, place(3), {.shards = shards});
      auto reference = make_kit();
      const auto x = noise({7, 4}).requires_grad_();
      const auto copy = x.detach().requires_grad_();
      parallel.backward(observed_by(hook), x);
      testing::reference_step(reference, observed_by(hook), copy);
      EXPECT_TRUE(close(x.grad(), copy.grad()));
      EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
    }
  }
}

TEST_P(Observers, SoDoAutogradFunctionsAlsoInACheckpoint) {
  const auto bent = [](const Tensor& hidden) { return BendGradient::apply(hidden); };
  for (const int64_t shards : {0, 4}) {
    DataParallel parallel(make_kit, place(3), {.shards = shards});
    auto reference = make_kit();
    for (const bool recomputed : {false, true}) {
      const auto step = [&](Net& net, const Tensor& x) {
        return weighted_loss(net, recomputed ? checkpoint(bent, net->in(x)) : bent(net->in(x)), x);
      };
      expect_step_matches(parallel, reference, step, noise({7, 4}));
    }
  }
}

TEST_P(Observers, OneShardMayWaitForTheCountAloneAndTheBitsStay) {
  const auto x = noise({8, 4});
  auto reference = make_kit();
  Tensor kept;
  size_t chosen = 0;
  const auto step = observed_by([&](const Tensor&, const Tensor& hidden) {
    if (replica_index() == chosen && !in_self_check()) (kept = hidden).retain_grad();
  });
  testing::reference_step(reference, step, x);
  const auto expected = kept.grad().chunk(4);
  for (chosen = 0; chosen < 4; ++chosen) {
    std::vector<Tensor> gradients;
    for (const int replicas : {1, 3}) {
      DataParallel parallel(make_kit, place(replicas), {.shards = 4});
      parallel.backward(step, x);
      EXPECT_TRUE(close(kept.grad(), expected[chosen]));
      EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
      gradients.push_back(parallel.module()->in->weight.grad());
    }
    EXPECT_TRUE(close(gradients[0], gradients[1], 0));
  }
}

TEST_P(Observers, AreRefusedWhereTheCountComesTooLate) {
  auto all = hooks();
  all.emplace_back([](const Tensor&, const Tensor& hidden) { hidden.retain_grad(); });
  DataParallel parallel(make_kit, place(2));
  DataParallel in_pieces(make_kit, place(2), {.micro_batch_rows = 2});
  const auto x = noise({7, 4}).requires_grad_();
  for (const auto& observer : all) {
    const auto step = observed_by(observer);
    EXPECT_THAT(error_of([&] { parallel.accumulate().backward(step, x); }),
                says("hook or retain_grad()", "accumulate()", "call backward()"));
    EXPECT_THAT(error_of([&] { in_pieces.backward(step, x); }), says("micro_batch_rows"));
  }
  EXPECT_FALSE(x.grad().defined());
}

TEST_P(Observers, AHookOnACapturedLeafRunsOnceOnTheWholeGradient) {
  const auto make_gain = [] {
    const auto gain = torch::ones({6}, torch::kDouble).requires_grad_();
    gain.register_hook(bend);
    return gain;
  };
  const auto step_with = [](const Tensor& gain) {
    return [gain](Net& net, const Tensor& x) {
      return weighted_loss(net, net->in(x)*gain.to(x.device()), x);
    };
  };
  const auto x = noise({7, 4});
  auto reference = make_kit();
  const auto expected = make_gain();
  testing::reference_step(reference, step_with(expected), x);
  for (const int64_t rows : {0, 2}) {
    DataParallel parallel(make_kit, place(3), {.micro_batch_rows = rows});
    const auto gain = make_gain();
    parallel.backward(step_with(gain), x);
    EXPECT_TRUE(close(gain.grad(), expected.grad()));
  }
}

TEST_P(Observers, AReplicaThatWaitsForTheCountSeesThatAnotherIsAtACollective) {
  DataParallel parallel(make_kit, place(3));
  for (const size_t odd : {0, 2}) {
    const auto step = [&](Net& net, const Tensor& x) {
      if (replica_index() == odd) barrier();
      return testing::plain_loss(net, x);
    };
    EXPECT_THAT(error_of([&] { parallel.backward(step, noise({7, 4})); }),
                says("same collectives", "has finished"));
  }
}

}  // namespace
}  // namespace tutti::dp
