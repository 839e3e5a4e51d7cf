// Like Highway's own headers, it is read once for each target.
#if defined(TUTTI_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_EPILOGUE_INL_H
#undef TUTTI_EPILOGUE_INL_H
#else
#define TUTTI_EPILOGUE_INL_H
#endif

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"
#include "tutti/internal/ops/packed/vectors/panel_product.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

HWY_INLINE Vector activated(Vector x, Activation activation) {
  // Unlike Max, this keeps a NaN.
  if (activation == Activation::kRelu) return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kD)), x);
  return activation == Activation::kSilu ? hn::Mul(x, sigmoid(x)) : x;
}

// Finishes `columns` sums of a row.
HWY_INLINE void finish(const Epilogue& e, const float* sums, int64_t row, int64_t columns) {
  float* to = e.out + row * e.out_stride;
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int64_t left = columns - j;
    const Vector x =
        activated(hn::Add(hn::Load(kD, sums + j), load(e.bias + j, left)), e.activation);
    store(e.share == 0 ? x : hn::MulAdd(x, hn::Set(kD, e.share), load(to + j, left)), to + j, left);
  }
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
