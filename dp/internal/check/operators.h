#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <functional>
#include <string>
#include <vector>

// Sees the operators of a trial through LibTorch's profiling hooks.
namespace tutti::dp::internal {

// One that the function or its backward pass called itself, after it has run.
struct Operator {
  std::string name;
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;
};

// A rehearsal that is also one of these can hear of its replicas' operators, on their threads.
class OperatorListener {
 public:
  virtual ~OperatorListener() = default;
  virtual void hear(const Operator& op) = 0;
};

// The current rehearsal does hear of them while this lives.
class OperatorWatch {
 public:
  OperatorWatch();
  OperatorWatch(const OperatorWatch&) = delete;
  ~OperatorWatch();

 private:
  at::CallbackHandle callback_;
};

// Moves each new real result by one rounding step, up or down by its value and `probe`, so that
// equal values stay equal. Returns the coarsest of those steps.
double disturb(const Operator& op, int probe);

}  // namespace tutti::dp::internal
