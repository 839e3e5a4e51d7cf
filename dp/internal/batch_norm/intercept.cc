// Catches LibTorch's own normalisation operators while a BatchNormScope lives, so that an
// unmodified model follows Options::batch_norm.

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <optional>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/dp/internal/workers/tape.h"
#include "tutti/internal/base/key_claim.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

using MaybeTensor = std::optional<at::Tensor>;

NormArguments bundle(const at::Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias,
                     const MaybeTensor& mean, const MaybeTensor& variance, double momentum,
                     double eps) {
  const at::Tensor none;
  return {input,
          weight.value_or(none),
          bias.value_or(none),
          mean.value_or(none),
          variance.value_or(none),
          momentum,
          eps};
}

// Runs a stock kernel on the shard alone. With a momentum of 1, it leaves the shard's statistics in
// the stand-ins for the running ones.
template <class Kernel>
at::Tensor on_shard(const NormArguments& a, bool instance, bool cudnn, const Kernel& kernel) {
  const auto mean = at::zeros_like(a.running_mean);
  const auto variance = at::zeros_like(a.running_var);
  auto output = kernel(a.input, a.weight, a.bias, mean, variance, true, 1.0, a.eps, cudnn);
  const base_internal::NoAutocast no_autocast;
  const auto dtype = at::promote_types(mean.scalar_type(), at::kFloat);
  const int64_t count = instance ? a.input.size(0) : a.input.numel() / a.input.size(1);
  auto spread = variance.to(dtype);
  if (!instance) {
    spread = count > 1 ? spread * (1 - 1 / static_cast<double>(count)) : at::zeros_like(spread);
  }
  BatchNormScope::current()->defer(a, {at::stack({mean.to(dtype), spread}), count}, instance);
  return output;
}

// The stock kernels write their running statistics without saying so.
void tell_tape(const NormArguments& a) {
  if (!Tape::current() || !has_running_statistics(a)) return;
  Tape::current()->before_write(a.running_mean, /*reads=*/true);
  Tape::current()->before_write(a.running_var, /*reads=*/true);
}

bool is_well_formed(const NormArguments& a) {
  return a.input.dim() >= 2 &&
         std::ranges::all_of(
             std::array{a.weight, a.bias, a.running_mean, a.running_var},
             [&](const at::Tensor& t) { return !t.defined() || t.numel() == a.input.size(1); });
}

at::Tensor intercept_batch_norm(const at::Tensor& input, const MaybeTensor& weight,
                                const MaybeTensor& bias, const MaybeTensor& mean,
                                const MaybeTensor& variance, bool training, double momentum,
                                double eps, bool cudnn) {
  const c10::impl::ExcludeDispatchKeyGuard once(kInterceptKey);
  BatchNormScope* scope = BatchNormScope::current();
  const auto arguments = bundle(input, weight, bias, mean, variance, momentum, eps);
  training = training || (scope && scope->disguise().unmask(arguments.running_mean));
  if (training) tell_tape(arguments);
  // The stock kernel has the words for malformed arguments.
  if (scope && training && is_well_formed(arguments)) {
    if (scope->rule() == BatchNorm::kWholeBatch) return train_batch_norm(arguments);
    if (has_running_statistics(arguments) && input.numel() > 0)
      return on_shard(arguments, false, cudnn, at::batch_norm);
  }
  return at::batch_norm(input, weight, bias, mean, variance, training, momentum, eps, cudnn);
}

// It calls batch_norm on a reshaped input, which must stay within the shard.
at::Tensor intercept_instance_norm(const at::Tensor& input, const MaybeTensor& weight,
                                   const MaybeTensor& bias, const MaybeTensor& mean,
                                   const MaybeTensor& variance, bool use_input, double momentum,
                                   double eps, bool cudnn) {
  const c10::impl::ExcludeDispatchKeyGuard once(kInterceptKey);
  BatchNormScope* scope = BatchNormScope::current();
  const auto arguments = bundle(input, weight, bias, mean, variance, momentum, eps);
  if (use_input) tell_tape(arguments);
  if (scope && use_input && has_running_statistics(arguments) && input.numel() > 0) {
    return on_shard(arguments, true, cudnn, at::instance_norm);
  }
  return at::instance_norm(input, weight, bias, mean, variance, use_input, momentum, eps, cudnn);
}

// What TorchScript's optimiser makes of batch_norm. Its gradient is computed out of our sight.
auto intercept_optimized_batch_norm(const at::Tensor& input, const MaybeTensor& weight,
                                    const MaybeTensor& bias, const MaybeTensor& mean,
                                    const MaybeTensor& variance, bool training, double momentum,
                                    double eps, bool cudnn) {
  if (training && BatchNormScope::current()) {
    throw Refusal("an optimised TorchScript graph",
                  "a TorchScript function was optimised before this call, so its BatchNorm would "
                  "see only one shard. Call it as a method of a module, or load it again");
  }
  const c10::impl::ExcludeDispatchKeyGuard once(kInterceptKey);
  return at::_batch_norm_impl_index(input, weight, bias, mean, variance, training, momentum, eps,
                                    cudnn);
}

void add_norms(torch::Library& library) {
  library.impl("batch_norm", TORCH_FN(intercept_batch_norm));
  library.impl("_batch_norm_impl_index", TORCH_FN(intercept_optimized_batch_norm));
  library.impl("instance_norm", TORCH_FN(intercept_instance_norm));
}

[[maybe_unused]] const bool norms_added = (intercept_claim().add(add_norms), true);

}  // namespace

void link_stock_norms() {}

}  // namespace tutti::dp::internal
