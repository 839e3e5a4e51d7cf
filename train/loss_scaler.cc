#include "tutti/train/loss_scaler.h"

#include <ATen/Functions.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "tutti/dp/models/steps.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::train {
namespace {

// A scale that reached zero or infinity could never come back.
constexpr double kLeastScale = 0x1p-24;
constexpr double kMostScale = 0x1p64;

// A wrapper notes its model's buffers. Without one, the running statistics are found here.
void note_statistics(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack* stack) {
  // Both operators start with: input, weight, bias, mean, variance, whether they train.
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (arguments[5].toBool() && arguments[3].isTensor() && arguments[4].isTensor()) {
    dp::models::BufferJournal::note({arguments[3].toTensor(), arguments[4].toTensor()},
                                    {arguments[1].toOptional<at::Tensor>().value_or(at::Tensor())});
  }
  op.redispatchBoxed(keys - c10::autocast_dispatch_keyset, stack);
}

void watch_statistics(torch::Library& library) {
  for (const char* name : {"batch_norm", "instance_norm"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&note_statistics>());
}

// Those that this rank keeps, each once.
std::vector<at::Tensor> own_gradients(const std::vector<at::Tensor>& parameters,
                                      const dp::ProcessGroup& group) {
  std::vector<at::Tensor> gradients;
  std::unordered_set<const void*> seen;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    base_internal::require(
        c10::toRealValueType(gradient.scalar_type()) != at::kHalf,
        "train::LossScaler cannot unscale the gradients of float16 weights, since small ones "
        "would ",
        "become zero. Keep the weights in float32, and compute in float16 with train::Autocast");
    if (dp::models::is_kept_elsewhere(gradient)) {
      base_internal::require(group.size() > 1, "the gradients are divided among ranks, so ",
                             "train::LossScaler needs their group as its second argument");
      continue;
    }
    // Adding up repeated rows may overflow too.
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    if (seen.insert(gradient.unsafeGetTensorImpl()).second) gradients.push_back(gradient);
  }
  return gradients;
}

// Returns a tensor on their device that is not zero if a result is not finite.
at::Tensor multiply(const std::vector<at::Tensor>& alike, double factor) {
  // The fused kernel lacks this type on CUDA.
  if (alike[0].scalar_type() == at::kBFloat16) {
    at::_foreach_mul_(alike, factor);
    return at::stack(at::_foreach_norm(alike, INFINITY)).isfinite().logical_not().any();
  }
  const auto floats = alike[0].options().dtype(at::kFloat);
  at::Tensor overflow = at::zeros({1}, floats);
  at::_amp_foreach_non_finite_check_and_unscale_(alike, overflow, at::full({1}, factor, floats));
  // The kernel looks before it multiplies, and a factor above 1 may overflow.
  if (factor > 1)
    at::_amp_foreach_non_finite_check_and_unscale_(alike, overflow, at::ones({1}, floats));
  return overflow;
}

bool stay_finite_times(const std::vector<at::Tensor>& gradients, double factor) {
  std::map<std::tuple<c10::DeviceType, c10::DeviceIndex, at::ScalarType>, std::vector<at::Tensor>>
      lists;
  for (const at::Tensor& gradient : gradients) {
    at::Tensor values = gradient.layout() == at::kStrided ? gradient : gradient.values();
    if (values.is_complex()) values = at::view_as_real(values);
    if (values.numel() == 0) continue;
    lists[{values.device().type(), values.device().index(), values.scalar_type()}].push_back(
        values);
  }
  std::vector<at::Tensor> overflows;
  for (const auto& [kind, list] : lists) overflows.push_back(multiply(list, factor));
  return std::ranges::none_of(overflows, &at::Tensor::is_nonzero);
}

// A tensor without a grad_fn has no use for its output's number. Every zero_grad() resets that,
// and adding to the gradient does not.
void mark_as_unscaled(const at::Tensor& gradient) {
  if (!gradient.grad_fn() && !gradient.is_inference())
    torch::autograd::impl::set_gradient_edge(gradient, {nullptr, 1});
}
bool is_marked_as_unscaled(const at::Tensor& gradient) {
  return !gradient.grad_fn() && gradient.output_nr() == 1;
}

// A few values of each. They show a step of stock SGD, which changes no version.
at::Tensor sample_of(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.layout() != at::kStrided || !parameter.is_non_overlapping_and_dense() ||
        parameter.device() != parameters[0].device()) {
      continue;
    }
    const int64_t count = std::min<int64_t>(parameter.numel(), 64);
    if (count > 0) parts.push_back(parameter.as_strided({count}, {parameter.numel() / count}));
  }
  return parts.empty() ? at::empty({0}) : at::cat(parts);
}

int64_t version_of(const std::vector<at::Tensor>& parameters) {
  int64_t sum = 0;
  for (const at::Tensor& parameter : parameters) sum += parameter._version();
  return sum;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutocastCPU, library) { watch_statistics(library); }
TORCH_LIBRARY_IMPL(aten, AutocastCUDA, library) { watch_statistics(library); }
TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) { watch_statistics(library); }

LossScaler::LossScaler(const LossScalerOptions& options, dp::ProcessGroup group)
    : options_(options),
      group_(std::move(group)),
      scale_(options.initial_scale),
      journal_(dp::models::BufferJournal::open()) {
  using base_internal::require;
  require(scale_ >= kLeastScale && scale_ <= kMostScale,
          "LossScalerOptions::initial_scale must be from 2^-24 to 2^64, not ", scale_);
  require(options.growth_factor >= 1, "LossScalerOptions::growth_factor must be at least 1, not ",
          options.growth_factor);
  require(options.backoff_factor > 0 && options.backoff_factor <= 1,
          "LossScalerOptions::backoff_factor must be above 0 and at most 1, not ",
          options.backoff_factor);
  require(options.growth_interval > 0, "LossScalerOptions::growth_interval must be positive, not ",
          options.growth_interval);
}

// After a step, such a gradient is one that its loop does not use, as a critic's in a GAN.
bool LossScaler::would_unscale_twice(const std::vector<at::Tensor>& gradients) const {
  if (last_.parameters.empty() || std::ranges::none_of(gradients, is_marked_as_unscaled) ||
      version_of(last_.parameters) != last_.version) {
    return false;
  }
  const at::Tensor sample = sample_of(last_.parameters);
  return sample.options().type_equal(last_.sample.options()) && sample.equal(last_.sample);
}

bool LossScaler::unscale(const std::vector<at::Tensor>& parameters) {
  const c10::AutoGradMode no_grad(false);
  const base_internal::NoAutocast no_autocast;
  const std::vector<at::Tensor> gradients = own_gradients(parameters, group_);
  const std::vector<std::string> words =
      group_.all_gather(would_unscale_twice(gradients)             ? "twice"
                        : stay_finite_times(gradients, 1 / scale_) ? ""
                                                                   : "overflow");
  if (std::ranges::count(words, "twice") > 0) {
    throw std::logic_error(
        "train::LossScaler::unscale would divide a gradient twice. Call it once a step, after the "
        "last backward pass and with the parameters of all optimizers, and call zero_grad() before "
        "the next step");
  }
  const bool finite = std::ranges::all_of(words, &std::string::empty);
  journal_->settle(/*take_back=*/!finite);
  last_ = {};
  if (finite) {
    std::ranges::for_each(gradients, mark_as_unscaled);
    last_ = {parameters, version_of(parameters), sample_of(parameters)};
  }
  good_steps_ = finite ? good_steps_ + 1 : 0;
  if (!finite) scale_ = std::max(scale_ * options_.backoff_factor, kLeastScale);
  if (good_steps_ >= options_.growth_interval) {
    scale_ = std::min(scale_ * options_.growth_factor, kMostScale);
    good_steps_ = 0;
  }
  return finite;
}

}  // namespace tutti::train
