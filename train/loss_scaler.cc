#include "tutti/train/loss_scaler.h"

#include <ATen/Functions.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "tutti/dp/models/steps.h"
#include "tutti/internal/base/key_claim.h"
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

base_internal::KeyClaim watch_statistics(c10::DispatchKey key) {
  return {key, "restore running statistics after a step that train::LossScaler skips",
          [](torch::Library& library) {
            for (const char* name : {"batch_norm", "instance_norm"})
              library.impl(name, torch::CppFunction::makeFromBoxedFunction<&note_statistics>());
          }};
}

const auto& statistics_claims() {
  static const std::array claims = {watch_statistics(c10::DispatchKey::AutocastCPU),
                                    watch_statistics(c10::DispatchKey::AutocastCUDA),
                                    watch_statistics(c10::DispatchKey::AutocastPrivateUse1)};
  return claims;
}

// At the start, since no other thread is in the dispatcher then.
[[maybe_unused]] const auto& watched_from_start = statistics_claims();

// A tensor without a grad_fn has no use for its output's number. Every zero_grad() resets that, and
// adding to the gradient does not. So it can mark an unscaled gradient, with its version then.
uint32_t mark_for(const at::Tensor& gradient) { return gradient._version() % 0xffffff + 1; }
void mark_as_unscaled(const at::Tensor& gradient) {
  if (!gradient.grad_fn() && !gradient.is_inference())
    torch::autograd::impl::set_gradient_edge(gradient, {nullptr, mark_for(gradient)});
}
bool was_unscaled(const at::Tensor& gradient) {
  return !gradient.grad_fn() && gradient.output_nr() > 0;
}
bool is_as_unscaled(const at::Tensor& gradient) {
  return was_unscaled(gradient) && gradient.output_nr() == mark_for(gradient);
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
    if (gradient.is_sparse() && !gradient.is_coalesced()) gradient.copy_(gradient.coalesce());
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
    if (is_as_unscaled(gradient)) continue;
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

// A few of its values, which show a step of stock SGD although that changes no version.
at::Tensor sample_of(const at::Tensor& parameter) {
  const int64_t count = std::min<int64_t>(parameter.numel(), 64);
  if (parameter.layout() != at::kStrided || !parameter.is_non_overlapping_and_dense() || count == 0)
    return at::empty({0}, parameter.options().layout(at::kStrided));
  return parameter.as_strided({count}, {1},
                              parameter.storage_offset() + (parameter.numel() - count) / 2);
}

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options, dp::ProcessGroup group)
    : options_(options),
      group_(std::move(group)),
      scale_(options.initial_scale),
      journal_(dp::models::BufferJournal::open()) {
  for (const auto& claim : statistics_claims()) claim.check();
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

bool LossScaler::would_unscale_twice(const std::vector<at::Tensor>& parameters,
                                     const std::vector<at::Tensor>& gradients) const {
  if (std::ranges::none_of(gradients, was_unscaled)) return false;
  // Beside fresh ones, such a gradient may be one that the loop does not use, as in a GAN. Then a
  // step of any parameter excuses it.
  const bool only_these = std::ranges::all_of(gradients, was_unscaled);
  std::unordered_set<const void*> listed;
  for (const at::Tensor& parameter : parameters) listed.insert(parameter.unsafeGetTensorImpl());
  std::vector<const Unscaled*> judged;
  for (const Unscaled& each : last_) {
    if (!only_these || listed.contains(each.parameter.unsafeGetTensorImpl()))
      judged.push_back(&each);
  }
  const auto has_new_version = [](const Unscaled* each) {
    return each->parameter._version() != each->version;
  };
  const auto has_new_values = [](const Unscaled* each) {
    const at::Tensor sample = sample_of(each->parameter);
    return !sample.options().type_equal(each->sample.options()) || !sample.equal(each->sample);
  };
  return !judged.empty() && std::ranges::none_of(judged, has_new_version) &&
         std::ranges::none_of(judged, has_new_values);
}

void LossScaler::remember(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> views, copies;
  for (const at::Tensor& parameter : parameters) {
    copies.push_back(at::empty_like(views.emplace_back(sample_of(parameter))));
    last_.push_back({parameter, parameter._version(), copies.back()});
  }
  if (!views.empty()) at::_foreach_copy_(copies, views);
}

bool LossScaler::unscale(const std::vector<at::Tensor>& parameters) {
  const c10::AutoGradMode no_grad(false);
  const base_internal::NoAutocast no_autocast;
  const std::vector<at::Tensor> gradients = own_gradients(parameters, group_);
  const std::vector<std::string> words =
      group_.all_gather(would_unscale_twice(parameters, gradients) ? "twice"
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
  last_.clear();
  if (finite) {
    std::ranges::for_each(gradients, mark_as_unscaled);
    remember(parameters);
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
