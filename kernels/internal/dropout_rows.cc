#include "tutti/kernels/internal/dropout_rows.h"

#include "tutti/kernels/internal/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/internal/dropout_rows.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void drop_range(const float* in, int64_t begin, int64_t end, uint64_t key, double p, float* out) {
  constexpr hn::ScalableTag<float> kF;
  constexpr hn::RebindToUnsigned<decltype(kF)> kU;
  const auto lanes = static_cast<int64_t>(hn::Lanes(kF));
  const auto least = hn::Set(kU, static_cast<uint32_t>(p * 0x1p32));
  const auto scale = hn::Set(kF, static_cast<float>(1 / (1 - p)));
  const auto dropped = [&](int64_t index, auto values) HWY_ATTR {
    // MurmurHash3's finaliser, with half of the key in its counter and half between its rounds.
    auto x = hn::Iota(kU, static_cast<uint32_t>(key + index));
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kU, 0x85EBCA6B));
    x = hn::Xor(x, hn::Set(kU, static_cast<uint32_t>(key >> 32U)));
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kU, 0xC2B2AE35));
    x = hn::Xor(x, hn::ShiftRight<16>(x));
    return hn::IfThenZeroElse(hn::RebindMask(kF, hn::Lt(x, least)), hn::Mul(values, scale));
  };
  int64_t i = begin;
  for (; i + lanes <= end; i += lanes) hn::StoreU(dropped(i, hn::LoadU(kF, in + i)), kF, out + i);
  hn::StoreN(dropped(i, hn::LoadN(kF, in + i, end - i)), kF, out + i, end - i);
}

}  // namespace tutti::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::kernels::internal {

HWY_EXPORT(drop_range);

void drop_elements(const float* in, int64_t begin, int64_t end, uint64_t key, double p,
                   float* out) {
  HWY_DYNAMIC_DISPATCH(drop_range)(in, begin, end, key, p, out);
}

}  // namespace tutti::kernels::internal
#endif
