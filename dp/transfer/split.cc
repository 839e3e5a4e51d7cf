#include "tutti/dp/transfer/split.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tutti/internal/base/require.h"

namespace tutti::dp {
namespace {

std::vector<int64_t> even(int64_t rows, size_t replicas) {
  const auto count = static_cast<int64_t>(replicas);
  std::vector<int64_t> sizes(replicas, rows / count);
  for (int64_t i = 0; i < rows % count; ++i) ++sizes[i];
  return sizes;
}

// Fills each shard up to `limit`, but leaves a row for each later one. Empty if the rows do not
// fit.
std::vector<int64_t> fill(const std::vector<double>& costs, size_t replicas, double limit) {
  std::vector<int64_t> sizes(replicas, 0);
  size_t shard = 0;
  double load = 0;
  for (size_t row = 0; row < costs.size(); ++row) {
    if (sizes[shard] > 0 && (load + costs[row] > limit || costs.size() - row < replicas - shard)) {
      if (++shard == replicas) return {};
      load = 0;
    }
    load += costs[row];
    ++sizes[shard];
  }
  return sizes;
}

std::vector<int64_t> balanced(const std::vector<double>& costs, size_t replicas) {
  double fits = std::accumulate(costs.begin(), costs.end(), 0.0);
  if (std::ranges::adjacent_find(costs, std::not_equal_to()) == costs.end()) {
    return even(static_cast<int64_t>(costs.size()), replicas);
  }
  double too_low = 0;
  for (int step = 0; step < 60; ++step) {
    const double limit = std::midpoint(too_low, fits);
    (fill(costs, replicas, limit).empty() ? too_low : fits) = limit;
  }
  return fill(costs, replicas, fits);
}

}  // namespace

Split Split::sizes(std::vector<int64_t> rows) {
  Split split;
  split.kind_ = Kind::kSizes;
  split.sizes_ = std::move(rows);
  return split;
}

Split Split::by_cost(std::vector<double> costs) {
  Split split;
  split.kind_ = Kind::kCosts;
  split.costs_ = std::move(costs);
  return split;
}

std::vector<int64_t> Split::resolve(int64_t rows, size_t replicas) const {
  base_internal::require(rows >= 0 && replicas > 0, "cannot split ", rows, " rows among ", replicas,
                         " replicas");
  if (kind_ == Kind::kEven) return even(rows, replicas);
  if (kind_ == Kind::kSizes) {
    if (sizes_.size() != replicas ||
        std::ranges::any_of(sizes_, [&](int64_t size) { return size < 0 || size > rows; }) ||
        std::accumulate(sizes_.begin(), sizes_.end(), int64_t{0}) != rows) {
      throw std::invalid_argument(
          c10::str("dp::Split::sizes got [", c10::Join(", ", sizes_), "], but needs ", replicas,
                   " sizes, none negative, that add up to the batch size ", rows));
    }
    return sizes_;
  }
  base_internal::require(std::cmp_equal(costs_.size(), rows), "dp::Split::by_cost got ",
                         costs_.size(), " costs for ", rows, " rows");
  for (size_t row = 0; row < costs_.size(); ++row) {
    base_internal::require(std::isfinite(costs_[row]) && costs_[row] >= 0,
                           "dp::Split::by_cost got ", costs_[row], " for row ", row,
                           "; costs must be finite and not negative");
  }
  return balanced(costs_, replicas);
}

}  // namespace tutti::dp
