#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tutti/dp/internal/tensors/rounding.h"

// All that one run of a function gives, in a form that is small and easy to compare.
namespace tutti::dp::internal {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The leading corner of a tensor, of at most `elements`, as float64 on the host.
at::Tensor corner_of(const at::Tensor& tensor, int64_t elements);

// The norm of `a - b` where both have values, but for those of `b` that are `fill`. It is NaN if
// only one of a pair of values is finite.
double distance(const at::Tensor& a, const at::Tensor& b, std::optional<double> fill = {});

// A result's path, for use in a sentence.
inline std::string name_of(const std::string& path) {
  return path.starts_with("result") ? "the " + path : path;
}

struct Observed {
  // kUnmarked is a result without rows or a marker.
  enum class Kind { kLoss, kResult, kUnmarked, kGradient, kBuffer };

  Observed(Kind kind, std::string name, const at::Tensor& tensor, std::optional<double> fill = {});

  // Infinite for another shape.
  double distance_to(const Observed& other) const;

  Kind kind;
  std::string name;
  // Undefined for a gradient that nothing has reached.
  at::Tensor values;
  std::vector<int64_t> shape;
  // Set for a result that is padded, so that its shape may differ.
  std::optional<double> fill;
  double step = 0;
  double norm = 0;
};

struct Outcome {
  // Null if there is none.
  const Observed* find(const std::string& name) const;

  // The loss, the results, the gradients and the buffers, in that order.
  std::vector<Observed> values;
  std::exception_ptr failure;
  // On an unmarked result, which a real call would refuse by itself.
  bool shards_disagree = false;
  // Random numbers, other than dropout's masks.
  bool has_drawn_values = false;
  // Of any operator's result. Only known if those were disturbed.
  double coarsest_step = 0;
};

}  // namespace tutti::dp::internal
