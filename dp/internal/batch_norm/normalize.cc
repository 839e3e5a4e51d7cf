// The stock kernels for eval mode do all the work. They take the moments for constants, and what
// they miss goes through two sums over all values, with m and s the known mean and sqrt(var + eps):
//
//   pull[0] = -sum(x - m) / count        pull[1] = -sum((x - m)^2) / (2 s count)
//
// Both are counted from their present values, so that mean = m - pull[0] and
// variance = var - 2 s pull[1] - pull[0]^2. They are never computed, but only differentiated.

#include "tutti/dp/internal/batch_norm/normalize.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <tuple>

#include "tutti/dp/internal/workers/meetings.h"

namespace tutti::dp::internal {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

auto fixed_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                const at::Tensor& moments, double eps) {
  return at::native_batch_norm(x, weight, bias, moments[0], moments[1], /*training=*/false,
                               /*momentum=*/0, eps);
}

// A shard's part of the pull.
struct Pull : torch::autograd::Function<Pull> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const Moments& moments,
                            double eps) {
    context->save_for_backward({x, moments.values});
    context->saved_data["count"] = moments.count;
    context->saved_data["eps"] = eps;
    context->set_materialize_grads(false);
    return at::empty({2, x.size(1)}, moments.values.options());
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    if (!gradients[0].defined()) return variable_list(3);
    const auto saved = context->get_saved_variables();
    const Moments moments{saved[1], context->saved_data["count"].toInt()};
    const auto factors = moments.per_value(gradients[0], -1);
    const double eps = context->saved_data["eps"].toDouble();
    return {std::get<0>(fixed_norm(saved[0], factors[1], factors[0], saved[1], eps)), {}, {}};
  }
};

struct PulledNorm : torch::autograd::Function<PulledNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& pull, const Moments& moments,
                            double eps) {
    const auto [y, mean, inverse] = fixed_norm(x, weight, bias, moments.values, eps);
    context->save_for_backward({x, weight, pull, moments.values, mean, inverse});
    context->saved_data["eps"] = eps;
    context->set_materialize_grads(false);
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const at::Tensor& gradient = gradients[0];
    if (!gradient.defined()) return variable_list(6);
    const auto saved = context->get_saved_variables();
    const auto &x = saved[0], &weight = saved[1], &moments = saved[3];
    const double eps = context->saved_data["eps"].toDouble();
    if (c10::GradMode::is_enabled())
      return differentiable_backward(gradient, x, weight, zeroed(saved[2]), moments, eps);

    const auto kernel = [&](const at::Tensor& of_output, const at::Tensor& input, bool sums) {
      return at::native_batch_norm_backward(of_output, input, weight, moments[0], moments[1],
                                            saved[4], saved[5], /*train=*/false, eps,
                                            {true, sums, sums});
    };
    const auto [of_x, of_weight, of_bias] = kernel(gradient, x, true);
    // The kernel multiplies by weight / s.
    const auto sums = at::stack({of_bias, of_weight});
    return {of_x, of_weight, of_bias, std::get<0>(kernel(sums, sums, false)), {}, {}};
  }

  static variable_list differentiable_backward(const at::Tensor& gradient, const at::Tensor& x,
                                               const at::Tensor& weight, const at::Tensor& pull,
                                               const at::Tensor& moments, double eps) {
    const auto spread = (moments[1] + eps).sqrt();
    const auto inverse = (moments[1] + eps - 2 * spread * pull[1] - pull[0].square()).rsqrt();
    const auto scale = weight * inverse;
    const auto centred = x - along_channels(moments[0] - pull[0], x);
    const auto of_bias = gradient.sum(value_axes(x), false, weight.scalar_type());
    const auto of_weight = (gradient * centred).sum(value_axes(x)) * inverse;
    const auto of_spread = scale * inverse * of_weight;
    const auto of_pull = at::stack({scale * of_bias + pull[0] * of_spread, spread * of_spread});
    return {(gradient * along_channels(scale, x)).to(x.scalar_type()),
            of_weight,
            of_bias,
            of_pull,
            {},
            {}};
  }
};

}  // namespace

at::Tensor normalize(const at::Tensor& x, const Moments& moments, const at::Tensor& weight,
                     const at::Tensor& bias, double eps, const std::optional<std::string>& name) {
  const auto options = moments.values.options();
  const auto scale = weight.defined() ? weight.to(options) : at::ones({x.size(1)}, options);
  const auto shift = bias.defined() ? bias.to(options) : at::zeros({x.size(1)}, options);
  // The kernels refuse an empty shard, which must still take part in the backward pass.
  const bool empty = x.numel() == 0;
  at::Tensor pull;
  if (torch::autograd::compute_requires_grad(x)) {
    pull = empty ? x.sum(value_axes(x)).to(options).expand({2, x.size(1)})
                 : Pull::apply(x, moments, eps);
    if (name) pull = known_sum(*name, pull);
  }
  if (empty) {
    const auto all = scale + shift + (pull.defined() ? zeroed(pull)[0] : shift);
    return (x * along_channels(all, x)).to(x.scalar_type());
  }
  return pull.defined() ? PulledNorm::apply(x, scale, shift, pull, moments, eps)
                        : std::get<0>(fixed_norm(x, scale, shift, moments.values, eps));
}

}  // namespace tutti::dp::internal
