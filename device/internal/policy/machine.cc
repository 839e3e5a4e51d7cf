#include "tutti/device/internal/policy/machine.h"

#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/ones.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <stdexcept>
#include <system_error>

#include "tutti/internal/base/cores.h"
#include "tutti/internal/base/launcher.h"

namespace tutti::device::internal {
namespace {

constinit std::atomic<void (*)()> activate_sim = nullptr;

int current_index(c10::DeviceType type) {
  return c10::impl::getDeviceGuardImpl(type)->getDevice().index();
}

class ThisMachine final : public Machine {
 public:
  int cores() const override { return base_internal::usable_cores(); }

  bool is_shared() const override { return base_internal::may_share_machine(std::getenv); }

  bool built_with_cuda() const override { return at::detail::getCUDAHooks().isBuilt(); }

  bool has_nvidia_device_files() const override {
    std::error_code ignored;
    return std::filesystem::exists("/dev/nvidiactl", ignored);
  }

  std::optional<std::string> visible_gpus() const override {
    if (const char* value = std::getenv("CUDA_VISIBLE_DEVICES")) return value;
    return std::nullopt;
  }

  int gpu_count() const override { return at::detail::getCUDAHooks().deviceCount(); }

  int current_gpu() const override { return current_index(c10::kCUDA); }

  void try_gpu(int index) override {
    const c10::Device gpu(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
    if (at::ones({8}, at::device(gpu).dtype(at::kFloat)).sum().item<float>() != 8) {
      throw std::runtime_error("a trial kernel gave a wrong result");
    }
  }

  void claim_cuda() override { cuda_claimed_ = true; }

  bool uses_cuda() const override {
    if (cuda_claimed_) return true;
    for (int gpu = 0; gpu < gpu_count(); ++gpu) {
      if (at::detail::getCUDAHooks().hasPrimaryContext(static_cast<c10::DeviceIndex>(gpu))) {
        return true;
      }
    }
    return false;
  }

  bool links_sim() const override { return activate_sim != nullptr; }

  int current_sim() const override { return current_index(c10::kPrivateUse1); }

  void claim_sim() override {
    std::call_once(sim_activation_, activate_sim.load());
    sim_claimed_ = true;
  }

  bool uses_sim() const override { return sim_claimed_; }

 private:
  std::once_flag sim_activation_;
  std::atomic<bool> cuda_claimed_ = false;
  std::atomic<bool> sim_claimed_ = false;
};

}  // namespace

Machine& this_machine() {
  static ThisMachine machine;
  return machine;
}

void offer_sim(void (*activate)()) { activate_sim = activate; }

}  // namespace tutti::device::internal
