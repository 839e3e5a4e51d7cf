#include "tutti/tests/support/devices.h"

#include <ATen/Context.h>
#include <torch/cuda.h>
#include <torch/utils.h>

#include "tutti/device/sim.h"

namespace tutti::testing {

void OnDevices::SetUp() {
  if (GetParam() == Hardware::kSim) {
    device::select("sim:0");
    device::sim::reset();
    device::sim::set_late(true);
  } else if (GetParam() != Hardware::kCpu) {
    ASSERT_GT(torch::cuda::device_count(), 0) << "there is no GPU on this machine";
    if (GetParam() == Hardware::kMultiGpu) {
      ASSERT_GT(torch::cuda::device_count(), 1) << "there is no second GPU on this machine";
    }
    // TF32 would round differently from the CPU reference.
    at::globalContext().setAllowTF32CuDNN(false);
  }
  torch::manual_seed(0);
}

void OnDevices::TearDown() {
  if (GetParam() == Hardware::kSim) device::sim::reset();
}

device::Placement OnDevices::place(int replicas) {
  std::string spec;
  for (int replica = 0; replica < replicas; ++replica) {
    if (replica > 0) spec += ',';
    switch (GetParam()) {
      case Hardware::kCpu:
        spec += "cpu";
        break;
      case Hardware::kSim:
        spec += "sim:" + std::to_string(replica % device::sim::kDeviceCount);
        break;
      case Hardware::kCuda:
        spec += "cuda:0";
        break;
      case Hardware::kMultiGpu:
        spec += "cuda:" + std::to_string(replica % torch::cuda::device_count());
        break;
    }
  }
  return device::select(spec);
}

std::string hardware_name(const ::testing::TestParamInfo<Hardware>& info) {
  constexpr const char* kNames[] = {"Cpu", "Sim", "Cuda", "MultiGpu"};
  return kNames[static_cast<int>(info.param)];
}

}  // namespace tutti::testing
