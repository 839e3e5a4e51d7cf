#include "tutti/dp/transfer/loss.h"

#include <ATen/Functions.h>

#include <cmath>
#include <stdexcept>

#include "tutti/internal/base/require.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp {

using transport_internal::move_to;

at::Tensor Loss::mean() const {
  const auto& total = count.tensor();
  if (total.defined()) {
    const auto some = move_to(total, sum.device()).gt(0);
    const auto divisor = at::where(some, move_to(total, sum.device()), 1);
    return at::where(some, sum.div(divisor), 0)
        .to(sum.is_floating_point() ? sum.scalar_type() : at::kFloat);
  }
  if (count.number() > 0) return sum.div(count.number());
  return at::where(at::zeros_like(sum, at::kBool), sum.div(1.0), 0);
}

bool internal::is_stated(const Count& count) { return count.stated_; }

at::Tensor internal::mean_for_caller(const Loss& loss) {
  base_internal::require(
      is_stated(loss.count),
      "a dp::Loss has no count. Return dp::Loss{sum, count}, or dp::sum for a total");
  return loss.mean();
}

Loss internal::checked(const Loss& loss) {
  if (!loss.sum.defined() || loss.sum.numel() != 1) {
    throw std::invalid_argument(
        c10::str("dp::Loss::sum must hold one value, but is ",
                 loss.sum.defined() ? c10::str("of shape ", loss.sum.sizes()) : "undefined",
                 "; call .sum()"));
  }
  Loss result{.sum = loss.sum.dim() == 0 ? loss.sum : loss.sum.reshape({}), .count = loss.count};
  // Sums of 16-bit sums would stall or overflow.
  if (c10::isReducedFloatingType(result.sum.scalar_type())) result.sum = result.sum.to(at::kFloat);
  if (const auto& count = loss.count.tensor(); count.defined()) {
    base_internal::require(
        !count.requires_grad(),
        "dp::Loss::count is not differentiated, but requires a gradient. detach() it, or divide "
        "the sum by dp::all_reduce of it");
    base_internal::require(count.numel() == 1,
                           "dp::Loss::count must hold one value, but is of shape ", count.sizes(),
                           "; call .sum()");
    result.count = count.is_cpu() ? Count(count.item<double>())
                                  : Count(count.detach().reshape({}).to(at::kDouble));
  }
  const double number = result.count.number();
  base_internal::require(number >= 0 && std::isfinite(number),
                         "dp::Loss::count must be finite and not negative, but is ", number);
  return result;
}

at::Tensor internal::as_tensor(const Count& count) {
  return count.tensor().defined() ? count.tensor() : at::full({}, count.number(), at::kDouble);
}

Loss internal::add(const Loss& total, const Loss& part, c10::Device device) {
  Loss result{.sum = move_to(part.sum, device),
              .count = total.count.number() + part.count.number()};
  if (total.sum.defined()) result.sum = total.sum.add(result.sum);
  if (!is_stated(total.count) && !is_stated(part.count)) result.count = Count();
  auto count = move_to(part.count.tensor(), device);
  if (const auto& before = total.count.tensor(); before.defined()) {
    count = count.defined() ? before.add(count) : before;
  }
  if (count.defined())
    result.count = result.count.number() == 0 ? count : count.add(result.count.number());
  return result;
}

}  // namespace tutti::dp
