#include "tutti/device/internal/sim/tensors.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/strides.h>

#include <cstring>
#include <optional>
#include <utility>

#include "tutti/device/internal/sim/memory.h"
#include "tutti/device/internal/sim/scheduler.h"

namespace tutti::device::sim::internal {
namespace {

constexpr c10::DispatchKeySet kSimKeys(c10::DispatchKey::PrivateUse1);

// All ones is NaN in every floating type. Integers stay zero, which is a harmless index.
at::Tensor poisoned(at::Tensor tensor) {
  if ((tensor.is_floating_point() || tensor.is_complex()) && tensor.storage().nbytes() > 0) {
    std::memset(tensor.storage().mutable_data(), 0xff, tensor.storage().nbytes());
  }
  return tensor;
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                 std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceGuard guard(device.value_or(kSim));
  return poisoned(at::detail::empty_generic(sizes, device_allocator(), kSimKeys,
                                            c10::dtype_or_default(dtype), format));
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                         std::optional<at::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceGuard guard(device.value_or(kSim));
  return poisoned(at::detail::empty_strided_generic(sizes, strides, device_allocator(), kSimKeys,
                                                    c10::dtype_or_default(dtype)));
}

at::Tensor zeros(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                 std::optional<bool> pin_memory) {
  return empty(sizes, dtype, layout, device, pin_memory, std::nullopt).zero_();
}

const at::Tensor& resize(const at::Tensor& self, c10::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format ", *format);
  if (self.sizes() != sizes) set_geometry(self, sizes, c10::contiguous_strides(sizes));
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature
}

at::Tensor& set_storage(at::Tensor& self, c10::Storage storage, int64_t offset,
                        c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  TORCH_CHECK(storage.device() == self.device(), "Attempted to set the storage of a tensor on ",
              self.device(), " to a storage on different device ", storage.device());
  TORCH_CHECK(offset >= 0, "Tensor: invalid storage offset ", offset);
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  const auto contiguous = c10::contiguous_strides(sizes);
  set_geometry(self, sizes, strides.empty() ? c10::IntArrayRef(contiguous) : strides);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) {
  const at::Tensor none = empty({0}, self.scalar_type(), {}, self.device(), {}, {});
  return set_storage(self, none.storage(), 0, none.sizes(), none.strides());
}

void record_tensor_stream(at::Tensor& self, c10::Stream stream) {
  record_stream(self.storage().data_ptr(), stream);
}

// Lets Module::to swap a parameter's data between the CPU and a simulated device.
bool can_swap_data(const at::Tensor& self, const at::Tensor& from) {
  const auto dense = [](const at::Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == at::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested();
  };
  return dense(self) && dense(from);
}

}  // namespace

at::Tensor host_view(const at::Tensor& tensor) {
  return host_view(tensor, tensor.is_cpu() ? tensor.storage() : host_storage(tensor.storage()));
}

at::Tensor host_view(const at::Tensor& tensor, c10::Storage storage) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

at::Tensor allocate_like(const at::Tensor& model) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      model.layout() == at::kStrided && !model.is_quantized() && !model.is_nested(),
      "simulated devices hold only dense tensors, not sparse, quantized or nested ones");
  if (!model.is_non_overlapping_and_dense()) {
    return empty(model.sizes(), model.scalar_type(), {}, {}, {}, {});
  }
  return empty_strided(model.sizes(), model.strides(), model.scalar_type(), {}, {}, {});
}

void set_geometry(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  grow(tensor.storage(), at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(),
                                                          tensor.storage_offset()));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

void register_tensor_kernels(torch::Library& library) {
  library.impl("empty.memory_format", &empty);
  library.impl("empty_strided", &empty_strided);
  library.impl("_efficientzerotensor", &zeros);
  library.impl("resize_", &resize);
  library.impl("set_.source_Storage_storage_offset", &set_storage);
  library.impl("set_", &set_empty);
  library.impl("record_stream", &record_tensor_stream);
  library.impl("_has_compatible_shallow_copy_type", &can_swap_data);
}

}  // namespace tutti::device::sim::internal
