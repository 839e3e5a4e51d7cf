#include <c10/core/StreamGuard.h>
#include <gtest/gtest.h>
#include <torch/types.h>

#include <array>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/device/to_device.h"

namespace {

namespace device = tutti::device;
namespace sim = tutti::device::sim;

TEST(Released, Policy) {
  for (const char* spec : {"auto", "none", "cpu", "2xcpu"}) {
    EXPECT_FALSE(device::select(spec).devices.empty());
    EXPECT_FALSE(device::select(spec).reason.empty());
  }
  EXPECT_FALSE(device::select("none").moves);
  EXPECT_TRUE(device::select("auto").whole_machine);
  EXPECT_THROW(device::select("abacus"), std::invalid_argument);
  EXPECT_GE(device::usable_cores(), 1);
  const device::Placement own{{c10::kCPU}, "mine", false, true};
  EXPECT_TRUE(own.reason == "mine" && !own.moves && own.whole_machine);
}

struct Batch {
  std::optional<torch::Tensor> optional;
  std::vector<std::pair<torch::Tensor, std::string>> pairs;
  std::map<std::string, std::tuple<torch::Tensor, int>> map;
  std::array<torch::Tensor, 1> array;
  std::variant<int, torch::Tensor> variant;
  c10::IValue value;
};

class Private {
 public:
  explicit Private(torch::Tensor x) : x_(std::move(x)) {}
  auto tutti_fields() { return std::tie(x_); }
  c10::Device device() const { return x_.device(); }

 private:
  torch::Tensor x_;
};

TEST(Released, ToDevice) {
  const device::Placement placement = device::select("sim:1");
  const c10::Device target = placement.devices[0];
  const torch::Tensor x = torch::ones({2});
  const Batch moved = device::to_device(Batch{x, {{x, "a"}}, {{"b", {x, 1}}}, {x}, x, x}, target);
  for (const auto& tensor : {*moved.optional, moved.pairs[0].first, std::get<0>(moved.map.at("b")),
                             moved.array[0], std::get<1>(moved.variant), moved.value.toTensor()}) {
    EXPECT_EQ(tensor.device(), target);
  }
  EXPECT_EQ(device::to_device(Private(x), placement).device(), target);
}

TEST(Released, SimulatedDevices) {
  static_assert(sim::kDeviceCount >= 8);
  const auto devices = device::select("sim:0,sim:1").devices;
  sim::reset();
  sim::set_late(true);
  {
    const c10::StreamGuard stream(sim::new_stream(devices[0]));
    const torch::Tensor x = torch::ones({256}).to(devices[0]);
    EXPECT_GE(sim::allocated_bytes(devices[0]), 1024);
    EXPECT_EQ(x.to(devices[1]).cpu().sum().item<float>(), 256);
  }
  const sim::Counters counters = sim::counters();
  EXPECT_EQ(counters.peer_copies, 1);
  EXPECT_EQ(counters.peer_bytes, 1024);
  EXPECT_EQ(counters.host_copies, 2);
  EXPECT_EQ(counters.host_bytes, 2048);
  EXPECT_GE(counters.host_waits, 1);
  EXPECT_GE(sim::peak_bytes(devices[1]), 1024);

  sim::inject_out_of_memory(devices[0]);
  EXPECT_THROW(torch::empty({8}, devices[0]), c10::OutOfMemoryError);
  sim::inject_out_of_memory(devices[0], /*successes=*/100);
  sim::inject_corrupt_link(devices[0], devices[1]);
  EXPECT_FALSE(torch::ones({8}).to(devices[0]).to(devices[1]).cpu().equal(torch::ones({8})));
  sim::reset();
}

}  // namespace
