#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tutti/dp/checkpoint.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/dp/verify.h"
#include "tutti/tests/processes/fixture.h"
#include "tutti/tests/support/loops.h"

// Mistakes that only several ranks can make. Each must be told on all of them.
namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized_loss;
using testing::plain_loss;
using testing::says;
using testing::squares;
using torch::Tensor;

TEST_F(Ranks, ACapturedTensorThatNeedsAGradientIsRefused) {
  auto parallel = wrap();
  const auto temperature = torch::ones({}, torch::kDouble).requires_grad_();
  const auto step = [&](Net& net, const Tensor& x) {
    return squares(net->forward(x) * temperature);
  };
  for (const int size : {7, 1}) {
    EXPECT_THAT(error_of([&] { parallel.backward(step, share(noise({size, 4}))); }),
                says("captured", "dp::shared"));
  }
  EXPECT_FALSE(temperature.grad().defined());
  expect_step_matches(parallel, normalized_loss, noise({7, 4}));
  EXPECT_THAT(error_of([&] { parallel.backward(plain_loss, noise({2, 4}) * temperature); }),
              says("only this rank's rows", "dp::shared"));
}

TEST_F(Ranks, WhatOneRankRefusesAllDo) {
  auto parallel = wrap();
  const auto x = noise({7, 4});
  const auto on_last = [&](const testing::Step& odd) {
    const auto error = error_of([&] { parallel.backward(is_last() ? odd : plain_loss, share(x)); });
    expect_step_matches(parallel, plain_loss, x);
    return error;
  };
  EXPECT_THAT(
      on_last([](Net& net, const Tensor& own) { return Loss{net->forward(own).mean(), {}}; }),
      says("no count"));
  EXPECT_THAT(on_last([](Net& net, const Tensor& own) {
                return net->in->bias.data().zero_(), plain_loss(net, own);
              }),
              says("writes to the parameter"));
  EXPECT_THAT(on_last([](Net& net, const Tensor& own) {
                const auto block = [](const Tensor& h) { return torch::dropout(h, 0.5, true); };
                return squares(testing::HandCheckpoint::apply(block, net->forward(own)));
              }),
              says("dp::checkpoint"));
}

TEST_F(Ranks, AParameterThatIsMadeInsideTheCallIsRefusedOnAll) {
  auto parallel = wrap();
  const auto step = [](Net& net, const Tensor& x) {
    return plain_loss(net, x * net->register_parameter("gain", torch::ones({4}, x.options())));
  };
  EXPECT_THAT(error_of([&] { parallel.backward(step, share(noise({2, 4}))); }),
              says("new parameter"));
}

TEST_F(Ranks, BatchNormTakesOneSelectedRowFromARankAlsoWhenRecomputedByHand) {
  auto parallel = wrap();
  const auto x = noise({9, 4});
  x.select(1, 0).copy_(torch::tensor({1, 2, -1, -1, 3, -1, -1, -1, -1}));
  const auto step = [](Net& net, const Tensor& own) {
    const auto hidden = net->in(own).index({own.select(1, 0) > 0});
    const auto block = [&net](const Tensor& h) { return net->norm(h); };
    return squares(net->out(testing::HandCheckpoint::apply(block, hidden).tanh()));
  };
  expect_step_matches(parallel, step, x);
}

TEST_F(Ranks, TrainingThatTheOthersDoNotHearOfIsAnError) {
  auto parallel = wrap();
  const auto x = noise({4, 4}).requires_grad_();
  EXPECT_THAT(error_of([&] { parallel.forward(x); }), says("BatchNorm", "evaluate()"));
  parallel.module()->eval();
  EXPECT_TRUE(close(torch::autograd::grad({parallel.forward(x).sum()}, {x})[0],
                    torch::autograd::grad({reference_->forward(x).sum()}, {x})[0]));
  EXPECT_THAT(error_of([&] { parallel.forward(x).sum().backward(); }),
              says("same_batch_on_all_ranks"));
  DataParallel forgetful(make_kit, placement_);
  EXPECT_THAT(error_of([&] { forgetful.backward(plain_loss, x); }), says("not given the group"));
  DataParallel alone(make_kit, placement_, {.group = ProcessGroup::alone()});
  testing::expect_step_matches(alone, reference_, plain_loss, x.detach());
}

TEST_F(Ranks, WeightsThatOneChangedAreAnErrorWithinFourteenSteps) {
  auto parallel = wrap();
  const auto x = noise({7, 4});
  expect_step_matches(parallel, plain_loss, x);
  const auto element = parallel.module()->out->weight.data()[1][2];
  const auto before = element.clone();
  if (is_last()) element.add_(1e-6);
  EXPECT_THAT(verify(parallel, x).text,
              says("'out.weight' differs between rank", "changed on one rank"));
  EXPECT_THAT(error_of([&] {
                for (int step = 0; step < 14; ++step) parallel.backward(plain_loss, share(x));
              }),
              says("'out.weight' differs between rank 0 and rank", "every rank"));
  element.copy_(before);
  parallel.module()->zero_grad();
  reference_->zero_grad();
  for (int step = 0; step < 14; ++step) expect_step_matches(parallel, plain_loss, x);
  EXPECT_THAT(verify(parallel, x).text, says(c10::str("agree on ", group().size(), " of")));
}

TEST(HostRanks, OneMayVerifyAlone) {
  DataParallel parallel(make_kit, device::select("2xcpu"), {.group = group()});
  if (group().rank() == 0) {
    const auto report = verify(parallel, normalized_loss, noise({5, 4}));
    EXPECT_TRUE(report) << report;
    EXPECT_THAT(report.text, says("No other rank"));
  }
  group().barrier();
}

TEST_F(Ranks, BatchesThatShouldBeTheSameButDifferAreAnError) {
  DataParallel parallel(make_kit, placement_, {.group = group(), .same_batch_on_all_ranks = true});
  EXPECT_THAT(error_of([&] { parallel.forward(noise({is_last() ? 5 : 6, 4})); }),
              says("[6, 4]", "[5, 4]"));
  EXPECT_THAT(error_of([&] {
                for (int step = 0; step < 14; ++step)
                  parallel.forward(noise({6, 4}).roll(group().rank(), 0));
              }),
              says("argument 1 differs", "same_batch_on_all_ranks"));
  EXPECT_THAT(error_of([&] {
                parallel.apply([](Net&, const Tensor& own) { return own.mean(); },
                               torch::arange(6.0));
              }),
              says("dp::Loss{sum, count}", "dp::sum"));
}

TEST_F(Ranks, ACheckpointNoticesAStepBeforeTheBackwardPassOfForward) {
  DataParallel parallel(make_kit, placement_, {.group = group(), .same_batch_on_all_ranks = true});
  const auto y =
      parallel.apply([](Net& net, const Tensor& x) { return checkpoint(net, x); }, noise({7, 4}));
  parallel.module()->in->weight.detach().add_(1);
  EXPECT_THAT(error_of([&] { y.sum().backward(); }), says("changed in place after"));
}

TEST_F(Ranks, AnOptimizerStepThatOneSkipsChangesNoWeight) {
  auto parallel = wrap();
  ShardedOptimizer optimizer(parallel, [](const std::vector<Tensor>& own) {
    return std::make_unique<torch::optim::SGD>(own, 0.1);
  });
  expect_step_matches(parallel, plain_loss, noise({7, 4}));
  EXPECT_THAT(error_of([&] { is_last() ? group().barrier() : void(optimizer.step()); }),
              says("step()", "barrier()"));
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_, 0));
}

TEST_F(Ranks, DifferentCallsAreNamedAtOnceAndTheNextWorks) {
  auto first = wrap();
  auto second = wrap();
  const auto x = noise({7, 4});
  const auto against_backward = [&](const std::function<void()>& odd) {
    const auto error = error_of([&] { is_last() ? odd() : void(first.backward(plain_loss, x)); });
    EXPECT_THAT(error, says("same calls", "'s backward()",
                            c10::str("rank ", group().size() - 1, " is at")));
    expect_step_matches(first, plain_loss, x);
    return error;
  };
  EXPECT_THAT(against_backward([] { group().barrier(); }), says("barrier()"));
  EXPECT_THAT(against_backward([] { group().all_gather(std::string(100000, 'x')); }),
              says("all_gather()"));
  EXPECT_THAT(against_backward([&] { first.evaluate(plain_loss, x); }), says("evaluate()"));
  EXPECT_THAT(against_backward([&] { wrap(); }), says("construction"));
  against_backward([&] { second.backward(plain_loss, x); });
}

TEST_F(Ranks, TwoWrappersOnTwoThreadsAreRightOrBothFail) {
  std::array wrappers = {wrap(), wrap()};
  const std::array batches = {noise({7, 4}), noise({7, 4})};
  const std::array shares = {share(batches[0]), share(batches[1])};
  for (int round = 0; round < 5; ++round) {
    std::array<Tensor, 2> losses;
    std::array<std::string, 2> errors;
    {
      std::vector<std::jthread> threads;
      for (const size_t i : {0, 1}) {
        threads.emplace_back([&, i] {
          errors[i] =
              error_of([&] { losses[i] = wrappers[i].backward(plain_loss, shares[i]).cpu(); });
        });
      }
    }
    for (const size_t i : {0, 1}) {
      if (losses[i].defined()) {
        EXPECT_TRUE(close(losses[i], plain_loss(reference_, batches[i]).mean()));
      } else {
        EXPECT_THAT(errors[i], says("same calls", "one thread"));
      }
    }
  }
}

TEST(HostRanks, AForkedChildGetsAnErrorAndLeavesTheJobAlone) {
  std::optional parallel = DataParallel(make_kit, device::select("cpu"), {.group = group()});
  const auto x = torch::eye(4, torch::kDouble);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const auto errors =
        error_of([&] { parallel->backward(plain_loss, x); }) + error_of([] { group().barrier(); });
    parallel.reset();
    _exit(errors.find("forked") != errors.rfind("forked") ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  auto reference = make_kit();
  EXPECT_TRUE(close(parallel->backward(plain_loss, x), plain_loss(reference, x).mean()));
}

}  // namespace
}  // namespace tutti::dp
