#include "tutti/internal/ops/stock/vectors/lstm_cells.h"

#include <cstdint>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/stock/vectors/lstm_cells.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// Both approximations clamp their arguments, which would lose a NaN. sigmoid() would round a closed
// gate to zero too soon for the large gradients that it may meet.
HWY_INLINE Vector gate(Vector x) {
  const Vector one = hn::Set(kD, 1), small = hn::Exp(kD, hn::Neg(hn::Abs(x)));
  const Vector y =
      hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kD)), small, one), hn::Add(one, small));
  return hn::IfThenElse(hn::IsNaN(x), x, y);
}
HWY_INLINE Vector squash(Vector x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kD, x)); }

void forward(const Cells cells, float* h) {
  const int64_t width = cells.width;
  for (int64_t row = 0; row < cells.rows; ++row) {
    for (int64_t j = 0; j < width; j += kLanes) {
      const int64_t left = width - j, at = row * width + j;
      float* gates = cells.gates + 4 * row * width + j;
      const Vector input = gate(load(gates, left)), forget = gate(load(gates + width, left));
      const Vector candidate = squash(load(gates + 2 * width, left));
      const Vector output = gate(load(gates + 3 * width, left));
      const Vector c =
          hn::MulAdd(forget, load(cells.c_before + at, left), hn::Mul(input, candidate));
      store(input, gates, left);
      store(forget, gates + width, left);
      store(candidate, gates + 2 * width, left);
      store(output, gates + 3 * width, left);
      store(c, cells.c + at, left);
      store(hn::Mul(output, squash(c)), h + at, left);
    }
  }
}

// Each takes the gradient and the function's value.
HWY_INLINE Vector through_gate(Vector slope, Vector y) {
  return hn::Mul(slope, hn::NegMulAdd(y, y, y));
}
HWY_INLINE Vector through_squash(Vector slope, Vector y) {
  return hn::Mul(slope, hn::NegMulAdd(y, y, hn::Set(kD, 1)));
}

void backward(const Cells cells, const float* dh, const float* dy, float* dc, float* dgates) {
  const int64_t width = cells.width;
  for (int64_t row = 0; row < cells.rows; ++row) {
    for (int64_t j = 0; j < width; j += kLanes) {
      const int64_t left = width - j, at = row * width + j;
      const float* gates = cells.gates + 4 * row * width + j;
      const Vector input = load(gates, left), forget = load(gates + width, left);
      const Vector candidate = load(gates + 2 * width, left),
                   output = load(gates + 3 * width, left);
      const Vector squashed = squash(load(cells.c + at, left));
      const Vector of_h =
          dy != nullptr ? hn::Add(load(dh + at, left), load(dy + at, left)) : load(dh + at, left);
      const Vector of_c =
          hn::Add(load(dc + at, left), through_squash(hn::Mul(of_h, output), squashed));
      float* to = dgates + 4 * row * width + j;
      store(through_gate(hn::Mul(of_c, candidate), input), to, left);
      store(through_gate(hn::Mul(of_c, load(cells.c_before + at, left)), forget), to + width, left);
      store(through_squash(hn::Mul(of_c, input), candidate), to + 2 * width, left);
      store(through_gate(hn::Mul(of_h, squashed), output), to + 3 * width, left);
      store(hn::Mul(of_c, forget), dc + at, left);
    }
  }
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void lstm_step(const Cells& cells, float* h) { HWY_DYNAMIC_DISPATCH(forward)(cells, h); }

void lstm_step_back(const Cells& cells, const float* dh, const float* dy, float* dc,
                    float* dgates) {
  HWY_DYNAMIC_DISPATCH(backward)(cells, dh, dy, dc, dgates);
}

}  // namespace tutti::ops::cpu
#endif
