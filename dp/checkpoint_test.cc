#include "tutti/dp/checkpoint.h"

#include <ATen/CPUGeneratorImpl.h>
#include <torch/torch.h>

#include "tutti/device/sim.h"
#include "tutti/internal/base/row_streams.h"
#include "tutti/tests/support/loops.h"
#include "tutti/tests/support/nets.h"

// Blocks that are recomputed in backward, by dp::checkpoint or by hand.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::same_buffers;
using testing::same_gradients;
using testing::says;
using testing::squares;
using torch::Tensor;
namespace nn = torch::nn;

class Checkpoint : public testing::OnDevices {
 protected:
  // Runs a block either plainly or as a checkpoint.
  using Block = std::function<Tensor(Tensor)>;
  using Run = std::function<Tensor(const Block&, Tensor)>;
  using Model = std::function<Tensor(Net&, Tensor, const Run&)>;

  static Tensor plainly(const Block& block, const Tensor& x) { return block(x); }
  static Tensor saving(const Block& block, const Tensor& x) { return checkpoint(block, x); }

  // With and without checkpoints from the same seed: unwrapped, under backward() and under apply().
  static void expect_no_difference(const Model& model) {
    const auto x = noise({7, 4}).to(first_device()).requires_grad_();
    for (const int way : {0, 1, 2}) {
      SCOPED_TRACE("way " + std::to_string(way));
      const auto train = [&](const Run& run) {
        DataParallel parallel(make_kit, place(3));
        torch::manual_seed(3);
        const auto step = [&](Net& net, const Tensor& own) {
          return squares(model(net, own, run));
        };
        for (int round = 0; round < 2; ++round) {
          if (way == 0) step(parallel.module(), x).mean().backward();
          if (way == 1) parallel.backward(Split::sizes({1, 4, 2}), step, x);
          if (way == 2) parallel.apply(Split::sizes({1, 4, 2}), step, x).backward();
        }
        return std::tuple(parallel.module(), std::exchange(x.mutable_grad(), {}),
                          torch::rand({3}, x.options()));
      };
      const auto [ours, our_gradient, our_next] = train(saving);
      const auto [theirs, their_gradient, their_next] = train(plainly);
      EXPECT_TRUE(same_gradients(*ours, *theirs));
      EXPECT_TRUE(same_buffers(*ours, *theirs));
      EXPECT_TRUE(close(our_gradient, their_gradient));
      EXPECT_TRUE(close(our_next, their_next));
    }
  }
};
TUTTI_ON_ALL_DEVICES(Checkpoint);

TEST_P(Checkpoint, ReplaysDrawsAndUpdatesBatchNormOnceAlsoWhenNested) {
  expect_no_difference([](Net& net, const Tensor& x, const Run& run) {
    const auto inner = [&net](const Tensor& h) { return torch::dropout(net->norm(h), 0.5, true); };
    const auto outer = [&net, run, inner](const Tensor& own) {
      const auto h = run(inner, torch::dropout(net->in(own), 0.3, true));
      return net->norm(h * torch::rand_like(h)).tanh();
    };
    return net->out(run(inner, run(outer, x)) + torch::randn({6}, x.options()));
  });
}

TEST_P(Checkpoint, SeesBuffersAsTheyWereAndLeavesThemAsTheyAre) {
  expect_no_difference([](Net& net, const Tensor& x, const Run& run) {
    const auto block = [&net](const Tensor& own) {
      net->state.data().mul_(0.5).add_(1);
      return (own * net->state.clone()).sin();
    };
    return net->forward(run(block, run(block, x)));
  });
}

TEST_P(Checkpoint, RepeatsAWriteByAnOutOperatorOnTheOldValues) {
  expect_no_difference([](Net& net, const Tensor& x, const Run& run) {
    const auto block = [&net](const Tensor& own) {
      auto state = net->state.data();
      at::add_out(state, state, torch::ones_like(state));
      return (own * state.clone()).sin();
    };
    return net->forward(run(block, run(block, x)));
  });
}

TEST_P(Checkpoint, AnOutOperatorMayNotWriteAParameterInsideOneOrOutside) {
  const std::vector<void (*)(Tensor)> writes = {
      [](Tensor bias) { at::mul_out(bias, bias, bias); },
      // One that is made of others, one that LibTorch generates, and one that draws.
      [](Tensor bias) { at::square_out(bias, bias + 1); },
      [](Tensor bias) { at::flip_out(bias, bias + 1, {0}); },
      [](Tensor bias) { at::normal_out(bias, torch::ones_like(bias), torch::ones_like(bias)); },
      // The second of two results, and one in a list.
      [](Tensor bias) {
        const auto table = torch::ones({2, bias.size(0)}, bias.options());
        auto least = torch::empty_like(bias);
        at::aminmax_out(least, bias, table, 0);
      },
      [](Tensor bias) { at::unbind_copy_out({bias}, (bias + 1).unsqueeze(0)); },
  };
  DataParallel parallel(make_kit, place(2));
  auto reference = make_kit();
  const auto x = noise({6, 4});
  for (size_t way = 0; way < writes.size(); ++way) {
    SCOPED_TRACE(way);
    const auto step = [&](bool to_copy, const Run& run) {
      return [&writes, way, to_copy, run](Net& net, const Tensor& own) {
        const auto block = [&writes, &net, way, to_copy](const Tensor& h) {
          writes[way](to_copy ? net->in->bias.data().clone() : net->in->bias.data());
          return net->forward(h);
        };
        return squares(run(block, own));
      };
    };
    for (const Run& run : {Run(plainly), Run(saving)}) {
      EXPECT_THAT(error_of([&] { parallel.backward(step(false, run), x); }),
                  says("writes to the parameter 'first.bias'", "between calls"));
      expect_step_matches(parallel, reference, step(true, run), x);
    }
  }
}

TEST_P(Checkpoint, ReachesWhatTheBlockCapturedAndEditsViewsInPlace) {
  expect_no_difference([](Net& net, const Tensor& x, const Run& run) {
    const auto memory = net->in(x).tanh();
    const auto block = [&net, memory](const Tensor& own) {
      auto h = net->in(own)*memory;
      h.narrow(1, 1, 3).mul_(net->out->bias).relu_();
      h.register_hook([](const Tensor& gradient) { return gradient * 2; });
      return h + all_reduce(h.sum(0)).cos();
    };
    return net->out(run(block, x.detach()));
  });
}

TEST_P(Checkpoint, HasSecondDerivatives) {
  DataParallel parallel(make_kit, place(3));
  auto reference = make_kit();
  const auto x = noise({7, 4}).requires_grad_();
  const auto critic = [](Net& net, const Tensor& own) {
    return checkpoint([&net](const Tensor& h) { return net->normalized(h); }, own);
  };
  const auto expected = [&] {
    testing::gradient_penalty([&](auto& h) { return reference->normalized(h); }, x)
        .mean()
        .backward();
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
    EXPECT_TRUE(same_buffers(*parallel.module(), *reference));
  };
  parallel.backward(
      [&](Net& net, const Tensor& own) {
        return Loss{testing::gradient_penalty([&](auto& h) { return critic(net, h); }, own).sum(),
                    own.size(0)};
      },
      x);
  expected();
  testing::gradient_penalty([&](auto& h) { return parallel.apply(critic, h); }, x)
      .mean()
      .backward();
  expected();
}

TEST_P(Checkpoint, KeepsAutocastAndAGeneratorOfTheUsers) {
  const auto gradient = [](const Run& run) {
    torch::manual_seed(0);
    nn::Linear layer(4, 4);
    layer->to(first_device());
    const auto generator = at::detail::createCPUGenerator(5);
    Tensor y = torch::ones({3, 4}, first_device());
    {
      const testing::Autocast autocast(first_device().type(), torch::kBFloat16);
      y = run(
          [&](const Tensor& x) {
            return layer(layer(x) * at::rand({4}, generator).to(x.device()));
          },
          y);
    }
    y.square().sum().backward();
    return layer->weight.grad();
  };
  // Without autocast's cache, the two uses of the weight are added in float32.
  at::autocast::set_autocast_cache_enabled(false);
  const auto expected = gradient(plainly);
  at::autocast::set_autocast_cache_enabled(true);
  EXPECT_TRUE(close(gradient(saving), expected, 0));
}

TEST_P(Checkpoint, TakesAndReturnsNestedValues) {
  auto net = make_kit();
  auto reference = make_kit();
  const auto block = [](Net& model, const std::vector<Tensor>& inputs, double scale) {
    const auto y = model->forward(inputs[0]) * scale;
    return std::tuple(y, squares(y), inputs[1], y.argmax(1), std::string("text"));
  };
  const std::vector inputs = {noise({5, 4}), noise({2})};
  const auto [y, loss, same, best, text] = checkpoint(block, net, inputs, 2.0);
  (y.sum() + loss.mean()).backward({}, /*retain_graph=*/true);
  loss.mean().backward();
  const auto expected = block(reference, inputs, 2.0);
  (std::get<0>(expected).sum() + 2 * std::get<1>(expected).mean()).backward();
  EXPECT_TRUE(same_gradients(*net, *reference));
  EXPECT_TRUE(same.is_same(inputs[1]) && best.equal(std::get<3>(expected)) && text == "text");
  EXPECT_THAT(error_of([&] { y.sum().backward(); }), says("retain_graph"));
}

TEST_P(Checkpoint, WhatCannotBeRepeatedIsAnError) {
  const auto x = noise({4, 4}).requires_grad_();
  EXPECT_THAT(error_of([&] { checkpoint([](Tensor h) { return h.relu_(); }, x * 1); }),
              says("changed in place by the function", "clone()"));
  auto input = x * 1;
  const auto y = checkpoint([](const Tensor& h) { return h + 1; }, input);
  input.mul_(2);
  EXPECT_THAT(error_of([&] { y.sum().backward(); }), says("changed in place after"));

  nn::Sequential stack(nn::Linear(4, 4));
  const auto stacked = checkpoint(stack, torch::ones({2, 4}));
  stack->parameters()[1].detach().add_(1);
  EXPECT_THAT(error_of([&] { stacked.sum().backward(); }),
              says("weight", "changed in place after"));

  nn::Dropout dropout(0.5);
  const auto dropped = checkpoint(dropout, x.sin());
  dropout->eval();
  EXPECT_THAT(error_of([&] { dropped.sum().backward(); }), says("something else", "training mode"));

  DataParallel parallel(make_kit, place(2));
  EXPECT_THAT(
      error_of([&] { checkpoint([&](const Tensor& h) { return parallel.forward(h); }, x); }),
      says("inside the model"));
}

// An accelerator's values are judged in a later pass, once they have reached the host.
TEST_P(Checkpoint, AChangeOfWhatTheBlockReadsBeforeTheBackwardPassIsAnError) {
  auto net = make_kit();
  net->to(first_device());
  net->in->weight.requires_grad_(false);
  const auto x = noise({300, 4}).to(first_device());
  auto mask = torch::ones({300, 1}, x.options());
  const Block rows = [&](const Tensor& h) { return net->forward(h * mask) / net->temperature; };
  const Block total = [&](const Tensor& h) { return rows(h).square().sum(); };
  const std::vector<std::function<void()>> changes = {
      [&] { net->temperature *= 0.999; },
      [&] { net->in->weight.mul_(0.99); },
      [&] { net->out->weight.data().add_(0.01); },
      [&] { mask = torch::cat({mask.slice(0, 0, 200), mask.slice(0, 200) * 0.9}); },
  };
  for (const Block& block : {rows, total}) {
    for (const auto& change : changes) {
      const auto train = [&](bool too_early) {
        for (int step = 0; step < 3; ++step) {
          const auto y = checkpoint(block, x);
          if (too_early && step == 0) change();
          y.sum().backward();
          change();
          EXPECT_TRUE(net->out->bias.grad().isfinite().all().item<bool>());
        }
      };
      train(false);
      EXPECT_THAT(error_of([&] { train(true); }), says("other values", "after the backward pass"));
    }
  }
}

TEST_P(Checkpoint, ASecondRunMayRoundDifferently) {
  for (const auto type : {torch::kDouble, torch::kFloat, torch::kBFloat16}) {
    const auto x = noise({512, 16}).to(first_device(), type).requires_grad_();
    int64_t runs = 0;
    // As a kernel with atomic additions, it adds in another order each time. Its result is wider
    // than the type that it rounds in.
    const auto block = [&](const Tensor& h) {
      const auto terms = h.roll(++runs, 1).unbind(1);
      Tensor sum = terms[0];
      for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
      return sum.to(torch::kDouble);
    };
    for (int step = 1; step <= 3; ++step) {
      checkpoint(block, x).sum().backward();
      EXPECT_TRUE(x.grad().eq(step).all().item<bool>());
    }
  }
}

TEST_P(Checkpoint, OneWrittenByHandIsRightOrNamesOurs) {
  DataParallel parallel(make_kit, place(2));
  auto reference = make_kit();
  const auto by_hand = [](bool draws) {
    return [draws](Net& net, const Tensor& x) {
      const auto block = [&net, draws](const Tensor& h) {
        return draws ? torch::dropout(h, 0.5, true) : net->norm(h);
      };
      return squares(net->out(testing::HandCheckpoint::apply(block, net->in(x)).tanh()));
    };
  };
  const auto x = noise({6, 4});
  expect_step_matches(parallel, reference, by_hand(false), x);
  EXPECT_THAT(error_of([&] { parallel.backward(by_hand(true), x); }),
              says("other random numbers", "dp::checkpoint"));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  EXPECT_THAT(error_of([&] { parallel.apply(by_hand(true), x).backward(); }),
              says("other random numbers", "dp::checkpoint"));
  parallel.apply(by_hand(false), x).backward();
  testing::reference_step(reference, by_hand(false), x);
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
}

TEST_P(Checkpoint, AHookMayStillDrawNoise) {
  DataParallel parallel(make_kit, place(2));
  auto reference = make_kit();
  const auto step = [](Net& net, const Tensor& x) {
    const auto y = net->forward(x);
    y.register_hook(
        [](const Tensor& gradient) { return gradient + 0 * torch::randn_like(gradient); });
    return squares(y);
  };
  expect_step_matches(parallel, reference, step, noise({6, 4}));
}

TEST(CheckpointOnTheHost, RewindsTheStreamsOfRowRandomEvenAfterItHasEnded) {
  auto& streams = base_internal::row_streams;
  const auto x = noise({2}).requires_grad_();
  streams.push_back({.by_row = {1, 2}, .draws = 5});
  const auto y = checkpoint(
      [&](const Tensor& h) { return h * static_cast<double>(streams.back().draws++); }, x);
  EXPECT_EQ(streams.back().draws, 6);
  streams.pop_back();
  y.sum().backward();
  EXPECT_TRUE(close(x.grad(), torch::full_like(x, 5)));
  EXPECT_TRUE(streams.empty());
}

TEST(CheckpointOnSim, ComparesItsRunsWithoutWaitingForTheDevice) {
  const auto x = noise({64, 8}).to(device::select("sim:0").devices[0]).requires_grad_();
  device::sim::reset();
  device::sim::set_late(true);
  for (int step = 0; step < 3; ++step)
    checkpoint([](const Tensor& h) { return h.sin(); }, x).sum().backward();
  EXPECT_EQ(device::sim::counters().host_waits, 0);
  device::sim::reset();
  EXPECT_TRUE(close(x.grad(), 3 * x.cos()));
}

TEST(CheckpointOnSim, AtLeastHalvesTheActivationsOfATwelveBlockTransformer) {
  const auto placement = device::select("sim:0");
  const auto make = [] {
    nn::ModuleList blocks;
    for (int i = 0; i < 12; ++i)
      blocks->push_back(nn::TransformerEncoderLayer(
          nn::TransformerEncoderLayerOptions(16, 2).dim_feedforward(64)));
    return blocks;
  };
  DataParallel parallel(make, placement);
  const auto peak = [&](bool saves) {
    parallel.module()->zero_grad();
    device::sim::reset();
    const int64_t before = device::sim::allocated_bytes(placement.devices[0]);
    parallel.backward(
        [&](nn::ModuleList& blocks, Tensor x) {
          for (const auto& module : *blocks) {
            const auto block = [&module](const Tensor& h) {
              return module->as<nn::TransformerEncoderLayer>()->forward(h);
            };
            x = saves ? checkpoint(block, x) : block(x);
          }
          return squares(x);
        },
        along(1, torch::randn({32, 8, 16})));
    return device::sim::peak_bytes(placement.devices[0]) - before;
  };
  EXPECT_LE(2 * peak(true), peak(false));
}

}  // namespace
}  // namespace tutti::dp
