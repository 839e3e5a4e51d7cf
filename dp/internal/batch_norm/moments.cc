#include "tutti/dp/internal/batch_norm/moments.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <numeric>

#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

at::Tensor widened(const at::Tensor& x) {
  return x.detach().to(at::promote_types(x.scalar_type(), at::kFloat));
}

// Three launches, where weighted_pool takes eight.
Moments pool_two(const Moments& a, const Moments& b) {
  const double share = static_cast<double>(b.count) / static_cast<double>(a.count + b.count);
  const Moments both{at::lerp(a.values, b.values, share), a.count + b.count};
  const auto gap = b.mean() - a.mean();
  both.variance().addcmul_(gap, gap, share * (1 - share));
  return both;
}

// The mean and variance, from rows [parts, 2 or 3, C] and their shares of the values.
std::vector<at::Tensor> weighted_pool(const at::Tensor& rows, const at::Tensor& shares) {
  const auto means = rows.select(1, 0);
  const auto mean = (means * shares).sum(0);
  const auto gaps = means - mean;
  return {mean, (at::addcmul(rows.select(1, 1), gaps, gaps) * shares).sum(0)};
}

}  // namespace

at::Tensor Moments::per_value(const at::Tensor& tensor, double factor) const {
  return count == kOnDevice ? tensor * (factor / values[2].clamp_min(1))
                            : tensor * (factor / static_cast<double>(std::max<int64_t>(count, 1)));
}

std::vector<int64_t> value_axes(const at::Tensor& x) {
  std::vector<int64_t> axes(x.dim() - 1);
  std::iota(axes.begin() + 1, axes.end(), 2);
  return axes;
}

at::Tensor along_channels(const at::Tensor& tensor, const at::Tensor& x) {
  std::vector<int64_t> shape(x.dim() - 1, 1);
  shape[0] = x.size(1);
  return tensor.reshape(shape);
}

Moments moments_of(const at::Tensor& x) {
  const auto values = widened(x);
  if (x.numel() == 0) return {at::zeros({2, x.size(1)}, values.options()), 0};
  const auto [mean, variance] = at::batch_norm_update_stats(values, {}, {}, /*momentum=*/0);
  return {at::stack({mean, variance}), x.numel() / x.size(1)};
}

Moments masked_moments_of(const at::Tensor& x, const at::Tensor& valid) {
  if (!valid.defined()) {
    const auto [values, count] = moments_of(x);
    return {at::constant_pad_nd(values, {0, 0, 0, 1}, count), Moments::kOnDevice};
  }
  const auto values = widened(x);
  const auto count = valid.sum(values.scalar_type());
  const auto divisor = count.clamp_min(1);
  const auto mean = values.sum(value_axes(x)) / divisor;
  const auto gaps = at::where(valid, values - along_channels(mean, x), 0);
  return {at::stack({mean, (gaps * gaps).sum(value_axes(x)) / divisor, count.expand_as(mean)}),
          Moments::kOnDevice};
}

Moments pool(const std::vector<Moments>& parts) {
  auto filled = parts;
  std::erase_if(filled, [](const Moments& part) { return part.count == 0; });
  if (filled.size() < 2) return filled.empty() ? parts[0] : filled[0];
  const bool on_device = filled[0].count == Moments::kOnDevice;
  if (filled.size() == 2 && !on_device) return pool_two(filled[0], filled[1]);

  std::vector<at::Tensor> values;
  std::vector<double> counts;
  for (const Moments& part : filled) {
    values.push_back(part.values);
    counts.push_back(static_cast<double>(part.count));
  }
  const auto rows = at::stack(values);
  if (on_device) {
    const auto total = rows.select(1, 2).sum(0);
    const auto pooled = weighted_pool(rows, rows.select(1, 2) / total.clamp_min(1));
    return {at::stack({pooled[0], pooled[1], total}), Moments::kOnDevice};
  }
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  const auto shares = (at::tensor(counts) / total).to(rows.scalar_type()).unsqueeze(1);
  return {at::stack(weighted_pool(rows, transport_internal::move_to(shares, rows.device()))),
          static_cast<int64_t>(total)};
}

Moments pool_members(const std::string& name, const Moments& own) {
  const auto [values, count] =
      fold_as(name, {own.values, own.count}, [](const std::vector<Piece>& pieces) {
        std::vector<Moments> parts;
        for (const Piece& piece : pieces) parts.push_back({piece.tensor, piece.number});
        const Moments all = pool(parts);
        return Piece{all.values, all.count};
      });
  return {values, count};
}

void update_running(const Moments& moments, double momentum, const at::Tensor& running_mean,
                    const at::Tensor& running_var, bool correct_bias) {
  std::vector<at::Tensor> running;
  std::vector<at::Tensor> targets;
  const auto add = [&](const at::Tensor& statistics, const at::Tensor& target) {
    // Like the stock kernel, this leaves the version alone: an earlier graph may have saved it.
    running.push_back(statistics.variable_data());
    targets.push_back(target.to(statistics.scalar_type()));
  };
  if (running_mean.defined()) add(running_mean, moments.mean());
  if (moments.count == Moments::kOnDevice) {
    const auto count = moments.values[2];
    if (running_var.defined())
      add(running_var, moments.variance() * count / (count - 1).clamp_min(1));
    const auto rate = count.clamp_max(1) * momentum;
    for (size_t i = 0; i < running.size(); ++i)
      running[i].lerp_(targets[i], rate.to(targets[i].scalar_type()));
    return;
  }
  const auto count = static_cast<double>(moments.count);
  if (running_var.defined())
    add(running_var, moments.variance() * (correct_bias && count > 1 ? count / (count - 1) : 1));
  if (count > 0 && !running.empty()) at::_foreach_lerp_(running, targets, momentum);
}

}  // namespace tutti::dp::internal
