#include "tutti/internal/ops/cpu/normalization/layer_rows.h"

#include <algorithm>
#include <cmath>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/normalization/layer_rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector load_or(float absent, const float* values, int64_t i, int64_t left) {
  return values != nullptr ? load(values + i, left) : hn::Set(kD, absent);
}

void forward(const NormalizedRows r, const float* bias, float eps, float* y) {
  const float share = 1 / static_cast<float>(r.width);
  for (int64_t row = 0; row < r.rows; ++row, y += r.width) {
    const float* x = r.x + row * r.width;
    Vector sum = hn::Zero(kD), gaps = sum, squares = sum;
    for_vectors(r.width,
                [&](int64_t i, int64_t left) HWY_ATTR { sum = hn::Add(sum, load(x + i, left)); });
    const Vector rough = hn::Mul(hn::SumOfLanes(kD, sum), hn::Set(kD, share));
    for_vectors(r.width, [&](int64_t i, int64_t left) HWY_ATTR {
      const Vector gap = hn::Sub(
          left >= kLanes ? hn::LoadU(kD, x + i) : hn::LoadNOr(rough, kD, x + i, left), rough);
      gaps = hn::Add(gaps, gap);
      squares = hn::MulAdd(gap, gap, squares);
    });
    const float error = hn::ReduceSum(kD, gaps) * share;
    // In this order, NaN stays.
    const float variance = std::max(hn::ReduceSum(kD, squares) * share - error * error, 0.0F);
    const Vector mean = hn::Set(kD, r.means[row] = hn::GetLane(rough) + error);
    const Vector inverse = hn::Set(kD, r.inverses[row] = 1 / std::sqrt(variance + eps));
    for_vectors(r.width, [&](int64_t i, int64_t left) HWY_ATTR {
      const Vector normal = hn::Mul(hn::Sub(load(x + i, left), mean), inverse);
      store(hn::MulAdd(normal, load_or(1, r.weight, i, left), load_or(0, bias, i, left)), y + i,
            left);
    });
  }
}

void backward(const NormalizedRows r, const float* dy, float* dx, float* sums) {
  const Vector share = hn::Set(kD, 1 / static_cast<float>(r.width));
  for (int64_t row = 0; row < r.rows; ++row, dy += r.width) {
    const Vector mean = hn::Set(kD, r.means[row]), inverse = hn::Set(kD, r.inverses[row]);
    const auto normal = [=, x = r.x + row * r.width](int64_t i, int64_t left)
                            HWY_ATTR { return hn::Mul(hn::Sub(load(x + i, left), mean), inverse); };
    Vector level = hn::Zero(kD), tilt = level;
    for_vectors(r.width, [&](int64_t i, int64_t left) HWY_ATTR {
      const Vector slope = load(dy + i, left), along = hn::Mul(slope, normal(i, left)),
                   weight = load_or(1, r.weight, i, left);
      add_to(along, sums + i, left);
      add_to(slope, sums + r.width + i, left);
      level = hn::MulAdd(slope, weight, level);
      tilt = hn::MulAdd(along, weight, tilt);
    });
    if (dx == nullptr) continue;
    level = hn::Mul(hn::SumOfLanes(kD, level), share);
    tilt = hn::Mul(hn::SumOfLanes(kD, tilt), share);
    for_vectors(r.width, [&](int64_t i, int64_t left) HWY_ATTR {
      const Vector slope = hn::MulSub(load(dy + i, left), load_or(1, r.weight, i, left), level);
      store(hn::Mul(hn::NegMulAdd(normal(i, left), tilt, slope), inverse), dx + row * r.width + i,
            left);
    });
  }
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void normalize_rows(const NormalizedRows& rows, const float* bias, float eps, float* y) {
  HWY_DYNAMIC_DISPATCH(forward)(rows, bias, eps, y);
}

void normalize_rows_back(const NormalizedRows& rows, const float* dy, float* dx, float* sums) {
  HWY_DYNAMIC_DISPATCH(backward)(rows, dy, dx, sums);
}

}  // namespace tutti::ops::cpu
#endif
