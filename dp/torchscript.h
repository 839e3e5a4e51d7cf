#pragma once

#include <torch/csrc/jit/api/module.h>

#include <memory>

#include "tutti/dp/data_parallel.h"

// With this header, a factory may return a torch::jit::Module:
//
//   dp::DataParallel parallel([&] { return torch::jit::load(path); }, device::select("auto"));
//   torch::Tensor y = parallel.forward(x, dp::shared(mask)).toTensor();
//
// forward() takes the method's arguments one by one and returns a c10::IValue, in which tuples,
// lists and dicts are joined like their C++ counterparts.
namespace tutti::dp::internal {

template <>
struct ModuleTraits<torch::jit::Module> {
  static std::unique_ptr<AnyModule> adapt(torch::jit::Module& module);

  template <class... Args>
  static c10::IValue forward(torch::jit::Module& module, Args&... arguments) {
    return module.forward({c10::IValue(arguments)...});
  }
};

}  // namespace tutti::dp::internal
