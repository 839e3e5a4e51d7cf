#include "tutti/kernels/internal/linear.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstdint>
#include <optional>

#include "tutti/kernels/internal/product_tiles.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// With fewer, rearranging the weight takes longer than using it.
constexpr int64_t kFewestRows = 8;

// x [rows, inputs] and weight [outputs, inputs], with any strides.
struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    context->save_for_backward({x, weight});
    context->saved_data["biased"] = bias.has_value();
    at::Tensor result = at::empty({x.size(0), weight.size(0)}, x.options());
    const Product product{.rows = x.size(0),
                          .columns = weight.size(0),
                          .depth = x.size(1),
                          .a = {x.data_ptr<float>(), x.stride(0), x.stride(1)},
                          .b = {weight.data_ptr<float>(), weight.stride(1), weight.stride(0)},
                          .bias = bias ? bias->data_ptr<float>() : nullptr,
                          .out = result.data_ptr<float>()};
    const int64_t tiles = tile_count(product);
    // Many multiplications take as long as streaming one number.
    for_ranges(tiles, result.numel() / tiles * product.depth / 32, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) multiply_tile(product, tile);
    });
    return result;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& slope = gradients[0];
    variable_list result(3);
    if (context->needs_input_grad(0))
      result[0] = apply(slope, saved[1].t(), std::optional<at::Tensor>());
    if (context->needs_input_grad(1))
      result[1] = apply(slope.t(), saved[0].t(), std::optional<at::Tensor>());
    if (context->saved_data["biased"].toBool()) result[2] = slope.sum(0);
    return result;
  }
};

bool is_plain_float(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.numel() > 0;
}

}  // namespace

at::Tensor tiled_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  // ATen also words the errors.
  const bool suits =
      is_plain_float(x) && is_plain_float(weight) && x.dim() > 1 && weight.dim() == 2 &&
      x.size(-1) == weight.size(1) && x.numel() >= kFewestRows * x.size(-1) &&
      (!bias.defined() || (is_plain_float(bias) && bias.sizes() == weight.sizes().slice(0, 1)));
  if (!suits || at::autocast::is_autocast_enabled(at::kCPU)) return at::linear(x, weight, bias);
  auto shape = x.sizes().vec();
  shape.back() = weight.size(0);
  return Linear::apply(x.flatten(0, -2), weight,
                       bias.defined() ? std::optional(bias.contiguous()) : std::nullopt)
      .view(shape);
}

}  // namespace tutti::kernels::internal
