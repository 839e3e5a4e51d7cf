#include <torch/torch.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <random>
#include <thread>

#include "tutti/device/sim.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::normalized_loss;
using testing::same_gradients;
using testing::says;
using torch::Tensor;

class Collectives : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Collectives);

// Every row is compared with every other, and with the batch's sum.
Loss contrastive_loss(Net& net, const Tensor& x) {
  const auto y = net->forward(x);
  barrier();
  return testing::squares(y.matmul(all_gather(y).t()).cumsum(1) + all_reduce(y.sum()).sin());
}

TEST_P(Collectives, MatchOneDeviceWithIdleReplicasAndTwoOnADevice) {
  auto placement = place(4);
  placement.devices[2] = placement.devices[1];
  DataParallel parallel(make_kit, placement);
  auto reference = make_kit();
  for (const int rows : {1, 3, 9}) {
    const auto x = noise({rows, 4});
    expect_step_matches(parallel, reference, contrastive_loss, x);
    parallel.apply(contrastive_loss, x).backward();
    testing::reference_step(reference, contrastive_loss, x);
    EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
  }
}

TEST_P(Collectives, ReplicasThatDisagreeGetAnError) {
  DataParallel parallel(make_kit, place(3));
  const auto run = [&](size_t odd, const std::function<void(const Tensor&)>& instead) {
    return error_of([&] {
      parallel.apply(
          [&](Net&, const Tensor& x) { replica_index() == odd ? instead(x) : void(all_reduce(x)); },
          noise({3, 2}));
    });
  };
  for (const size_t odd : {0, 2}) {
    EXPECT_THAT(run(odd, [](const Tensor&) {}), says("same collectives", "has finished"));
    EXPECT_THAT(run(odd, [](const Tensor& x) { all_gather(x); }), says("all_reduce", "all_gather"));
    EXPECT_THAT(run(odd, [](const Tensor& x) { all_reduce(x.t()); }),
                says("[*, 1, 2]", "[*, 2, 1]"));
  }
}

class Failure : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Failure);

enum class Fault : int {
  kForward,
  kBetweenCollectives,
  kBackward,
  kLateBackward,
  kSkipCollective,
  kCount
};

// A step in which one replica fails while the others go on to a collective.
Loss faulty_loss(Net& net, const Tensor& x, Fault fault, size_t victim) {
  const auto strikes = [&](Fault where) { return fault == where && replica_index() == victim; };
  const auto throw_in_backward = [](const Tensor& tensor) {
    tensor.register_hook([](const Tensor&) { throw std::runtime_error("injected"); });
  };
  if (strikes(Fault::kForward)) throw std::runtime_error("injected");
  const auto hidden = net->in(x);
  if (strikes(Fault::kLateBackward)) throw_in_backward(hidden);
  const auto y = net->out(net->norm(hidden).tanh());
  if (strikes(Fault::kBetweenCollectives)) throw std::runtime_error("injected");
  if (strikes(Fault::kBackward)) throw_in_backward(y);
  if (!strikes(Fault::kSkipCollective)) barrier();
  return testing::squares(y);
}

TEST_P(Failure, TheRootCauseIsReportedAndTheGradientsAreAsBefore) {
  DataParallel parallel(make_kit, place(3), {.bucket_bytes = 64});
  auto reference = make_kit();
  const auto x = noise({7, 4});
  for (const auto fault :
       {Fault::kForward, Fault::kBetweenCollectives, Fault::kBackward, Fault::kLateBackward}) {
    for (const size_t victim : {0, 2}) {
      EXPECT_THAT(error_of([&] { parallel.backward(faulty_loss, x, fault, victim); }),
                  says(c10::str("replica ", victim), "injected"));
      EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
      EXPECT_TRUE(close(parallel.backward(normalized_loss, x),
                        testing::reference_step(reference, normalized_loss, x)));
    }
  }
}

TEST_P(Failure, AWindowSurvivesABatchThatFails) {
  DataParallel parallel(make_kit, place(2));
  auto reference = make_kit();
  const auto x = noise({6, 4});
  auto window = parallel.accumulate();
  window.backward(testing::plain_loss, x.slice(0, 0, 4));
  // A window refuses hooks, so the backward pass fails on a tensor that has changed.
  const auto stale = [](Net& net, const Tensor& own) {
    const auto hidden = net->in(own).tanh();
    if (replica_index() == 1 && !in_self_check()) hidden.mul_(2);
    return testing::squares(net->out(net->norm(hidden)));
  };
  EXPECT_THAT(error_of([&] { window.backward(stale, x); }), says("replica 1", "inplace"));
  const auto ragged = [](Net& net, const Tensor& own) {
    return std::tuple(testing::plain_loss(net, own), own.sum());
  };
  EXPECT_THROW(window.backward(ragged, x), std::invalid_argument);
  window.backward(testing::plain_loss, x.slice(0, 4));
  EXPECT_TRUE(close(window.finish(), testing::reference_step(reference, testing::plain_loss, x)));
  EXPECT_TRUE(same_gradients(*parallel.module(), *reference));
}

TEST_P(Failure, ACallFromInsideAReplicaIsRefusedAndCallersTakeTurns) {
  DataParallel parallel(make_kit, place(2));
  const auto x = noise({4, 4});
  EXPECT_THAT(error_of([&] {
                parallel.apply([&](Net&, const Tensor& own) { return parallel.forward(own); }, x);
              }),
              says("cannot call"));
  const auto expected = make_kit()->forward(x);
  std::vector<std::jthread> callers;
  for (int i = 0; i < 3; ++i) {
    callers.emplace_back([&] {
      const torch::NoGradGuard no_grad;
      for (int call = 0; call < 20; ++call) EXPECT_TRUE(close(parallel.forward(x), expected));
    });
  }
}

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

class Soak : public testing::OnDevices {
 protected:
  static void run_with_faults(bool sharded);
};
TUTTI_ON_DEVICES(Soak, testing::Hardware::kCpu, testing::Hardware::kSim);

TEST_P(Soak, RandomFaultsLeaveTheRightGradientAndFlatMemory) { run_with_faults(false); }
TEST_P(Soak, TheSameWithShardedGradientsAndHolds) { run_with_faults(true); }

void Soak::run_with_faults(bool sharded) {
  const char* setting = std::getenv("TUTTI_SOAK_STEPS");
  const int steps = setting ? std::stoi(setting) : 300;
  const bool simulated = GetParam() == testing::Hardware::kSim;
  const auto placement = place(3);
  DataParallel parallel(make_kit, placement, {.bucket_bytes = 64, .shard_gradients = sharded});
  auto reference = make_kit();
  const auto make = [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::SGD>(share,
                                               torch::optim::SGDOptions(1e-3).weight_decay(1));
  };
  ShardedOptimizer ours(parallel, make);
  const auto theirs = make(reference->parameters());
  std::optional<WeightHold> held;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  int64_t settled = 0;
  int failures = 0;
  for (int step = 0; step < steps; ++step) {
    if (step == steps / 5) settled = resident_bytes();
    const auto x = noise({3 + static_cast<int64_t>(random() % 8), 4});
    // Half of the steps have no fault of these.
    const auto fault = static_cast<Fault>(random() % (2 * static_cast<int>(Fault::kCount)));
    const size_t victim = random() % 3;
    const bool starve = simulated && random() % 8 == 0;
    if (starve) device::sim::inject_out_of_memory(placement.devices[victim], random() % 300);
    const auto error = error_of([&] { parallel.backward(faulty_loss, x, fault, victim); });
    if (starve) {
      device::sim::reset();
      device::sim::set_late(true);
    }
    if (error == "no exception") {
      ASSERT_GE(fault, Fault::kCount);
      testing::reference_step(reference, normalized_loss, x);
    } else {
      ASSERT_TRUE(fault < Fault::kCount || starve) << error;
      ++failures;
    }
    ASSERT_TRUE(same_gradients(*parallel.module(), *reference)) << "step " << step << ": " << error;
    if (!sharded || step % 5 != 0) continue;
    for (auto* optimizer : std::initializer_list<torch::optim::Optimizer*>{&ours, theirs.get()}) {
      optimizer->step();
      optimizer->zero_grad();
    }
    if (step % 20 != 0) continue;
    held.reset();
    for (const Net& net : {parallel.module(), reference}) net->in->bias.data().neg_();
    if (step % 40 == 0) held = parallel.hold_weights();
  }
  EXPECT_GT(failures, steps / 3);
  const int64_t growth = resident_bytes() - settled;
  std::cout << failures << " faults in " << steps << " steps; memory grew by " << growth
            << " bytes\n";
#if !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer)
  // The sanitizers hold freed memory back.
  EXPECT_LT(growth, 4 << 20);
#endif
}

}  // namespace
}  // namespace tutti::dp
