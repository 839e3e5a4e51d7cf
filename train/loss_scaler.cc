#include "tutti/train/loss_scaler.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "tutti/dp/models/gradients.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::train {
namespace {

// A scale that reached zero or infinity could never come back.
constexpr double kLeastScale = 0x1p-24;
constexpr double kMostScale = 0x1p64;

// The real numbers of the gradients that this rank keeps, in lists of one device and type.
auto gradient_lists(const std::vector<at::Tensor>& parameters, const dp::ProcessGroup& group) {
  std::map<std::tuple<c10::DeviceType, c10::DeviceIndex, at::ScalarType>, std::vector<at::Tensor>>
      lists;
  std::unordered_set<const void*> seen;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined() || !seen.insert(gradient.unsafeGetTensorImpl()).second) continue;
    if (dp::models::is_kept_elsewhere(gradient)) {
      base_internal::require(group.size() > 1, "the gradients are divided among ranks, so ",
                             "train::LossScaler needs their group as its second argument");
      continue;
    }
    // Adding up repeated rows may overflow too.
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    at::Tensor values = gradient.layout() == at::kStrided ? gradient : gradient.values();
    if (values.is_complex()) values = at::view_as_real(values);
    lists[{values.device().type(), values.device().index(), values.scalar_type()}].push_back(
        values);
  }
  return lists;
}

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options, dp::ProcessGroup group)
    : options_(options), group_(std::move(group)), scale_(options.initial_scale) {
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

bool LossScaler::unscale(const std::vector<at::Tensor>& parameters) {
  const c10::AutoGradMode no_grad(false);
  const base_internal::NoAutocast no_autocast;
  std::vector<at::Tensor> overflows;
  for (const auto& [kind, list] : gradient_lists(parameters, group_)) {
    const auto floats = list[0].options().dtype(at::kFloat);
    at::Tensor& overflow = overflows.emplace_back(at::zeros({1}, floats));
    at::_amp_foreach_non_finite_check_and_unscale_(list, overflow,
                                                   at::full({1}, 1 / scale_, floats));
    // The kernel looks before it multiplies, and a factor above 1 may overflow.
    if (scale_ < 1)
      at::_amp_foreach_non_finite_check_and_unscale_(list, overflow, at::ones({1}, floats));
  }
  const bool finite_here = std::ranges::none_of(overflows, &at::Tensor::is_nonzero);
  const bool finite = std::ranges::all_of(group_.all_gather(finite_here ? "" : "overflow"),
                                          [](const std::string& word) { return word.empty(); });
  good_steps_ = finite ? good_steps_ + 1 : 0;
  if (!finite) scale_ = std::max(scale_ * options_.backoff_factor, kLeastScale);
  if (good_steps_ >= options_.growth_interval) {
    scale_ = std::min(scale_ * options_.growth_factor, kMostScale);
    good_steps_ = 0;
  }
  return finite;
}

}  // namespace tutti::train
