#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <optional>

#include "tutti/internal/ops/cpu/floats.h"

// What the kernels for stock layers share.
namespace tutti::ops::stock {

using MaybeTensor = std::optional<at::Tensor>;

void override_batch_norm(torch::Library& cpu);
void override_convolution(torch::Library& cpu);
void override_dropout(torch::Library& autograd);
void override_lstm(torch::Library& cpu);
void override_pooling(torch::Library& cpu);
void override_products(torch::Library& cpu);

// Whether it is ordinary float32 memory on the CPU, and not empty.
inline bool is_plain(const at::Tensor& tensor) {
  const auto keys = tensor.key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                    c10::autocast_dispatch_keyset;
  return keys == c10::DispatchKeySet(c10::DispatchKey::CPU) && tensor.scalar_type() == at::kFloat &&
         tensor.numel() > 0;
}

// Whether LibTorch would give contiguous results for it, and not channels last.
inline bool is_planar(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.suggest_memory_format() == at::MemoryFormat::Contiguous;
}

// Whether an optional argument is absent, or a contiguous vector of that size.
inline bool is_vector_or_absent(const MaybeTensor& tensor, int64_t size) {
  return !tensor || !tensor->defined() ||
         (is_plain(*tensor) && tensor->dim() == 1 && tensor->numel() == size &&
          tensor->is_contiguous());
}

using cpu::floats;
inline float* floats(const MaybeTensor& tensor) { return tensor ? cpu::floats(*tensor) : nullptr; }

}  // namespace tutti::ops::stock
