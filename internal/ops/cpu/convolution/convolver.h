#pragma once

#include <cstdint>

#include "tutti/internal/ops/cpu/convolution/sliding.h"

namespace tutti::ops::cpu {

// Chooses the method for a convolution, and runs it on the caller's threads. The weight is
// contiguous, [out_channels, channels / groups, taps], and a bias may be null.
class Convolver {
 public:
  Convolver() = default;
  Convolver(const Sliding& shape, int64_t groups);

  // Whether there is a method, which the rest needs.
  explicit operator bool() const { return method_ != Method::kNone; }
  bool is_depthwise() const { return method_ == Method::kDepthwise; }

  void convolve(const float* x, const float* weight, const float* bias, float* y) const;
  // From a tensor like y to one like x. A depthwise convolution takes no bias here.
  void transpose(const float* dy, const float* weight, const float* bias, float* dx) const;
  void weight_gradient(const float* x, const float* dy, float* dweight) const;

 private:
  enum class Method : uint8_t { kNone, kDepthwise, kPointwise, kDense };

  Sliding shape_{};
  Method method_ = Method::kNone;
};

}  // namespace tutti::ops::cpu
