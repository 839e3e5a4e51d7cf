#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <vector>

// How kernels are tested: on rough data, with each result judged against the size of its own terms.
// A tolerance relative to a tensor's largest value would hide an error that spreads from large
// values to their small neighbours.
namespace tutti::testing {

using Tensors = std::vector<at::Tensor>;
using Layer = std::function<Tensors(const Tensors&)>;

// Changes drawn CPU tensors in place. Each may become sparse, blank outside a box, or zero in whole
// slices such as a filter's taps, and may get scales from 2^-octaves to 2^octaves. The first may
// also be padded with -4^octaves. One call in five leaves them all dense. Some may be undefined.
void roughen(const Tensors& inputs, int octaves);

enum class Derivatives : uint8_t {
  kFirst,
  // The gradients, and then the gradients of those.
  kSecond,
  // The outputs' tangents, by forward-mode differentiation.
  kTangents,
  // The tangents of the gradients, if those of the outputs' gradients are the drawn directions.
  kTangentsOfGradients,
};

struct Directions {
  uint64_t seed = 0;
  int octaves = 0;
  Derivatives derivatives = Derivatives::kFirst;
};

// The layer's outputs, and then their derivatives by the inputs that require a gradient. The
// directions are rough, and the same in every type and on every device. It seeds the layer's draws.
Tensors differentiate(const Layer& layer, const Tensors& inputs, const Directions& directions);

// Copies that require a gradient. Undefined tensors stay so.
Tensors leaves(const Tensors& inputs, const at::TensorOptions& options);

struct Tolerance {
  double of_terms;
  // For results that may underflow. Otherwise a sum of zeros must be zero.
  double absolute = 0;
};

// Enough for exponentials, which the kernels round to zero from e^-40 or less.
inline constexpr double kUnderflow = 1e-15;

// Exact results, and the size of the terms that define each of their values.
//
// `compute` must use ATen's operators on float64, on this thread. It runs again a few times while
// every operand of every operator is disturbed, as if by rounding. A value then moves in proportion
// to its own terms, and not at all if they are zero.
class Exact {
 public:
  explicit Exact(const std::function<Tensors()>& compute);
  // Of differentiate().
  Exact(const Layer& layer, const Tensors& inputs, const Directions& directions);

  // An undefined tensor counts as zeros.
  ::testing::AssertionResult matches(const Tensors& actual, const Tolerance& tolerance) const;

 private:
  Tensors values_, terms_;
};

}  // namespace tutti::testing
