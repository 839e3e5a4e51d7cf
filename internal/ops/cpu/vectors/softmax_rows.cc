#include "tutti/internal/ops/cpu/vectors/softmax_rows.h"

#include <cmath>
#include <cstddef>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/vectors/softmax_rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

float log_sum_exp_row(const float* row, int64_t size) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kD));
  const int64_t whole = size / lanes * lanes;
  const Vector tail = hn::LoadNOr(hn::Set(kD, -HUGE_VALF), kD, row + whole, size - whole);
  Vector most = tail;
  auto broken = hn::IsNaN(tail);
  for (int64_t i = 0; i < whole; i += lanes) {
    const Vector x = hn::LoadU(kD, row + i);
    most = hn::Max(most, x);
    broken = hn::Or(broken, hn::IsNaN(x));
  }
  if (!hn::AllFalse(kD, broken)) return NAN;
  most = hn::MaxOfLanes(kD, most);
  if (std::isinf(hn::GetLane(most))) return hn::GetLane(most);
  Vector sum = whole < size ? exp_or_zero(hn::Sub(tail, most)) : hn::Zero(kD);
  for (int64_t i = 0; i < whole; i += lanes) {
    sum = hn::Add(sum, exp_or_zero(hn::Sub(hn::LoadU(kD, row + i), most)));
  }
  return hn::GetLane(most) + std::log(hn::ReduceSum(kD, sum));
}

void scaled_softmax_row(const float* row, int64_t size, float log_total, float scale, float* out) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kD));
  const Vector shift = hn::Set(kD, log_total);
  const Vector factor = hn::Set(kD, scale);
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    hn::StoreU(hn::Mul(exp_or_zero(hn::Sub(hn::LoadU(kD, row + i), shift)), factor), kD, out + i);
  }
  if (i == size) return;
  const Vector tail = hn::LoadNOr(shift, kD, row + i, size - i);
  hn::StoreN(hn::Mul(exp_or_zero(hn::Sub(tail, shift)), factor), kD, out + i, size - i);
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(log_sum_exp_row);
HWY_EXPORT(scaled_softmax_row);

float log_sum_exp(const float* row, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(log_sum_exp_row)(row, size);
}

void scaled_softmax(const float* row, int64_t size, float log_total, float scale, float* out) {
  HWY_DYNAMIC_DISPATCH(scaled_softmax_row)(row, size, log_total, scale, out);
}

}  // namespace tutti::ops::cpu
#endif
