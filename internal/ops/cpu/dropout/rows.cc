#include "tutti/internal/ops/cpu/dropout/rows.h"

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/dropout/rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/activation/curves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

HWY_INLINE Vector kept(const DroppedRow& row, int64_t index, Vector values) {
  constexpr hn::RebindToUnsigned<decltype(kD)> kU;
  constexpr hn::RebindToSigned<decltype(kD)> kI;
  values = hn::Mul(values, hn::Set(kD, row.scale));
  if (row.least == INT32_MIN) return values;
  auto x = hn::Iota(kU, static_cast<uint32_t>(row.key + index));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kU, kFirstFactor));
  x = hn::Xor(x, hn::Set(kU, static_cast<uint32_t>(row.key >> 32U)));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kU, kSecondFactor));
  const auto dropped = hn::RebindMask(kD, hn::Lt(hn::BitCast(kI, x), hn::Set(kI, row.least)));
  return row.keeps_nan ? hn::IfThenElse(dropped, hn::Mul(values, hn::Zero(kD)), values)
                       : hn::IfThenZeroElse(dropped, values);
}

void drop_forward(const DroppedRow row, const float* x, const float* base, float* out) {
  for (int64_t i = 0; i < row.size; i += kLanes) {
    const int64_t left = row.size - i;
    Vector value = load(x + i, left);
    value = kept(row, i, row.silu ? activated<Activation::kSilu>(value) : value);
    store(base != nullptr ? hn::Add(value, load(base + i, left)) : value, out + i, left);
  }
}

void drop_backward(const DroppedRow row, const float* x, const float* dy, float* dx) {
  for (int64_t i = 0; i < row.size; i += kLanes) {
    const int64_t left = row.size - i;
    Vector slope = load(dy + i, left);
    if (row.silu) slope = hn::Mul(slope, slope_at<Activation::kSilu>(load(x + i, left)));
    store(kept(row, i, slope), dx + i, left);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(drop_forward);
HWY_EXPORT(drop_backward);

void drop_row(const DroppedRow& row, const float* x, const float* base, float* out) {
  HWY_DYNAMIC_DISPATCH(drop_forward)(row, x, base, out);
}

void drop_row_back(const DroppedRow& row, const float* x, const float* dy, float* dx) {
  HWY_DYNAMIC_DISPATCH(drop_backward)(row, x, dy, dx);
}

}  // namespace tutti::ops::cpu
#endif
