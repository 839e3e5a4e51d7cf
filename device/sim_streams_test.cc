// Ordering, counters and faults on simulated devices.

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cmath>
#include <functional>
#include <thread>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/device/sim.h"

namespace tutti::device {
namespace {

using torch::Tensor;

class SimStreams : public ::testing::Test {
 protected:
  void SetUp() override {
    sim::reset();
    sim::set_late(true);
  }
  void TearDown() override { sim::reset(); }

  static void order(c10::Stream before, c10::Stream after) {
    c10::Event event(before.device_type());
    event.record(before);
    event.block(after);
  }

  Tensor twos_on_the_side() const {
    const c10::StreamGuard guard(side_);
    return torch::ones({4}, first_) * 2;
  }

  // Sums a tensor of the main stream on the side stream, and frees it while that work is queued.
  float sum_after_freeing(const std::function<void(Tensor&)>& protect) const {
    Tensor x = torch::ones({4}, first_);
    order(main_, side_);
    const c10::StreamGuard guard(side_);
    const Tensor sum = x.sum();
    protect(x);
    x.reset();
    return sum.item<float>();
  }

  const torch::Device first_ = select("sim:0").devices[0];
  const torch::Device second_ = select("sim:1").devices[0];
  const c10::impl::VirtualGuardImpl backend_{first_.type()};
  const c10::Stream main_ = backend_.getDefaultStream(first_);
  const c10::Stream side_ = sim::new_stream(first_);
};

TEST_F(SimStreams, AMissingWaitGivesAWrongResult) {
  EXPECT_TRUE(std::isnan(twos_on_the_side().sum().item<float>()));
}

TEST_F(SimStreams, AnEventOrdersTwoStreamsWithoutAHostWait) {
  const Tensor x = twos_on_the_side();
  order(side_, main_);
  const Tensor sum = x.sum();
  EXPECT_EQ(sim::counters().host_waits, 0);
  EXPECT_EQ(sum.item<float>(), 8);
}

TEST_F(SimStreams, AnEventCoversOnlyTheWorkBeforeIt) {
  const Tensor x = twos_on_the_side();
  order(side_, main_);
  {
    const c10::StreamGuard guard(side_);
    x.zero_();
  }
  EXPECT_EQ(x.sum().item<float>(), 8);
  side_.synchronize();
  EXPECT_EQ(x.sum().item<float>(), 0);
}

TEST_F(SimStreams, WithoutLateModeNoWaitIsNeeded) {
  const Tensor queued = twos_on_the_side();
  sim::set_late(false);
  EXPECT_EQ((queued + twos_on_the_side()).sum().item<float>(), 16);
}

TEST_F(SimStreams, EachWayOfWaitingOnTheHostFinishesTheWork) {
  const std::function<void(c10::Event&)> waits[] = {
      [&](c10::Event&) { side_.synchronize(); },
      [&](c10::Event&) { backend_.synchronizeDevice(0); },
      [&](c10::Event&) {
        while (!side_.query()) std::this_thread::yield();
      },
      [](c10::Event& event) { event.synchronize(); },
      [](c10::Event& event) {
        while (!event.query()) std::this_thread::yield();
      },
  };
  for (const auto& wait : waits) {
    const Tensor x = twos_on_the_side();
    c10::Event event(first_.type());
    event.record(side_);
    EXPECT_FALSE(event.query());
    wait(event);
    EXPECT_EQ(x.sum().item<float>(), 8);
  }
}

TEST_F(SimStreams, AMissingRecordStreamGivesAWrongResult) {
  EXPECT_TRUE(std::isnan(sum_after_freeing([](Tensor&) {})));
}

TEST_F(SimStreams, RecordingTheStreamOrWaitingForItProtectsFreedMemory) {
  EXPECT_EQ(sum_after_freeing([&](Tensor& x) { x.record_stream(side_); }), 4);
  EXPECT_EQ(sum_after_freeing(
                [&](Tensor& x) { backend_.recordDataPtrOnStream(x.storage().data_ptr(), side_); }),
            4);
  EXPECT_EQ(sum_after_freeing([&](Tensor&) { order(side_, main_); }), 4);
  EXPECT_EQ(sum_after_freeing([&](Tensor&) {
              const c10::Stream third = sim::new_stream(second_);
              order(side_, third);
              order(third, main_);
            }),
            4);
}

TEST_F(SimStreams, APeerCopyIsOrderedWithBothCurrentStreams) {
  const Tensor target = torch::ones({4}, second_);
  const Tensor before = target.sum();
  target.copy_(torch::full({4}, 3.0, first_));
  main_.synchronize();
  EXPECT_EQ(before.item<float>(), 4);
  EXPECT_EQ((torch::ones({4}, first_).to(second_) + target).sum().item<float>(), 16);
  EXPECT_TRUE(std::isnan(twos_on_the_side().to(second_).sum().item<float>()));
}

TEST_F(SimStreams, AsynchronousHostCopiesDoNotWait) {
  const Tensor source = torch::ones({4}).pin_memory();
  EXPECT_TRUE(source.is_pinned());
  EXPECT_FALSE(torch::ones({4}).is_pinned());
  const Tensor x = source.to(first_, /*non_blocking=*/true);
  source.zero_();
  const Tensor back = x.to(torch::kCPU, /*non_blocking=*/true);
  EXPECT_EQ(sim::counters().host_waits, 0);
  EXPECT_TRUE(back.isnan().all().item<bool>());
  main_.synchronize();
  EXPECT_TRUE(back.equal(torch::ones({4})));
}

TEST_F(SimStreams, BackwardFollowsTheStreamsAndDevicesOfForward) {
  const Tensor x = torch::full({4}, 3.0, first_).requires_grad_();
  order(main_, side_);
  Tensor y;
  {
    const c10::StreamGuard guard(side_);
    y = x.square();
  }
  order(side_, main_);
  (y.to(second_) * 2).sum().backward();
  EXPECT_EQ(sim::counters().host_waits, 0);
  EXPECT_TRUE(x.grad().cpu().equal(torch::full({4}, 12.0)));
}

TEST_F(SimStreams, AnErrorInLateWorkIsThrownOnceAtTheNextWait) {
  const Tensor row =
      torch::ones({2, 2}, first_)
          .index_select(0, torch::full({1}, 9, torch::device(first_).dtype(torch::kLong)));
  EXPECT_THROW(main_.synchronize(), c10::Error);
  EXPECT_EQ(torch::ones({}, first_).item<float>(), 1);
}

TEST_F(SimStreams, AStreamThatNobodyWaitsForStillAdvances) {
  const Tensor x = twos_on_the_side();
  {
    const c10::StreamGuard guard(side_);
    const Tensor other = x.clone();
    for (int i = 0; i < 1100; ++i) other.neg_();
  }
  EXPECT_EQ(x.sum().item<float>(), 8);
}

TEST_F(SimStreams, ThreadsHaveTheirOwnDeviceAndStream) {
  const c10::StreamGuard guard(sim::new_stream(second_));
  EXPECT_EQ(select("sim").devices[0], second_);
  std::thread([&] {
    EXPECT_EQ(backend_.getDevice(), first_);
    EXPECT_EQ(backend_.getStream(second_), backend_.getDefaultStream(second_));
  }).join();
}

TEST_F(SimStreams, ManyThreadsShareTheDevices) {
  const std::vector<torch::Device> devices = select("sim:all").devices;
  for (const bool late : {false, true}) {
    sim::set_late(late);
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < 12; ++i) {
      threads.emplace_back([&devices, i] {
        const torch::Device home = devices[i % devices.size()];
        const c10::StreamGuard guard(sim::new_stream(home));
        const Tensor x = torch::ones({4}, home).requires_grad_();
        for (size_t step = 0; step < 10; ++step) {
          (x * 2).to(devices[(i + 1 + step % 7) % devices.size()]).square().sum().backward();
        }
        EXPECT_EQ(x.grad().sum().item<float>(), 320);
      });
    }
  }
}

TEST_F(SimStreams, CountersAreTheSameEagerAndLate) {
  for (const bool late : {false, true}) {
    sim::reset();
    sim::set_late(late);
    const Tensor x = torch::ones({10}).to(first_);
    const Tensor y = (x.clone() + torch::rand({10}, first_)).to(second_);
    y.index({torch::zeros({1}, y.options().dtype(torch::kLong))}).cpu();
    y.nonzero();
    y.sum().item();
    const sim::Counters counters = sim::counters();
    EXPECT_EQ(counters.peer_copies, 1);
    EXPECT_EQ(counters.peer_bytes, 40);
    EXPECT_EQ(counters.sent_bytes[first_.index()], 40);
    EXPECT_EQ(counters.received_bytes[first_.index()], 0);
    EXPECT_EQ(counters.received_bytes[second_.index()], 40);
    EXPECT_EQ(counters.host_copies, 2);
    EXPECT_EQ(counters.host_bytes, 44);
    EXPECT_EQ(counters.host_waits, 4);
  }
}

TEST_F(SimStreams, MemoryIsCountedWhileTensorsLive) {
  const int64_t before = sim::allocated_bytes(second_);
  Tensor x = torch::ones({100}, second_) * 2;
  EXPECT_EQ(sim::allocated_bytes(second_), before + 400);
  EXPECT_EQ(sim::peak_bytes(second_), before + 800);
  x.reset();
  EXPECT_EQ(sim::allocated_bytes(second_), before);
  sim::reset();
  EXPECT_EQ(sim::peak_bytes(second_), before);
}

TEST_F(SimStreams, AnInjectedAllocationFailsOnce) {
  sim::inject_out_of_memory(second_, 1);
  const Tensor x = torch::ones({4}, second_);
  EXPECT_EQ(torch::ones({4}, first_).sum().item<float>(), 4);
  EXPECT_THROW(x + 1, c10::OutOfMemoryError);
  EXPECT_EQ((x + 1).sum().item<float>(), 8);
}

TEST_F(SimStreams, ACorruptLinkGarblesOnlyDirectCopies) {
  sim::inject_corrupt_link(first_, second_);
  for (const torch::Dtype type : {torch::kFloat, torch::kLong, torch::kBool}) {
    const Tensor x = torch::arange(6).view({2, 3}).t().to(type);
    EXPECT_FALSE(x.to(first_).to(second_).cpu().eq(x).any().item<bool>());
    EXPECT_FALSE(x.to(second_).to(first_).cpu().eq(x).any().item<bool>());
    EXPECT_TRUE(x.to(first_).cpu().to(second_).cpu().equal(x));
    EXPECT_TRUE(x.to(first_).to(select("sim:2").devices[0]).cpu().equal(x));
  }
  sim::reset();
  EXPECT_EQ(torch::ones({}, first_).to(second_).item<float>(), 1);
}

TEST_F(SimStreams, OtherDevicesAreRefused) {
  EXPECT_THROW(sim::new_stream(torch::kCPU), c10::Error);
  EXPECT_THROW(sim::allocated_bytes(torch::kCPU), c10::Error);
  EXPECT_THROW(sim::inject_out_of_memory(first_, -1), c10::Error);
  EXPECT_THROW(sim::inject_corrupt_link(first_, first_), c10::Error);
}

}  // namespace
}  // namespace tutti::device
