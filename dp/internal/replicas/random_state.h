#pragma once

#include <ATen/Context.h>

#include <mutex>
#include <utility>
#include <vector>

namespace tutti::dp::internal {

// A snapshot of the default generators of the CPU and of some devices.
class RandomState {
 public:
  explicit RandomState(std::vector<c10::Device> devices) {
    devices.emplace_back(c10::kCPU);
    for (const auto device : devices) {
      auto generator = at::globalContext().defaultGenerator(device);
      const std::lock_guard lock(generator.mutex());
      states_.emplace_back(generator, generator.get_state());
    }
  }

  void restore() const {
    for (const auto& [handle, state] : states_) {
      auto generator = handle;
      const std::lock_guard lock(generator.mutex());
      generator.set_state(state);
    }
  }

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace tutti::dp::internal
