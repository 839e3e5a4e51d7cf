#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <optional>
#include <tuple>

#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/floats.h"

// What the kernels for LibTorch's own operators share. Each operation's folder has them in
// stock.cc.
namespace tutti::ops::cpu {

using MaybeTensor = std::optional<at::Tensor>;
using ThreeTensors = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

void override_activations(torch::Library& cpu);
void override_attention(torch::Library& cpu);
void override_batch_norm(torch::Library& cpu);
void override_convolution(torch::Library& cpu);
void override_dropout(torch::Library& autograd);
void override_group_norm(torch::Library& cpu);
void override_layer_norm(torch::Library& cpu);
void override_pooling(torch::Library& cpu);
void override_products(torch::Library& cpu);
void override_recurrent(torch::Library& cpu_or_autograd);
void override_softmax(torch::Library& cpu);
void override_upsampling(torch::Library& cpu);

// Whether a kernel below autograd and autocast takes it.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.defined() && Accepts{.autocast = true, .tangents = true}.covers(tensor, c10::kCPU);
}

// Whether LibTorch would give contiguous results for it, and not channels last.
inline bool is_planar(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.suggest_memory_format() == at::MemoryFormat::Contiguous;
}

// Whether an optional argument is absent, or contiguous and of that shape.
inline bool is_absent_or(const MaybeTensor& tensor, at::IntArrayRef sizes) {
  return !tensor || !tensor->defined() ||
         (is_plain(*tensor) && tensor->sizes() == sizes && tensor->is_contiguous());
}

inline float* floats(const MaybeTensor& tensor) { return tensor ? floats(*tensor) : nullptr; }

}  // namespace tutti::ops::cpu
