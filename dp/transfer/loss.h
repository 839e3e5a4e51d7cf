#pragma once

#include <ATen/core/Tensor.h>

#include <type_traits>
#include <utility>

#include "tutti/internal/values/walk.h"

namespace tutti::dp {

class Count;
struct Loss;

namespace internal {
// False for the count of `Loss{x}`, which is zero only because none was given.
bool is_stated(const Count& count);
// Loss::mean. Throws std::invalid_argument if the count is not stated.
at::Tensor mean_for_caller(const Loss& loss);
}  // namespace internal

// How many things a sum covers: a number, or a 0-d tensor, which is not read back to the host.
class Count {
 public:
  Count() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Count(Number number) : number_(static_cast<double>(number)), stated_(true) {}
  Count(at::Tensor tensor) : tensor_(std::move(tensor)), stated_(true) {}

  double number() const { return number_; }
  // Undefined if the count is a number.
  const at::Tensor& tensor() const { return tensor_; }

 private:
  friend bool internal::is_stated(const Count& count);

  double number_ = 0;
  at::Tensor tensor_;
  bool stated_ = false;
};

// A shard's part of a mean. The caller gets a 0-d tensor: all the sums over all the counts, or zero
// if the counts are. As a field of a struct it stays a Loss, and holds the totals.
struct Loss {
  at::Tensor sum;
  Count count;

  // sum / count, or zero if the count is.
  at::Tensor mean() const;

  using TuttiMarker = void;
  template <int kFlags, class Visitor>
  auto tutti_walk(Visitor& visitor) const {
    if constexpr ((kFlags & values_internal::kKeepType) != 0) {
      return visitor.loss(*this);
    } else {
      return internal::mean_for_caller(visitor.loss(*this));
    }
  }
};

namespace internal {

// Returns the loss with a 0-d sum, and with a number for a count that is on the host. Throws
// std::invalid_argument if the sum or the count is not one value, or the count is negative.
Loss checked(const Loss& loss);

// A checked count as a 0-d float64 tensor, on the host if it is a number.
at::Tensor as_tensor(const Count& count);

// Adds up checked losses on `device`. `total` may be empty.
Loss add(const Loss& total, const Loss& part, c10::Device device);

}  // namespace internal
}  // namespace tutti::dp
