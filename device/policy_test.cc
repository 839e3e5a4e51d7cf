// select() on the real machine, without //device:sim. internal/policy tests imagined ones.

#include "tutti/device/policy.h"

#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <torch/cuda.h>

#include <stdexcept>
#include <string>
#include <thread>

namespace tutti::device {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Select, AutoGivesDevicesThatWork) {
  const Placement placement = select("auto");
  ASSERT_FALSE(placement.devices.empty());
  for (const c10::Device device : placement.devices) {
    EXPECT_EQ(at::ones({3}, device).sum().item<float>(), 3);
  }
}

TEST(Select, AGpuThatIsNotThereIsAnError) {
  EXPECT_THROW(select("cuda:" + std::to_string(torch::cuda::device_count())),
               std::invalid_argument);
}

TEST(Select, SimulatedDevicesMustBeLinked) {
  EXPECT_THAT([] { select("sim:0"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("link //device:sim")));
}

TEST(UsableCores, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(usable_cores(), 1);
  }).join();
}

TEST(SelectCuda, AutoTakesEveryGpu) {
  ASSERT_GT(torch::cuda::device_count(), 0) << "there is no GPU on this machine";
  const Placement placement = select("auto");
  EXPECT_EQ(placement.devices.size(), torch::cuda::device_count());
  EXPECT_EQ(placement.devices, select("cuda:all").devices);
  EXPECT_THAT(placement.reason, HasSubstr("passed a trial kernel"));
}

TEST(SelectCuda, ABareNameIsTheCurrentGpu) {
  ASSERT_GT(torch::cuda::device_count(), 0) << "there is no GPU on this machine";
  const c10::Device last = select("cuda:all").devices.back();
  const c10::DeviceGuard guard(last);
  EXPECT_THAT(select("cpu,2xcuda").devices, ElementsAre(c10::Device(c10::kCPU), last, last));
}

}  // namespace
}  // namespace tutti::device
