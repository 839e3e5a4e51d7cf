#include "tutti/dp/internal/checkpoint/sample.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/dp/internal/tensors/rounding.h"
#include "tutti/dp/internal/workers/rehearsal.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::internal {
namespace {

constexpr int64_t kSampledValues = 256;

at::Tensor spread_values(const at::Tensor& output) {
  const auto values = output.is_complex() ? at::view_as_real(output.resolve_conj()) : output;
  // A step that shares no factor with any axis does not stay in one column.
  int64_t step = 1 + values.numel() / kSampledValues;
  while (std::gcd(step, values.numel()) > 1) ++step;
  return values.take(at::arange(0, values.numel(), step, values.options().dtype(at::kLong)));
}

bool values_differ(const at::Tensor& first, const at::Tensor& second, double tolerance) {
  // Other shapes have an error of their own.
  if (first.numel() != second.numel()) return false;
  const auto wide_first = first.to(at::kDouble);
  const auto wide_second = second.to(at::kDouble);
  const double* a = wide_first.data_ptr<double>();
  const double* b = wide_second.data_ptr<double>();
  const int64_t count = first.numel();
  // A sum rounds by the size of its terms, for which the typical value stands. A few values can
  // all be near zero by chance.
  double typical = 0;
  for (int64_t i = 0; i < count; ++i)
    typical += std::isfinite(a[i]) ? std::abs(a[i]) / static_cast<double>(count) : 0;
  if (count < 8) typical = std::max(typical, 1.0);
  int64_t changed = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::abs(a[i] - b[i]) > tolerance * (std::abs(a[i]) + typical)) ++changed;
  }
  // Rounding can tip a comparison, and so move a few values far.
  return changed > count / 16;
}

bool runs_differ(const OutputSample& first, const OutputSample& second) {
  return first.values.size() == second.values.size() &&
         !std::ranges::equal(first.values, second.values,
                             [&](const Readback& a, const Readback& b) {
                               return !values_differ(a.get(), b.get(), first.tolerance);
                             });
}

bool has_arrived(const OutputSample& sample) {
  return std::ranges::all_of(sample.values,
                             [](const Readback& each) { return each.get().defined(); });
}

}  // namespace

OutputSample::OutputSample(const std::vector<at::Tensor>& outputs,
                           const std::vector<base_internal::NodePtr>& nodes) {
  const base_internal::NoAutocast no_autocast;
  double spacing = 0;
  for (const auto& output : outputs) {
    if (!is_dense(output) || !output.requires_grad() || output.is_meta()) continue;
    if (output.numel() == 0 || rounding_step(output.scalar_type()) == 0) continue;
    spacing = std::max(spacing, rounding_step(output.scalar_type()));
    values.emplace_back(spread_values(output.detach()));
  }
  for (const auto& node : nodes) {
    for (uint32_t i = 0; i < node->num_inputs(); ++i)
      spacing = std::max(spacing, rounding_step(node->input_metadata(i).dtype().toScalarType()));
  }
  tolerance = std::sqrt(spacing);
}

void compare_runs(std::shared_ptr<const OutputSample> first,
                  std::shared_ptr<const OutputSample> second) {
  // The self-check disturbs results on purpose.
  if (Rehearsal::current()) return;
  using Sample = std::shared_ptr<const OutputSample>;
  static std::mutex mutex;
  // Never destroyed, since its events must not be freed after their device's runtime.
  static auto& pending = *new std::deque<std::pair<Sample, Sample>>;
  const std::lock_guard lock(mutex);
  pending.emplace_back(std::move(first), std::move(second));
  for (; !pending.empty(); pending.pop_front()) {
    const auto& [before, after] = pending.front();
    if (!has_arrived(*before) || !has_arrived(*after)) return;
    if (!runs_differ(*before, *after)) continue;
    pending.clear();
    throw std::logic_error(
        "the function of dp::checkpoint gave other values when a backward pass ran it again, so "
        "its gradients are wrong. A member, a weight or a captured value that it reads has changed "
        "since the call. Make that change after the backward pass, or pass the value to "
        "dp::checkpoint as an argument");
  }
}

}  // namespace tutti::dp::internal
