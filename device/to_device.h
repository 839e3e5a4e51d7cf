#pragma once

#include "tutti/device/policy.h"
#include "tutti/internal/transport/link.h"
#include "tutti/internal/values/walk.h"

namespace tutti::device {

// Returns a copy of `value` with every tensor on `device`. Tensors, tuples, pairs, arrays, vectors,
// maps, optionals, variants, c10::IValue and your own structs nest freely:
//
//   struct Batch { torch::Tensor x; std::optional<torch::Tensor> mask; std::string name; };
//   Batch moved = to_device(batch, placement.devices[0]);
//
// A class with constructors or private members lists what it holds:
//
//   auto tutti_fields() { return std::tie(x_, mask_); }
//
// Any other class is a compile-time error. The copies are differentiable, and those to an
// accelerator never wait for its other work. A tensor that is already there is not copied.
// Thread-safe.
template <class T>
auto to_device(const T& value, c10::Device device) {
  struct Mover final : values_internal::Visitor {
    explicit Mover(c10::Device target) : target(target) {}
    at::Tensor tensor(const at::Tensor& tensor) override {
      return transport_internal::move_to(tensor, target);
    }
    c10::Device target;
  } mover(device);
  return values_internal::walk<values_internal::kKeepType, values_internal::Visitor>(mover, value);
}

// Moves `value` to the placement's first device, or nowhere if the placement is `none`.
template <class T>
T to_device(const T& value, const Placement& placement) {
  return placement.moves ? to_device(value, placement.devices.at(0)) : value;
}

}  // namespace tutti::device
