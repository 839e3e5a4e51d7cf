#include "tutti/dp/internal/check/outcome.h"

#include <ATen/Functions.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace tutti::dp::internal {
namespace {

constexpr int64_t kMostOfGradient = 1 << 14;
constexpr int64_t kMostOfOthers = 1 << 18;

double norm_of(const at::Tensor& values) {
  double sum = 0;
  const double* data = values.data_ptr<double>();
  for (int64_t i = 0, count = values.numel(); i < count; ++i)
    sum += std::isfinite(data[i]) ? data[i] * data[i] : 0;
  return std::sqrt(sum);
}

}  // namespace

at::Tensor corner_of(const at::Tensor& tensor, int64_t elements) {
  const at::DisableRecordFunctionGuard unseen;
  at::Tensor part = tensor.layout() == at::kStrided ? tensor.detach() : tensor.detach().to_dense();
  while (part.numel() > elements) {
    const at::IntArrayRef sizes = part.sizes();
    const auto longest = std::ranges::max_element(sizes);
    part = part.narrow(longest - sizes.begin(), 0, *longest / 2);
  }
  if (part.is_complex()) part = at::view_as_real(part.resolve_conj());
  return part.cpu().to(at::kDouble, /*non_blocking=*/false, /*copy=*/true,
                       at::MemoryFormat::Contiguous);
}

double distance(const at::Tensor& a, const at::Tensor& b, std::optional<double> fill) {
  if (a.dim() != b.dim()) return kInfinity;
  at::Tensor first = a;
  at::Tensor second = b;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.size(dim) == b.size(dim)) continue;
    const int64_t both = std::min(a.size(dim), b.size(dim));
    first = first.narrow(dim, 0, both).contiguous();
    second = second.narrow(dim, 0, both).contiguous();
  }
  const double* x = first.data_ptr<double>();
  const double* y = second.data_ptr<double>();
  double sum = 0;
  for (int64_t i = 0, count = first.numel(); i < count; ++i) {
    if (y[i] == fill || (fill && std::isnan(*fill) && std::isnan(y[i]))) continue;
    if (std::isfinite(x[i]) != std::isfinite(y[i])) return std::numeric_limits<double>::quiet_NaN();
    if (std::isfinite(x[i])) sum += (x[i] - y[i]) * (x[i] - y[i]);
  }
  return std::sqrt(sum);
}

Observed::Observed(Kind kind, std::string name, const at::Tensor& tensor,
                   std::optional<double> fill)
    : kind(kind), name(std::move(name)), fill(fill) {
  if (!tensor.defined()) return;
  values = corner_of(tensor, kind == Kind::kGradient ? kMostOfGradient : kMostOfOthers);
  shape = tensor.sizes().vec();
  step = rounding_step(tensor.scalar_type());
  norm = norm_of(values);
}

double Observed::distance_to(const Observed& other) const {
  if (!values.defined() || !other.values.defined()) return norm + other.norm;
  if (shape != other.shape && !other.fill) return kInfinity;
  return distance(values, other.values, other.fill);
}

const Observed* Outcome::find(const std::string& name) const {
  const auto found = std::ranges::find(values, name, &Observed::name);
  return found == values.end() ? nullptr : &*found;
}

}  // namespace tutti::dp::internal
