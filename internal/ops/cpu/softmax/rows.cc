#include "tutti/internal/ops/cpu/softmax/rows.h"

#include <algorithm>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/softmax/rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/activation/curves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// Adds up `term(i, left)`. The sum moves to a double often enough that its rounding does not grow
// with the row.
template <class Term>
HWY_INLINE float add_up(int64_t size, const Term& term) {
  constexpr int64_t kRun = 128 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    Vector sum = hn::Zero(kD);
    for_vectors(std::min(kRun, size - first), [&](int64_t i, int64_t left) HWY_ATTR {
      sum = hn::Add(sum, term(first + i, left));
    });
    total += hn::ReduceSum(kD, sum);
  }
  return static_cast<float>(total);
}

HWY_INLINE Vector load_logits(const float* from, int64_t left) {
  return left >= kLanes ? hn::LoadU(kD, from)
                        : hn::LoadNOr(hn::Set(kD, -HUGE_VALF), kD, from, left);
}

Exponentials exponentials(const float* row, int64_t size, float* out, float least) {
  Vector most = hn::Set(kD, -HUGE_VALF);
  auto broken = hn::IsNaN(most);
  for_vectors(size, [&](int64_t i, int64_t left) HWY_ATTR {
    const Vector x = load_logits(row + i, left);
    most = hn::Max(most, x);
    broken = hn::Or(broken, hn::IsNaN(x));
  });
  most = hn::AllFalse(kD, broken) ? hn::MaxOfLanes(kD, most) : hn::Set(kD, NAN);
  return {hn::GetLane(most), add_up(size, [=](int64_t i, int64_t left) HWY_ATTR {
            const Vector term = exp_or_zero(hn::Sub(load_logits(row + i, left), most), least);
            if (out != nullptr) store(term, out + i, left);
            return term;
          })};
}

void shifted(const float* row, int64_t size, float shift, float more, float scale, float* out) {
  for_vectors(size, [=](int64_t i, int64_t left) HWY_ATTR {
    const Vector x = hn::Sub(hn::Sub(load(row + i, left), hn::Set(kD, shift)), hn::Set(kD, more));
    store(hn::Mul(x, hn::Set(kD, scale)), out + i, left);
  });
}

void scaled(const float* row, int64_t size, float shift, float scale, const float* base, float* out,
            float least) {
  for_vectors(size, [=](int64_t i, int64_t left) HWY_ATTR {
    const Vector term = exp_or_zero(hn::Sub(load_logits(row + i, left), hn::Set(kD, shift)), least);
    store(
        hn::MulAdd(term, hn::Set(kD, scale), base != nullptr ? load(base + i, left) : hn::Zero(kD)),
        out + i, left);
  });
}

float summed(const float* a, const float* b, int64_t size) {
  return add_up(size, [=](int64_t i, int64_t left) HWY_ATTR {
    return b != nullptr ? hn::Mul(load(a + i, left), load(b + i, left)) : load(a + i, left);
  });
}

void back(const float* y, const float* dy, int64_t size, float mean, float scale, float* out) {
  for_vectors(size, [=](int64_t i, int64_t left) HWY_ATTR {
    const Vector slope =
        hn::Mul(hn::Sub(load(dy + i, left), hn::Set(kD, mean)), hn::Set(kD, scale));
    store(hn::Mul(load(y + i, left), slope), out + i, left);
  });
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(exponentials);
HWY_EXPORT(shifted);
HWY_EXPORT(scaled);
HWY_EXPORT(summed);
HWY_EXPORT(back);

Exponentials exponentiate(const float* row, int64_t size, float* out, float least) {
  return HWY_DYNAMIC_DISPATCH(exponentials)(row, size, out, least);
}

void shift_row(const float* row, int64_t size, float shift, float more, float scale, float* out) {
  HWY_DYNAMIC_DISPATCH(shifted)(row, size, shift, more, scale, out);
}

void scaled_softmax(const float* row, int64_t size, float shift, float scale, const float* base,
                    float* out, float least) {
  HWY_DYNAMIC_DISPATCH(scaled)(row, size, shift, scale, base, out, least);
}

float sum_row(const float* a, const float* b, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(summed)(a, b, size);
}

void softmax_back(const float* y, const float* dy, int64_t size, float mean, float scale,
                  float* out) {
  HWY_DYNAMIC_DISPATCH(back)(y, dy, size, mean, scale, out);
}

}  // namespace tutti::ops::cpu
#endif
