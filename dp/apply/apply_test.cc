#include <ATen/autocast_mode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/torch.h>

#include <chrono>
#include <random>
#include <set>
#include <thread>

#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/dp/collective/collectives.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::dp {
namespace {

using testing::close;
using ::testing::Each;
using testing::error_of;
using testing::noise;
using testing::says;
using torch::Tensor;

class Apply : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Apply);

TEST_P(Apply, EachReplicaKeepsItsThreadAndHasItsDevice) {
  const auto placement = place(3);
  Workers workers(placement);
  const auto thread = [] { return std::this_thread::get_id(); };
  const auto threads = parallel_apply(workers, thread);
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), 3);
  EXPECT_EQ(parallel_apply(workers, thread), threads);
  EXPECT_EQ(
      parallel_apply(
          workers, [] { return torch::empty({1}, torch::Device(first_device().type())).device(); }),
      placement.devices);
}

TEST_P(Apply, WorkersSeeTheCallersModesAndKeepNothing) {
  Workers workers(place(3));
  const auto type = first_device().type();
  const auto modes = [&] {
    const std::tuple seen(torch::GradMode::is_enabled(), c10::InferenceMode::is_enabled(),
                          at::autocast::is_autocast_enabled(type));
    torch::GradMode::set_enabled(false);
    return seen;
  };
  {
    const torch::NoGradGuard no_grad;
    EXPECT_THAT(parallel_apply(workers, modes), Each(std::tuple(false, false, false)));
  }
  {
    const c10::InferenceMode inference;
    EXPECT_THAT(parallel_apply(workers, modes), Each(std::tuple(false, true, false)));
  }
  at::autocast::set_autocast_enabled(type, true);
  EXPECT_THAT(parallel_apply(workers, modes), Each(std::tuple(true, false, true)));
  at::autocast::set_autocast_enabled(type, false);
  EXPECT_THAT(parallel_apply(workers, modes), Each(std::tuple(true, false, false)));
  EXPECT_TRUE(torch::GradMode::is_enabled());
  EXPECT_TRUE(c10::AutogradState::get_tls_state().get_multithreading_enabled());
}

TEST_P(Apply, WorkersShareTheCallersThreadsAndLeaveItsSettingAlone) {
  const int before = at::get_num_threads();
  Workers workers(place(2));
  for (const int budget : {5, 1, 2}) {
    at::set_num_threads(budget);
    EXPECT_THAT(parallel_apply(workers, at::get_num_threads), Each(std::max(1, budget / 2)));
    EXPECT_EQ(at::get_num_threads(), budget);
  }
  at::set_num_threads(before);
}

TEST_P(Apply, RandomOperatorsDifferByReplicaAndRepeatDespiteTiming) {
  const auto placement = place(3);
  Workers workers(placement);
  const auto draw = [](torch::Device device) {
    const auto ones = torch::ones({64}, device);
    std::vector<Tensor> draws;
    const auto keep = [&](const Tensor& tensor) {
      std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % 1000));
      draws.push_back(tensor.to(torch::kFloat).cpu());
    };
    keep(torch::dropout(ones, 0.5, true));
    keep(torch::dropout(ones, 0.5, true));
    keep(torch::randn_like(ones));
    keep(torch::rand({64}, device));
    keep(torch::rand({64}));
    keep(torch::randint(9, {64}, device));
    keep(torch::randperm(64, device));
    keep(torch::multinomial(ones, 64, true));
    keep(torch::bernoulli(ones / 2));
    return torch::stack(draws);
  };
  const auto run = [&](uint64_t seed) {
    torch::manual_seed(seed);
    const auto first = torch::cat(parallel_apply(workers, draw, placement.devices));
    return torch::cat({first, torch::cat(parallel_apply(workers, draw, placement.devices))});
  };
  const auto draws = run(1);
  EXPECT_EQ(std::get<0>(torch::unique_dim(draws, 0)).size(0), draws.size(0));
  EXPECT_TRUE(close(run(1), draws, 0));
  EXPECT_FALSE(close(run(2), draws, 0));
}

TEST_P(Apply, AFunctionWithoutRandomnessLeavesTheCallersStreamAlone) {
  torch::manual_seed(3);
  const auto expected = torch::rand({4});
  torch::manual_seed(3);
  parallel_apply(
      place(2),
      [](torch::Device device) { return torch::dropout(torch::ones({4}, device), 0.5, false); },
      place(2).devices);
  EXPECT_TRUE(close(torch::rand({4}), expected, 0));
}

TEST_P(Apply, TheErrorNamesTheReplicaAndKeepsTheCause) {
  const auto placement = place(3);
  Workers workers(placement);
  try {
    workers.run([](size_t replica) {
      if (replica == 1) throw std::out_of_range("too far");
      barrier();
    });
    FAIL() << "no exception";
  } catch (const ReplicaError& error) {
    EXPECT_THAT(error.what(), says("replica 1", placement.devices[1].str(), "too far"));
    EXPECT_EQ(error.replica(), 1);
    EXPECT_EQ(error.device(), placement.devices[1]);
    EXPECT_THROW(std::rethrow_exception(error.cause()), std::out_of_range);
  }
  EXPECT_THAT(parallel_apply(workers, replica_index), ::testing::ElementsAre(0, 1, 2));
}

TEST_P(Apply, MisuseIsAnErrorAndNoDeadlock) {
  Workers workers(place(2));
  EXPECT_THAT(error_of([&] { parallel_apply(workers, [](int) {}, std::vector{1, 2, 3}); }),
              says("3 items for 2 workers"));
  EXPECT_THAT(error_of([&] { workers.run([&](size_t) { workers.run([](size_t) {}); }); }),
              says("cannot start a call"));
}

class ApplyOnStreams : public testing::OnDevices {};
TUTTI_ON_DEVICES(ApplyOnStreams, testing::Hardware::kSim, testing::Hardware::kCuda,
                 testing::Hardware::kMultiGpu);

TEST_P(ApplyOnStreams, WorkersAreOrderedAfterTheCallersStream) {
  Workers workers(place(2));
  const auto device = workers.devices()[1];
  const auto x = noise({256, 256}) / 16;
  auto expected = x;
  for (int i = 0; i < 8; ++i) expected = expected.matmul(x);

  const c10::StreamGuard guard(
      c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
  const auto there = x.to(device);
  auto slow = there;
  for (int i = 0; i < 8; ++i) slow = slow.matmul(there);
  const auto results = parallel_apply(workers, [&] { return slow + 1; });
  EXPECT_TRUE(close(results[1], expected + 1));
}

}  // namespace
}  // namespace tutti::dp
