#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace tutti::testing {

// Sets TUTTI_CUDA_KERNELS, or unsets it for null. Afterwards it has its earlier value again, so the
// program's other tests run as their caller has asked.
class KernelSwitch {
 public:
  explicit KernelSwitch(const char* value) {
    if (const char* now = std::getenv(kName)) before_ = now;
    set(value);
  }
  KernelSwitch(const KernelSwitch&) = delete;
  ~KernelSwitch() { set(before_ ? before_->c_str() : nullptr); }

 private:
  static constexpr const char* kName = "TUTTI_CUDA_KERNELS";

  static void set(const char* value) {
    value != nullptr ? setenv(kName, value, /*overwrite=*/1) : unsetenv(kName);
  }

  std::optional<std::string> before_;
};

}  // namespace tutti::testing
