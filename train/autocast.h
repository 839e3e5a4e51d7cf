#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

namespace tutti::train {

// While it lives, this thread's operators on that type of device run in mixed precision, as under
// Python's torch.autocast. Put it around the forward pass and the loss.
//
//   const train::Autocast autocast(x.device().type(), torch::kBFloat16);
//
// `dtype` is kBFloat16, kHalf, or kFloat to turn autocast off; anything else throws
// std::invalid_argument. Casts of weights are not cached, so none can outlive an optimizer's step.
class Autocast {
 public:
  [[nodiscard]] explicit Autocast(c10::DeviceType device, c10::ScalarType dtype = c10::kBFloat16);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  bool was_caching_;
  c10::ScalarType old_dtype_;
};

}  // namespace tutti::train
