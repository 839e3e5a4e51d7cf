#include "tutti/device/internal/policy/resolve.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <optional>
#include <set>
#include <stdexcept>
#include <string>

namespace tutti::device::internal {
namespace {

using ::testing::HasSubstr;

class Resolve : public ::testing::Test, public Machine {
 protected:
  int cores() const override { return cores_; }
  bool is_shared() const override { return shared_; }
  bool built_with_cuda() const override { return cuda_build_; }
  bool has_nvidia_device_files() const override { return device_files_; }
  std::optional<std::string> visible_gpus() const override { return visible_; }
  int gpu_count() const override { return gpus_; }
  int current_gpu() const override { return 1; }
  void try_gpu(int index) override {
    tried_.insert(index);
    if (broken_.contains(index)) throw std::runtime_error("no kernel image\nframe #0");
  }
  void claim_cuda() override { uses_cuda_ = true; }
  bool uses_cuda() const override { return uses_cuda_; }
  bool links_sim() const override { return true; }
  int current_sim() const override { return 0; }
  void claim_sim() override { uses_sim_ = true; }
  bool uses_sim() const override { return uses_sim_; }

  // The devices, or the error.
  std::string outcome(const std::string& spec) {
    try {
      std::string names;
      for (const c10::Device device : resolve(spec, *this).devices) {
        names += names.empty() ? "" : " ";
        names += device.is_privateuseone() ? "sim:" + std::to_string(device.index()) : device.str();
      }
      return names;
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
  }

  std::string why_auto() { return resolve("auto", *this).reason; }

  int cores_ = 2;
  bool shared_ = false;
  bool cuda_build_ = true;
  bool device_files_ = false;
  std::optional<std::string> visible_;
  int gpus_ = 3;
  std::set<int> broken_;
  std::set<int> tried_;
  bool uses_cuda_ = false;
  bool uses_sim_ = false;
};

TEST_F(Resolve, EachEntryIsAReplica) {
  EXPECT_EQ(outcome("cpu"), "cpu");
  EXPECT_EQ(outcome("cpu:0"), "cpu");
  EXPECT_EQ(outcome("cuda"), "cuda:1");
  EXPECT_EQ(outcome("cuda:all"), "cuda:0 cuda:1 cuda:2");
  EXPECT_EQ(outcome("cuda:2,cpu,cuda:2"), "cuda:2 cpu cuda:2");
  EXPECT_EQ(outcome(" 2XCPU ,\t2 x Cuda:0\n"), "cpu cpu cuda:0 cuda:0");
  EXPECT_EQ(resolve("256xcpu", *this).devices.size(), 256);
}

TEST_F(Resolve, OnlyNoneLeavesTensorsAlone) {
  EXPECT_EQ(outcome(" None "), "cpu");
  EXPECT_FALSE(resolve("none", *this).moves);
  EXPECT_TRUE(resolve("cpu", *this).moves);
}

TEST_F(Resolve, OnlyAutoAndAllDescribeTheWholeMachine) {
  for (const char* spec : {"auto", "cuda:all"}) EXPECT_TRUE(resolve(spec, *this).whole_machine);
  for (const char* spec : {"none", "cuda", "2xcpu", "cpu,cuda:all"}) {
    EXPECT_FALSE(resolve(spec, *this).whole_machine) << spec;
  }
}

TEST_F(Resolve, MistakesAreNamed) {
  const char* const cases[][2] = {
      {" ", "the spec is empty"},
      {"cpu,", "an entry is empty"},
      {"gpu", "unknown device \"gpu\"; use auto"},
      {"cpu cpu", "unknown device \"cpu cpu\""},
      {"2x", "unknown device \"2x\""},
      {"-1xcpu", "unknown device"},
      {"2x2xcpu", "unknown device"},
      {"0xcpu", "must be at least 1"},
      {"auto,cpu", "auto must stand alone"},
      {"2xnone", "none must stand alone"},
      {"cpu:1", "there is one CPU device"},
      {"cuda:", "must be a number"},
      {"cuda:-1", "must be a number"},
      {"cuda:0,1", "unknown device \"1\""},
      {"cuda:3", "there are only cuda:0 to cuda:2"},
      {"cuda:256", "there are only"},
      {"cuda:99999999999999999999", "there are only"},
      {"sim:8", "there are only sim:0 to sim:7"},
      {"200xcpu,57xcpu", "the limit is 256"},
      {"100xcuda:all", "the limit is 256"},
      {"99999999999999999999xcpu", "the limit is 256"},
  };
  for (const auto& [spec, message] : cases) EXPECT_THAT(outcome(spec), HasSubstr(message)) << spec;
  EXPECT_LT(outcome(std::string(100000, 'q')).size(), 400);
  EXPECT_FALSE(uses_cuda_ || uses_sim_);
}

TEST_F(Resolve, AutoSkipsAGpuThatCannotRunAndSaysWhy) {
  broken_ = {1};
  EXPECT_EQ(outcome("auto"), "cuda:0 cuda:2");
  EXPECT_EQ(why_auto(), "2 GPUs passed a trial kernel; skipped cuda:1 (no kernel image)");
  broken_ = {0, 1, 2};
  EXPECT_EQ(outcome("auto"), "cpu cpu");
  EXPECT_THAT(why_auto(), HasSubstr("no GPU passed a trial kernel; skipped cuda:0"));
}

TEST_F(Resolve, AutoTriesNoGpuThatMayBeAnotherRanks) {
  shared_ = true;
  EXPECT_EQ(outcome("auto"), "cuda:0 cuda:1 cuda:2");
  EXPECT_TRUE(resolve("auto", *this).whole_machine);
  EXPECT_THAT(why_auto(), HasSubstr("3 GPUs, without a trial"));
  EXPECT_TRUE(tried_.empty());
  EXPECT_TRUE(uses_cuda_);

  // The only GPU that a rank sees is its own.
  gpus_ = 1;
  broken_ = {0};
  EXPECT_EQ(outcome("auto"), "cpu cpu");
}

TEST_F(Resolve, AutoTakesAReplicaForEachCoreUpToEight) {
  gpus_ = 0;
  cores_ = 1;
  EXPECT_EQ(why_auto(), "1 CPU replica for 1 usable core: no GPU was found");
  cores_ = 64;
  EXPECT_EQ(outcome("auto"), "cpu cpu cpu cpu cpu cpu cpu cpu");
}

TEST_F(Resolve, AGpuMachineNeverQuietlyUsesTheCpu) {
  gpus_ = 0;
  device_files_ = true;
  const auto expect_told = [&](const std::string& text) {
    EXPECT_THAT(why_auto(), HasSubstr(text));
    EXPECT_THAT(outcome("cuda"), HasSubstr(text));
    EXPECT_THAT(outcome("cuda:all"), HasSubstr(text));
  };
  expect_told("check the driver");
  visible_ = "";
  expect_told("CUDA_VISIBLE_DEVICES=\"\"");
  cuda_build_ = false;
  expect_told("has an NVIDIA GPU, but this build has no CUDA (build with --config=gpu)");
}

TEST_F(Resolve, SimulatedDevicesAndGpusExcludeEachOther) {
  const auto refused = HasSubstr("cannot share a process with CUDA");
  EXPECT_THAT(outcome("sim:0,cuda:0"), refused);
  EXPECT_EQ(outcome("cpu,2xsim:7"), "cpu sim:7 sim:7");
  EXPECT_THAT(outcome("cuda:0"), refused);
  EXPECT_THAT(outcome("auto"), refused);
  uses_sim_ = false;
  EXPECT_EQ(outcome("cuda:0"), "cuda:0");
  EXPECT_THAT(outcome("sim:0"), refused);
}

}  // namespace
}  // namespace tutti::device::internal
