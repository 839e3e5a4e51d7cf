#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tutti/device/policy.h"

namespace tutti::testing {

// The first calls of a function, in which the self-check works too, and waits for the devices.
inline constexpr int kCheckedCalls = 3;

// The hardware that a test body runs on. tutti_test selects cases by these names.
enum class Hardware { kCpu, kSim, kCuda, kMultiGpu };

// A fixture for test bodies that must hold on every kind of device:
//
//   class Scatter : public OnDevices {};
//   TUTTI_ON_ALL_DEVICES(Scatter);
//   TEST_P(Scatter, KeepsTheOrder) { ... place(3) ... }
//
// Simulated devices run their work late, so a missing wait fails. A missing GPU fails too.
class OnDevices : public ::testing::TestWithParam<Hardware> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // `replicas` entries, on distinct devices as far as the hardware has them.
  static device::Placement place(int replicas);
  static c10::Device first_device() { return place(1).devices[0]; }
};

std::string hardware_name(const ::testing::TestParamInfo<Hardware>& info);

}  // namespace tutti::testing

#define TUTTI_ON_DEVICES(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(__VA_ARGS__), ::tutti::testing::hardware_name)

#define TUTTI_ON_ALL_DEVICES(Suite)                                                           \
  TUTTI_ON_DEVICES(Suite, ::tutti::testing::Hardware::kCpu, ::tutti::testing::Hardware::kSim, \
                   ::tutti::testing::Hardware::kCuda, ::tutti::testing::Hardware::kMultiGpu)
