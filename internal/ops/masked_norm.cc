#include "tutti/internal/ops/masked_norm.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

namespace tutti::ops {
namespace {

// Not a product, since padding may hold NaN.
at::Tensor valid_rows(const at::Tensor& x, const at::Tensor& padding) {
  return x.masked_fill(padding.unsqueeze(1), 0);
}

MaskedRows checked(const at::Tensor& x, const MaskedRows& rows) {
  TORCH_INTERNAL_ASSERT(x.dim() == 2 && rows.padding.sizes() == x.sizes().slice(0, 1) &&
                        rows.moments.sizes() == at::IntArrayRef({3, x.size(1)}));
  return {rows.padding.contiguous(), rows.moments.contiguous(), rows.eps};
}

}  // namespace

at::Tensor masked_moments(const at::Tensor& x, const at::Tensor& padding) {
  TORCH_INTERNAL_ASSERT(x.dim() == 2 && padding.sizes() == x.sizes().slice(0, 1));
  if (const auto* kernel = Backend<MaskedMomentsKernel>::choose({x})) {
    return kernel->measure(x.detach().contiguous(), padding.contiguous());
  }
  const at::Tensor wide = x.detach().to(at::promote_types(x.scalar_type(), at::kFloat));
  const at::Tensor count = padding.logical_not().sum(wide.scalar_type());
  const auto average = [&](const at::Tensor& values) {
    return valid_rows(values, padding).sum(0) / count.clamp_min(1);
  };
  const at::Tensor mean = average(wide);
  return at::stack({mean, average((wide - mean).square()), count.expand_as(mean)});
}

Tensors MomentPull::reference(const Tensors& in) const {
  const at::Tensor gaps = valid_rows(in[0] - moments[0], padding);
  const at::Tensor sums =
      at::stack({gaps.sum(0), gaps.square().sum(0) / (2 * (moments[1] + eps).sqrt())});
  return {(sums.detach() - sums) / moments[2].clamp_min(1)};
}

Tensors MaskedNorm::reference(const Tensors& in) const {
  at::Tensor mean = moments[0], variance = moments[1] + eps;
  if (const at::Tensor& pull = in[kPull]; pull.defined()) {
    mean = mean - pull[0];
    variance = variance - 2 * variance.sqrt() * pull[1] - pull[0].square();
  }
  const at::Tensor gaps = valid_rows(in[kX] - mean, padding);
  return {valid_rows(gaps * (in[kWeight] * variance.rsqrt()) + in[kBias], padding)
              .to(in[kX].scalar_type())};
}

at::Tensor moment_pull(const at::Tensor& x, const MaskedRows& rows) {
  return run_fused(MomentPull{checked(x, rows)}, {x})[0];
}

at::Tensor masked_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       const at::Tensor& pull, const MaskedRows& rows) {
  TORCH_CHECK_VALUE(weight.sizes() == x.sizes().slice(1) && bias.sizes() == weight.sizes(),
                    "masked_norm: the weight ", weight.sizes(), " and the bias ", bias.sizes(),
                    " do not fit ", x.sizes());
  return run_fused(MaskedNorm{checked(x, rows)}, {x, weight, bias, pull})[0];
}

bool has_masked_norm_kernels(at::TensorList tensors) {
  return Backend<FusedKernel<MaskedNorm>>::choose(tensors) != nullptr;
}

}  // namespace tutti::ops
