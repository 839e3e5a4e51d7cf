#include "tutti/internal/ops/cpu/product/packed_linear.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>

#include "tutti/internal/ops/cpu/floats.h"
#include "tutti/internal/ops/cpu/product/product.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops {
namespace {

std::byte* bytes_of(const at::Tensor& tensor) { return static_cast<std::byte*>(tensor.data_ptr()); }

// [panels, bytes]
at::Tensor round_weights(const cpu::ByteProduct& kernel, const at::Tensor& weight) {
  const int64_t outputs = weight.size(0), inputs = weight.size(1), width = kernel.panel_columns;
  at::Tensor panels =
      at::empty({(outputs + width - 1) / width, kernel.panel_size(inputs)}, at::kByte);
  cpu::for_ranges(panels.size(0), width * inputs, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      kernel.pack_panel(cpu::floats(weight) + i * width * inputs,
                        std::min(width, outputs - i * width), inputs,
                        bytes_of(panels) + i * panels.size(1));
    }
  });
  return panels;
}

void multiply_rounded(const cpu::ByteProduct& kernel, const cpu::Product& p,
                      const at::Tensor& panels) {
  const at::Tensor input = at::empty({kernel.input_size(p.rows, p.depth)}, at::kByte);
  cpu::for_ranges(p.rows, 2 * p.depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      kernel.pack_row(p.a.values + row * p.depth, row, p.rows, p.depth, bytes_of(input));
  });
  // Reading a panel takes as long as using it for a few rows.
  cpu::for_ranges(panels.size(0), panels.size(1) * (p.rows + 8) / 128,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i)
                      kernel.multiply(p, bytes_of(input), bytes_of(panels) + i * panels.size(1),
                                      i * kernel.panel_columns);
                  });
}

}  // namespace

PackedLinear::PackedLinear(const at::Tensor& weight, const at::Tensor& bias, Packing packing)
    : inputs_(weight.size(1)),
      outputs_(weight.size(0)),
      bias_(bias.defined() ? bias.detach().contiguous() : bias) {
  TORCH_CHECK(weight.is_cpu() && weight.scalar_type() == at::kFloat &&
                  (!bias.defined() || bias.numel() == outputs_),
              "PackedLinear needs a float32 weight on the CPU, and a bias that fits it");
  const at::Tensor dense = weight.contiguous();
  if (packing == Packing::kInt8) {
    packed_ = round_weights(bytes_.emplace(cpu::byte_product()), dense);
  } else {
    packed_ = at::empty({cpu::packed_size(inputs_, outputs_)}, at::kFloat);
    cpu::pack({cpu::floats(dense), 1, inputs_}, inputs_, outputs_, cpu::floats(packed_));
  }
}

at::Tensor PackedLinear::operator()(const at::Tensor& x, cpu::Activation activation) const {
  auto shape = x.sizes().vec();
  shape.back() = outputs_;
  at::Tensor out = at::empty(shape, at::kFloat);
  run(x, out, {.bias = cpu::floats(bias_), .activation = activation});
  return out;
}

void PackedLinear::add_to(const at::Tensor& sums, const at::Tensor& x, float share) const {
  run(x, sums, {.bias = cpu::floats(bias_), .scale = share, .accumulate = true});
}

void PackedLinear::run(const at::Tensor& x, const at::Tensor& out,
                       const cpu::Epilogue& epilogue) const {
  const int64_t rows = x.numel() / inputs_;
  TORCH_CHECK(x.is_cpu() && x.scalar_type() == at::kFloat && x.size(-1) == inputs_ &&
                  out.is_contiguous() && out.numel() == rows * outputs_,
              "PackedLinear: ", x.sizes(), " and ", out.sizes(), " do not fit the layer");
  if (rows == 0) return;
  const at::Tensor dense = x.contiguous();
  const cpu::Product product{.rows = rows,
                             .columns = outputs_,
                             .depth = inputs_,
                             .a = {cpu::floats(dense), inputs_, 1},
                             .packed_b = bytes_ ? nullptr : cpu::floats(packed_),
                             .out = cpu::floats(out),
                             .epilogue = epilogue};
  bytes_ ? multiply_rounded(*bytes_, product, packed_) : cpu::multiply_on_threads(product);
}

}  // namespace tutti::ops
