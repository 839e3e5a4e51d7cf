#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstddef>
#include <optional>

// The one place that chooses an operator's back end. An operator's meaning is its reference,
// written with ATen's operators, which serves every device and type. Beside it, the operator
// declares a struct of functions, its kernel. A back end is a file that registers such a kernel for
// one type of device:
//
//   const ops::Backend<LinearKernel> kLinear(c10::kCPU, {.multiply = multiply});
//
// Nothing calls that file, so its Bazel target needs `alwayslink`.
namespace tutti::ops {

// What a kernel takes beyond non-empty float32 tensors outside autocast.
struct Accepts {
  bool any_floating_type = false;
  bool empty_tensors = false;
  bool autocast = false;
  // Of forward-mode differentiation, which only a kernel below autograd may ignore.
  bool tangents = false;
  // float16 and bfloat16.
  bool half_types = false;
  // If given, the kernel counts as absent while this is false.
  bool (*only_if)(c10::DeviceType device) = nullptr;

  // Whether the defined `inputs` are all of that kind, and on that type of device.
  bool covers(at::TensorList inputs, c10::DeviceType device) const;
};

template <class Kernel>
class Backend {
 public:
  // For a variable at namespace scope.
  Backend(c10::DeviceType device, Kernel kernel, Accepts accepts = {}) {
    slot(device) = Entry{kernel, accepts};
  }

  // The kernel that takes these inputs, of which the first is defined. Null for the reference.
  static const Kernel* choose(at::TensorList inputs) {
    const c10::DeviceType device = inputs[0].device().type();
    const auto& entry = slot(device);
    return exists_for(device) && entry->accepts.covers(inputs, device) ? &entry->kernel : nullptr;
  }

  // Whether there is a kernel for that type of device at all.
  static bool exists_for(c10::DeviceType device) {
    const auto& entry = slot(device);
    return entry && (!entry->accepts.only_if || entry->accepts.only_if(device));
  }

  // For a gradient: the kernel that was chosen for the tensor's device in the forward pass.
  static const Kernel& chosen_for(const at::Tensor& tensor) {
    return slot(tensor.device().type()).value().kernel;
  }

 private:
  struct Entry {
    Kernel kernel;
    Accepts accepts;
  };

  static std::optional<Entry>& slot(c10::DeviceType device) {
    static std::array<std::optional<Entry>, c10::COMPILE_TIME_MAX_DEVICE_TYPES> entries;
    return entries[static_cast<size_t>(device)];
  }
};

}  // namespace tutti::ops
