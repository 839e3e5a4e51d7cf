#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <string>
#include <unordered_set>
#include <vector>

#include "tutti/dp/internal/workers/context.h"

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

// While this lives, this thread builds a graph that keeps no tensors. It takes no more memory than
// NoGradGuard, but the function finds the grad_fn() that it expects.
class HollowGraph {
 public:
  HollowGraph();
  HollowGraph(const HollowGraph&) = delete;
  ~HollowGraph();

 private:
  static void empty_new_nodes(const at::RecordFunction& record, at::ObserverContext* context);

  const c10::AutoGradMode grad_mode_{true};
  NodeRange nodes_ = NodeRange::from_now();
  std::unordered_set<uint64_t> emptied_;
  HollowGraph* outer_;
  at::CallbackHandle callback_;
};

// Moves each new real result by one rounding step, up or down by its value and `probe`, so that
// equal values stay equal. Returns the coarsest of those steps.
double disturb(const Operator& op, int probe);

}  // namespace tutti::dp::internal
