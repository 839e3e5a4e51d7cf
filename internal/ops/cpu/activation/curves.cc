#include "tutti/internal/ops/cpu/activation/curves.h"

#include <algorithm>
#include <array>

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/activation/curves.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/activation/curves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

using enum Activation;

template <Activation kKind>
void apply(const float* x, int64_t size, float* y) {
  for (int64_t i = 0; i < size; i += kLanes)
    store(activated<kKind>(load(x + i, size - i)), y + i, size - i);
}

void forward(Activation activation, const float* x, int64_t size, float* y) {
  constexpr std::array kByKind{apply<kRelu>, apply<kSigmoid>, apply<kTanh>,
                               apply<kSilu>, apply<kGelu>,    apply<kGeluByTanh>};
  if (activation != kNone) return kByKind[static_cast<size_t>(activation) - 1](x, size, y);
  if (x != y) std::copy_n(x, size, y);
}

template <Activation kKind>
void apply_back(const float* x, const float* dy, int64_t size, float* dx) {
  for (int64_t i = 0; i < size; i += kLanes)
    store(hn::Mul(load(dy + i, size - i), slope_at<kKind>(load(x + i, size - i))), dx + i,
          size - i);
}

void backward(Activation activation, const float* x, const float* dy, int64_t size, float* dx) {
  constexpr std::array kByKind{apply_back<kSilu>, apply_back<kGelu>, apply_back<kGeluByTanh>};
  kByKind[static_cast<size_t>(activation) - static_cast<size_t>(kSilu)](x, dy, size, dx);
}

void gate_row(const float* x, int64_t size, float* y) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t left = size - i;
    store(hn::Mul(load(x + i, left), sigmoid(load(x + size + i, left))), y + i, left);
  }
}

void gate_row_back(const float* x, const float* dy, int64_t size, float* dx) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t left = size - i;
    const Vector open = sigmoid(load(x + size + i, left)), slope = load(dy + i, left);
    store(hn::Mul(slope, open), dx + i, left);
    store(through_sigmoid(hn::Mul(slope, load(x + i, left)), open), dx + size + i, left);
  }
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);
HWY_EXPORT(gate_row);
HWY_EXPORT(gate_row_back);

void activate(Activation activation, const float* x, int64_t size, float* y) {
  HWY_DYNAMIC_DISPATCH(forward)(activation, x, size, y);
}

void activate_back(Activation activation, const float* x, const float* dy, int64_t size,
                   float* dx) {
  HWY_DYNAMIC_DISPATCH(backward)(activation, x, dy, size, dx);
}

void gate(const float* x, int64_t size, float* y) { HWY_DYNAMIC_DISPATCH(gate_row)(x, size, y); }

void gate_back(const float* x, const float* dy, int64_t size, float* dx) {
  HWY_DYNAMIC_DISPATCH(gate_row_back)(x, dy, size, dx);
}

}  // namespace tutti::ops::cpu
#endif
