#include "tutti/dp/checkpoint.h"
#include "tutti/tests/processes/fixture.h"
#include "tutti/tests/support/loops.h"

// Training loops with more than one model and one loss.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized;
using testing::normalized_loss;
using testing::plain_loss;
using testing::reference_step;
using testing::same_buffers;
using testing::same_gradients;
using testing::says;
using testing::squares;
using testing::warnings_of;
using testing::widen;
using torch::Tensor;
namespace nn = torch::nn;

TEST_F(Ranks, TheGradientOfASharedTensorIsSummedOverThem) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x, const Tensor& scale, const Tensor& table) {
    return squares(net->normalized(x) * scale + table);
  };
  const auto temperature = torch::full({}, 0.3, torch::kDouble).requires_grad_();
  const auto table = noise({3}).requires_grad_();
  int hooks = 0;
  table.register_hook([&](const Tensor&) { ++hooks; });
  for (const int size : {7, 2}) {
    const auto x = noise({size, 4}).requires_grad_();
    const auto own = share(x).detach().requires_grad_();
    hooks = 0;
    parallel.backward(step, own, temperature.exp(), shared(table));
    EXPECT_EQ(hooks, 1);
    auto window = parallel.accumulate();
    for (int batch = 0; batch < 2; ++batch)
      window.backward(step, own, temperature.exp(), shared(table));
    window.finish();
    const std::array ours = {std::exchange(temperature.mutable_grad(), {}),
                             std::exchange(table.mutable_grad(), {})};
    (2 * step(reference_, x, temperature.exp(), table).mean()).backward();
    EXPECT_TRUE(close(ours[0], std::exchange(temperature.mutable_grad(), {})));
    EXPECT_TRUE(close(ours[1], std::exchange(table.mutable_grad(), {})));
    if (own.size(0) > 0) EXPECT_TRUE(close(own.grad(), share(x.grad())));
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  }
}

TEST_F(Ranks, TheFunctionMayMakeLeavesOfItsRows) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x) {
    const auto change = torch::zeros_like(x).requires_grad_();
    return std::tuple(plain_loss(net, x.requires_grad_() + change), change);
  };
  const auto x = noise({7, 4});
  EXPECT_EQ(warnings_of([&] { parallel.backward(step, share(x)); }), "");
  reference_step(reference_, plain_loss, x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_F(Ranks, HooksOutsideTheModelSeeOnlyTheWholeGradient) {
  auto parallel = wrap();
  auto critic = wrap();
  const auto temperature = torch::zeros({}, torch::kDouble).requires_grad_();
  int hooks = 0;
  for (const auto& leaf : {temperature, critic.module()->in->weight})
    leaf.register_hook([&](const Tensor&) { ++hooks; });
  parallel.backward(
      [&](Net& net, const Tensor& x, const Tensor& scale) {
        return squares(critic.forward(widen(net->forward(x))) * scale);
      },
      share(noise({7, 4})), temperature.exp());
  EXPECT_EQ(hooks, 2);
}

TEST_F(Ranks, ASecondWrapperIsSummedAndNormalizedOverThem) {
  auto generator = wrap();
  auto critic = wrap();
  auto plain_critic = make_kit();
  const auto loss = [](const Tensor& fake, const auto& judge) {
    const auto score = checkpoint(judge, widen(fake)).sum(1);
    return squares(score + testing::gradient_penalty(judge, widen(fake)));
  };
  for (const int size : {7, 2}) {
    const auto z = noise({size, 4});
    generator.backward(
        [&](Net& net, const Tensor& own) {
          return loss(net->normalized(own),
                      [&](const Tensor& h) { return critic.apply(normalized, h); });
        },
        share(z));
    loss(reference_->normalized(z), [&](const Tensor& h) { return plain_critic->normalized(h); })
        .mean()
        .backward();
    EXPECT_TRUE(same_gradients(*generator.module(), *reference_));
    EXPECT_TRUE(same_gradients(*critic.module(), *plain_critic));
    EXPECT_TRUE(same_buffers(*critic.module(), *plain_critic));
  }
}

TEST_F(Ranks, SumsAndEvaluatedLossesCoverThemAll) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x) {
    // Like many models, this cannot take an empty batch.
    const auto y = net->normalized(x.view({x.size(0), -1}));
    const auto positive = y > 0;
    return std::tuple(squares(y) + Loss{(y * positive).sum(), positive.sum()},
                      dp::sum(positive.sum(0)), dp::sum(x.size(0)));
  };
  for (const int size : {7, 2}) {
    const auto x = noise({size, 4});
    const auto y = reference_->normalized(x);
    const auto expected = squares(y).mean() + y.index({y > 0}).mean();
    for (const auto& [loss, counts, total] :
         {parallel.evaluate(step, share(x)), parallel.backward(step, share(x))}) {
      EXPECT_TRUE(close(loss, expected));
      EXPECT_TRUE(close(counts, y.gt(0).sum(0)));
      EXPECT_EQ(total, size);
    }
  }
  EXPECT_EQ(parallel.evaluate(plain_loss, noise({0, 4})).item<double>(), 0);
}

TEST_F(Ranks, EveryLossThatComesBackCoversThemAll) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x) {
    return std::tuple(plain_loss(net, x), Loss{x.abs().sum(), x.numel()});
  };
  for (const int size : {7, 1}) {
    const auto x = noise({size, 4});
    for (const auto& [loss, extra] :
         {parallel.backward(step, share(x)), parallel.accumulate().backward(step, share(x))}) {
      EXPECT_TRUE(close(loss, plain_loss(reference_, x).mean()));
      EXPECT_TRUE(close(extra, x.abs().mean()));
    }
  }
}

TEST_F(Ranks, OneShardOfOneRankMayLookAtItsGradient) {
  const int64_t shards = 2 * int64_t{group().size()};
  DataParallel parallel(make_kit, placement_, {.group = group(), .shards = shards});
  const auto x = noise({shards, 4});
  Tensor kept;
  const auto step = [&](Net& net, const Tensor& own) {
    const auto y = net->forward(own);
    if (group().rank() == 0 && replica_index() == 0 && !in_self_check()) (kept = y).retain_grad();
    return squares(y);
  };
  parallel.backward(step, share(x));
  const Tensor ours = group().rank() == 0 ? kept.grad() : Tensor();
  reference_step(reference_, step, x);
  if (group().rank() == 0) EXPECT_TRUE(close(ours, kept.grad().slice(0, 0, 1)));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
}

TEST_F(Ranks, OneOfThemMayHaveMicroBatchesAlone) {
  DataParallel parallel(make_kit, placement_,
                        {.micro_batch_rows = is_last() ? 1 : 0, .group = group()});
  expect_step_matches(parallel, plain_loss, noise({11, 4}));
}

TEST_F(Ranks, TheUsualLossScaleWorksInFloat16) {
  const auto make = [] { return nn::Linear(1, 1); };
  DataParallel parallel(make, placement_, {.group = group()});
  const testing::Autocast autocast(placement_.devices[0].type(), torch::kHalf);
  parallel.backward(
      [](nn::Linear& net, const Tensor& x) {
        return Loss{net(x).to(torch::kFloat).sum() * 65536 / 4, x.size(0)};
      },
      torch::ones({is_last() ? 0 : 1024, 1}));
  EXPECT_TRUE(close(parallel.module()->bias.grad(), torch::full({1}, 16384.0F), 1e-3));
}

// A loop that was written for nn.DataParallel.
TEST_F(Ranks, WithTheSameBatchOnAllTheyTrainThroughForward) {
  const Options options{.group = group(), .same_batch_on_all_ranks = true};
  DataParallel generator(make_kit, placement_, options);
  DataParallel critic(make_kit, placement_, options);
  auto plain_critic = make_kit();
  const auto scale = noise({}).requires_grad_();
  const auto loss = [&](const Tensor& z, const auto& generate, const auto& judge) {
    const auto fake = widen(generate(z));
    const auto score = judge(fake).cpu();
    return (score * scale).logsumexp(0).sum() + testing::gradient_penalty(judge, fake).mean().cpu();
  };
  for (const int size : {11, 2, 7}) {
    const auto z = noise({size, 4}).requires_grad_();
    const auto ours = loss(
        z, [&](auto& h) { return generator.apply(normalized, h); },
        [&](auto& h) { return critic.apply(normalized, h); });
    ours.backward();
    const std::array gradients = {std::exchange(z.mutable_grad(), {}),
                                  std::exchange(scale.mutable_grad(), {})};
    const auto theirs = loss(
        z, [&](auto& h) { return reference_->normalized(h); },
        [&](auto& h) { return plain_critic->normalized(h); });
    theirs.backward();
    EXPECT_TRUE(close(ours, theirs));
    EXPECT_TRUE(close(gradients[0], z.grad()));
    EXPECT_TRUE(close(gradients[1], std::exchange(scale.mutable_grad(), {})));
    EXPECT_TRUE(same_gradients(*generator.module(), *reference_));
    EXPECT_TRUE(same_gradients(*critic.module(), *plain_critic));
    EXPECT_TRUE(same_buffers(*critic.module(), *plain_critic));
  }
  EXPECT_EQ(distinct_over_ranks({critic.module()->in->weight.grad()}), 1);
  EXPECT_EQ(generator.forward(noise({0, 4})).size(0), 0);
}

TEST_F(Ranks, WithTheSameBatchOnAllOtherTargetsOnOneAreAnError) {
  using Model = DataParallel<Net>;
  const auto x = noise({300, 4}).requires_grad_();
  const auto goals = noise({300, 4});
  // Each gets the order in which this rank has loaded the targets.
  const std::vector<std::function<Tensor(Model&, const Tensor&)>> losses = {
      [&](Model& model, const Tensor& order) {
        return nn::functional::cross_entropy(model.forward(x).cpu(), order % 3);
      },
      [&](Model& model, const Tensor& order) {
        return torch::mse_loss(model.forward(x).cpu(), goals.index({order}).slice(1, 0, 3));
      },
      // The targets reach only a derivative.
      [&](Model& model, const Tensor& order) {
        const auto forces = torch::autograd::grad({model.forward(x).sum()}, {x}, {}, true, true)[0];
        return torch::mse_loss(forces, goals.index({order}));
      },
  };
  const auto order = torch::arange(300);
  for (const auto& loss : losses) {
    Model parallel(make_kit, placement_, {.group = group(), .same_batch_on_all_ranks = true});
    const auto train = [&](const Tensor& own, int steps) {
      for (int step = 0; step < steps; ++step) {
        loss(parallel, own).backward();
        // It also brings an accelerator's numbers to the host.
        EXPECT_EQ(distinct_over_ranks({parallel.module()->in->weight.grad()}), 1);
      }
    };
    train(order, 8);
    EXPECT_THAT(error_of([&] { train(is_last() ? order.roll(1) : order, 15); }),
                says("differs between rank 0 and rank", "same targets"));
    train(order, 8);
  }
}

TEST(HostRanks, WithTheSameBatchOnAllTheFirstPassWithOtherTargetsLeavesNoGradient) {
  DataParallel parallel(make_kit, device::select("cpu"),
                        {.group = group(), .same_batch_on_all_ranks = true});
  const auto x = noise({7, 4});
  const auto targets = (torch::arange(7) + group().rank()) % 3;
  for (int step = 0; step < 2; ++step) {
    EXPECT_THAT(
        error_of([&] { nn::functional::cross_entropy(parallel.forward(x), targets).backward(); }),
        says("same targets"));
  }
  EXPECT_FALSE(parallel.module()->in->weight.grad().defined());
}

TEST_F(Ranks, WithTheSameBatchOnAllTheirLossesMayRoundDifferently) {
  DataParallel parallel(make_kit, placement_, {.group = group(), .same_batch_on_all_ranks = true});
  const auto type = is_last() ? torch::kBFloat16 : torch::kDouble;
  const auto head = noise({3, 64}).to(type);
  const auto step = [](Net& net, const Tensor& x) {
    return std::tuple(net->forward(x), net->spare(x));
  };
  for (int round = 0; round < 15; ++round) {
    const auto [y, spare] = parallel.apply(step, noise({40, 4}));
    // The gradient of the second term is zero, but for rounding that depends on the rank.
    const auto loss = y.cpu().to(type).mm(head).relu().square().sum() +
                      (spare.cpu() * (1 + group().rank())).softmax(1).sum();
    EXPECT_NO_THROW(loss.backward());
    EXPECT_EQ(distinct_over_ranks({parallel.module()->in->weight.grad()}), 1);
  }
}

TEST_F(Ranks, WithTheSameBatchOnAllTheFunctionMayHookAndDifferentiate) {
  DataParallel parallel(make_kit, placement_, {.group = group(), .same_batch_on_all_ranks = true});
  const auto step = [](Net& net, const Tensor& x) {
    x.register_hook([](const Tensor& gradient) { return -gradient; });
    const auto judge = [&](const Tensor& h) { return net->forward(h); };
    return net->forward(x).sum(1) + testing::gradient_penalty(judge, x);
  };
  // One row leaves ranks idle.
  for (const int size : {7, 1}) {
    const auto x = noise({size, 4}).requires_grad_();
    const auto copy = x.detach().requires_grad_();
    parallel.apply(step, x).square().sum().backward();
    step(reference_, copy).square().sum().backward();
    EXPECT_TRUE(close(x.grad(), copy.grad()));
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
  }
}

TEST_F(Ranks, WithTheSameBatchOnAllEveryResultCoversIt) {
  DataParallel parallel(make_kit, placement_, {.group = group(), .same_batch_on_all_ranks = true});
  const auto step = [](Net& net, const Tensor& x, const Tensor& lengths) {
    torch::dropout(x, 0.5, true);
    const auto steps = torch::arange(lengths.max().item<int64_t>(), x.device());
    return std::tuple(normalized_loss(net, x), padded(steps < lengths.unsqueeze(1), 0),
                      along(1, x.t()), shared(net->out->bias * 2));
  };
  for (const int size : {7, 2}) {
    const auto x = noise({size, 4});
    const auto lengths = torch::arange(size) + 1;
    const auto [loss, mask, transposed, bias] = parallel.backward(step, x, lengths);
    EXPECT_TRUE(close(loss, reference_step(reference_, normalized_loss, x)));
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference_));
    EXPECT_TRUE(close(mask, torch::arange(size) < lengths.unsqueeze(1)));
    EXPECT_TRUE(close(transposed, x.t()));
    EXPECT_TRUE(close(bias, reference_->out->bias * 2));
    EXPECT_EQ(distinct_over_ranks({noise({1})}), 1);
  }
}

}  // namespace
}  // namespace tutti::dp
