#pragma once

#include <ATen/record_function.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

namespace tutti::dp::internal {

// While it lives, TorchScript modules run on this thread operator by operator, so that each can be
// intercepted. From its second call on, TorchScript would run an optimised graph with a BatchNorm
// and a gradient of its own. It keeps to such a graph even when its optimiser is off, so those that
// a module has got elsewhere are discarded when the module is called.
class PlainScript {
 public:
  PlainScript();
  PlainScript(const PlainScript&) = delete;
  ~PlainScript();

 private:
  torch::jit::GraphOptimizerEnabledGuard unoptimized_{false};
  at::CallbackHandle callback_;
};

}  // namespace tutti::dp::internal
