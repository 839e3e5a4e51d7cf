#include "tutti/internal/ops/linear.h"

#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <optional>

#include "tutti/internal/ops/backends.h"

namespace tutti::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    context->save_for_backward({x, weight});
    context->saved_data["biased"] = bias.has_value();
    return Backend<LinearKernel>::chosen_for(x).multiply(x, weight.t(),
                                                         bias.value_or(at::Tensor()));
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& slope = gradients[0];
    variable_list result(3);
    const auto multiply = [dual = torch::autograd::isFwGradDefined(slope)](const at::Tensor& a,
                                                                           const at::Tensor& b) {
      return dual ? at::linear(a, b) : apply(a, b, std::optional<at::Tensor>());
    };
    if (context->needs_input_grad(0)) result[0] = multiply(slope, saved[1].t());
    if (context->needs_input_grad(1)) result[1] = multiply(slope.t(), saved[0].t());
    if (context->saved_data["biased"].toBool()) result[2] = slope.sum(0);
    return result;
  }
};

}  // namespace

at::Tensor tiled_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  // ATen also words the errors.
  const bool suits = x.dim() > 1 && weight.dim() == 2 && x.size(-1) == weight.size(1) &&

                     (!bias.defined() || bias.sizes() == weight.sizes().slice(0, 1));
  if (!suits || !Backend<LinearKernel>::choose({x, weight, bias}))
    return at::linear(x, weight, bias);
  auto shape = x.sizes().vec();
  shape.back() = weight.size(0);
  return Linear::apply(x.flatten(0, -2), weight,
                       bias.defined() ? std::optional(bias.contiguous()) : std::nullopt)
      .view(shape);
}

}  // namespace tutti::ops
