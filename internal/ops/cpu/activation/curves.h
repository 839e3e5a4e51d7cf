#pragma once

#include <cstdint>

// Activations of arrays. A value's result does not depend on its place, and NaN stays NaN.
namespace tutti::ops::cpu {

// Where exponentials are rounded to zero: at the denormals, or well above them if products follow,
// which are slow with them.
inline constexpr float kLeastExponent = -87, kLeastBeforeProducts = -60;

enum class Activation : uint8_t { kNone, kRelu, kSigmoid, kTanh, kSilu, kGelu, kGeluByTanh };

// `y` may be `x`.
void activate(Activation activation, const float* x, int64_t size, float* y);

// dx = dy * the slope at x, for SiLU and both kinds of GELU.
void activate_back(Activation activation, const float* x, const float* dy, int64_t size, float* dx);

// One row of a gated linear unit: y = the first `size` values of x * the sigmoid of the next.
void gate(const float* x, int64_t size, float* y);
void gate_back(const float* x, const float* dy, int64_t size, float* dx);

}  // namespace tutti::ops::cpu
