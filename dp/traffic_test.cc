#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/torch.h>

#include "tutti/device/sim.h"
#include "tutti/dp/clip.h"
#include "tutti/tests/support/nets.h"

// What crosses between devices, and when. Only simulated devices can count it.
namespace tutti::dp {
namespace {

using testing::close;
using testing::make_kit;
using testing::Net;
using testing::noise;
using torch::Tensor;
namespace sim = device::sim;
using torch::nn::Sequential;

class Traffic : public testing::OnDevices {
 protected:
  static sim::Counters during(const std::function<void()>& action) {
    sim::reset();
    sim::set_late(true);
    action();
    return sim::counters();
  }
};
TUTTI_ON_DEVICES(Traffic, testing::Hardware::kSim);

auto stack_of(int layers, int64_t width) {
  return [=] {
    Sequential net;
    for (int i = 0; i < layers; ++i) net->push_back(torch::nn::Linear(width, width));
    return net;
  };
}

Loss stack_loss(Sequential& net, const Tensor& x) { return testing::squares(net->forward(x)); }

TEST_P(Traffic, CopiesFollowTheBucketsAndNotTheParameters) {
  const auto x = torch::randn({6, 8});
  const auto copies = [&](int layers, int64_t bucket_bytes, bool own_backward) {
    DataParallel parallel(stack_of(layers, 8), place(3), {.bucket_bytes = bucket_bytes});
    for (const auto& weight : parallel.module()->parameters()) weight.detach().mul_(0.5);
    return during([&] {
             own_backward ? void(parallel.backward(stack_loss, x))
                          : parallel.apply(stack_loss, x).backward();
           })
        .peer_copies;
  };
  constexpr int64_t kLayerBytes = (8 * 8 + 8) * 4;
  for (const bool own_backward : {true, false}) {
    const int64_t one_bucket = copies(2, 1 << 20, own_backward);
    EXPECT_EQ(copies(40, 1 << 20, own_backward), one_bucket);
    // Three more buckets, each going out to and coming back from two devices.
    EXPECT_EQ(copies(40, 10 * kLayerBytes, own_backward), one_bucket + 3 * 2 * 2);
  }
}

TEST_P(Traffic, BucketsLeaveWhileBackwardIsStillRunning) {
  DataParallel parallel(stack_of(4, 8), place(2), {.bucket_bytes = 1});
  int64_t before_backward = 0;
  int64_t at_first_layer = 0;
  parallel.backward(
      [&](Sequential& net, const Tensor& x) {
        auto layer = net->begin();
        auto y = layer->forward(x);
        y.register_hook([&](const Tensor&) {
          barrier();
          if (replica_index() == 0) at_first_layer = sim::counters().peer_copies;
          barrier();
        });
        while (++layer != net->end()) y = layer->forward(y);
        if (replica_index() == 0 && !in_self_check()) before_backward = sim::counters().peer_copies;
        barrier();
        return testing::squares(y);
      },
      torch::randn({4, 8}));
  EXPECT_EQ(at_first_layer - before_backward, 3 * 2);
}

TEST_P(Traffic, BackwardGathersNoOutputs) {
  DataParallel parallel(stack_of(1, 8), place(4));
  const auto wide = [](Sequential& net, const Tensor& x) {
    return testing::squares(net->forward(x).repeat({1, 1000}));
  };
  const auto x = torch::randn({16, 8});
  for (int call = 0; call < testing::kCheckedCalls; ++call) parallel.backward(wide, x);
  EXPECT_LT(during([&] { parallel.backward(wide, x); }).peer_bytes, 8 * 1000 * 4);
  EXPECT_LT(sim::peak_bytes(parallel.devices()[0]), sim::peak_bytes(parallel.devices()[1]) * 1.1);
}

TEST_P(Traffic, MicroBatchesBoundThePeakMemory) {
  const auto peak = [](int64_t rows) {
    DataParallel parallel(stack_of(8, 8), place(2), {.micro_batch_rows = rows});
    sim::reset();
    parallel.backward(stack_loss, torch::randn({4096, 8}));
    return sim::peak_bytes(parallel.devices()[1]);
  };
  EXPECT_LT(peak(256), peak(0) / 6);
}

TEST_P(Traffic, ATrainingStepNeverWaitsOnTheHost) {
  DataParallel parallel(make_kit, place(3));
  torch::optim::AdamW optimizer(parallel.module()->parameters());
  const auto step = [](Net& net, const Tensor& x) {
    return Loss{testing::normalized_loss(net, torch::dropout(x, 0.1, true)).sum, x.ne(0).sum()};
  };
  const auto train = [&] {
    for (int round = 0; round < testing::kCheckedCalls; ++round) {
      optimizer.zero_grad();
      parallel.backward(step, noise({7, 4}));
      clip_grad_norm(parallel.module()->parameters(), 1);
      optimizer.step();
    }
  };
  train();
  const auto counters = during(train);
  EXPECT_EQ(counters.host_waits, 0);
  EXPECT_GT(counters.host_copies, 0);
}

TEST_P(Traffic, ACorruptingLinkIsFoundAtStartUpAndBypassed) {
  const auto placement = place(3);
  sim::inject_corrupt_link(placement.devices[0], placement.devices[2]);
  const auto warnings = testing::warnings_of([&] {
    DataParallel parallel(make_kit, placement);
    auto reference = make_kit();
    const auto x = noise({7, 4});
    testing::expect_step_matches(parallel, reference, testing::normalized_loss, x);
    parallel.apply(testing::normalized_loss, x.to(placement.devices[0])).backward();
    testing::reference_step(reference, testing::normalized_loss, x);
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
  });
  EXPECT_THAT(warnings, testing::says("sim:0 and sim:2", "through the host"));
}

class Streams : public testing::OnDevices {};
TUTTI_ON_DEVICES(Streams, testing::Hardware::kSim, testing::Hardware::kCuda,
                 testing::Hardware::kMultiGpu);

TEST_P(Streams, ResultsAreRightOnNonDefaultStreams) {
  const auto placement = place(3);
  std::vector<c10::Stream> streams;
  for (const auto device : placement.devices) {
    streams.push_back(c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
  }
  const c10::MultiStreamGuard guard(streams);
  DataParallel parallel(make_kit, placement, {.bucket_bytes = 64});
  auto reference = make_kit();
  for (int round = 0; round < 4; ++round) {
    const auto x = noise({7, 4});
    const auto there = x.to(placement.devices[0]).cos();
    round % 2 == 0 ? void(parallel.backward(testing::normalized_loss, there))
                   : parallel.apply(testing::normalized_loss, there).backward();
    testing::reference_step(reference, testing::normalized_loss, x.cos());
    for (auto* net : {&parallel.module(), &reference})
      torch::optim::SGD((*net)->parameters(), 0.1).step();
  }
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference));
}

TEST_P(Streams, TheCallerMayOverwriteItsBatchAsSoonAsTheCallReturns) {
  DataParallel parallel(make_kit, place(2));
  const auto x = noise({6, 4});
  const auto expected = make_kit()->forward(x);
  const auto y = parallel.forward(x);
  x.zero_();
  EXPECT_TRUE(close(y, expected));
}

}  // namespace
}  // namespace tutti::dp
