#include "tutti/internal/ops/packed/linear.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstddef>

#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops {

PackedLinear::PackedLinear(const at::Tensor& weight, const at::Tensor& bias, Packing packing)
    : product_(packing == Packing::kInt8 ? cpu::byte_product() : cpu::float_product()),
      inputs_(weight.size(1)),
      bias_(bias.defined() ? bias.detach().contiguous() : at::zeros({weight.size(0)}, at::kFloat)) {
  const int64_t outputs = weight.size(0), width = product_.panel_columns;
  TORCH_CHECK(bias_.numel() == outputs, "PackedLinear: the bias does not fit the weight");
  const int64_t size = product_.panel_size(inputs_);
  panels_ = at::empty({(outputs + width - 1) / width, size}, at::kByte);
  const at::Tensor dense = weight.contiguous();
  const float* from = dense.data_ptr<float>();
  auto* to = static_cast<std::byte*>(panels_.data_ptr());
  cpu::for_ranges(panels_.size(0), width * inputs_, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      product_.pack_panel(from + i * width * inputs_, std::min(width, outputs - i * width), inputs_,
                          to + i * size);
    }
  });
}

at::Tensor PackedLinear::operator()(const at::Tensor& x, cpu::Activation activation) const {
  auto shape = x.sizes().vec();
  shape.back() = bias_.numel();
  at::Tensor out = at::empty(shape, at::kFloat);
  run(x, out, activation, 0);
  return out;
}

void PackedLinear::add_to(const at::Tensor& sums, const at::Tensor& x, float share) const {
  run(x, sums, cpu::Activation::kNone, share);
}

void PackedLinear::run(const at::Tensor& x, const at::Tensor& out, cpu::Activation activation,
                       float share) const {
  const int64_t rows = x.numel() / inputs_, outputs = bias_.numel();
  TORCH_CHECK(
      x.is_cpu() && x.size(-1) == inputs_ && out.is_contiguous() && out.numel() == rows * outputs,
      "PackedLinear: ", x.sizes(), " and ", out.sizes(), " do not fit the layer");
  if (rows == 0) return;
  const at::Tensor dense = x.contiguous();
  const at::Tensor packed = at::empty({product_.input_size(rows, inputs_)}, at::kByte);
  const float* values = dense.data_ptr<float>();
  auto* input = static_cast<std::byte*>(packed.data_ptr());
  cpu::for_ranges(rows, 2 * inputs_, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      product_.pack_row(values + row * inputs_, row, rows, inputs_, input);
    }
  });
  const int64_t width = product_.panel_columns, size = panels_.size(1);
  const auto* panels = static_cast<const std::byte*>(panels_.data_ptr());
  const float* bias = bias_.data_ptr<float>();
  float* result = out.data_ptr<float>();
  // Reading a panel takes as long as using it for a few rows.
  cpu::for_ranges(panels_.size(0), size * (rows + 8) / 128, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      product_.multiply(input, rows, panels + i * size, std::min(width, outputs - i * width),
                        inputs_,
                        {bias + i * width, activation, share, result + i * width, outputs});
    }
  });
}

}  // namespace tutti::ops
