#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

#include <string_view>

// The --precision flag of the programs, and the autocast that it asks for.
namespace tutti::trainer {

enum class Precision { kFloat32, kBFloat16 };

// "fp32" or "bf16". Throws std::invalid_argument for anything else.
Precision parse_precision(std::string_view name);

// While it lives, this thread's operators on that type of device run under bfloat16 autocast, or
// with autocast off for kFloat32. Put it around the forward pass and the loss. Casts of weights are
// not cached, so none can outlive an optimizer step.
class Autocast {
 public:
  Autocast(Precision precision, c10::DeviceType device);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  bool was_caching_;
  c10::ScalarType old_dtype_;
};

}  // namespace tutti::trainer
