#include "tutti/internal/ops/cpu/product/bytes.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>
#include <cstring>

// The other kernels' targets, and those that multiply bytes: SSE4, and AVX-512 with VNNI.
#define HWY_DISABLED_TARGETS \
  (HWY_SCALAR | HWY_ALL_SVE | HWY_RVV | HWY_SSSE3 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/product/bytes.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<decltype(kD)> kInts;
constexpr hn::Repartition<uint8_t, decltype(kD)> kInputs;
constexpr hn::Repartition<int8_t, decltype(kD)> kWeights;
constexpr hn::FixedTag<float, 4> kQuad;
using Ints = hn::Vec<decltype(kInts)>;
using Weights = hn::Vec<decltype(kWeights)>;
using Quad = hn::Vec<decltype(kQuad)>;

// A lane holds four weights of one column. A group's weights stay in registers while the rows pass.
constexpr int64_t kSteps = 4;
constexpr int64_t kGroup = 4 * kSteps;
constexpr int64_t kBlock = 256;
constexpr int64_t kPanel = 2 * kLanes;
// These rows' sums stay in the first cache.
constexpr int64_t kRowsAtOnce = 1024 / kLanes;

// Without VNNI, widening costs as much as multiplying. So a group's products are first added in 16
// bits, eight to a sum. That cannot overflow if the weights of one sign among the eight add up to
// at most 128, since an input is at most 255. Rounding adds up to 4.
constexpr float kLargestSum = 124;

// A panel is a row of blocks. Each has this head, and then its groups: [kSteps, kPanel, 4] bytes.
struct BlockHead {
  float scales[kPanel];
  float sums[kPanel];  // Of the rounded weights.
};

// A block of an input's row stands for step * (byte - zero).
struct Range {
  float zero;
  float step;
};

// The bytes are [groups, rows, kGroup], and the ranges after them [blocks, rows].
int64_t ranges_offset(int64_t rows, int64_t depth) {
  return divide_up(depth, kGroup) * kGroup * rows;
}

int64_t input_size(int64_t rows, int64_t depth) {
  return ranges_offset(rows, depth) + divide_up(depth, kBlock) * rows * int64_t{sizeof(Range)};
}

int64_t panel_size(int64_t depth) {
  return divide_up(depth, kGroup) * kGroup * kPanel +
         divide_up(depth, kBlock) * int64_t{sizeof(BlockHead)};
}

// `count` numbers, followed by zeros up to a whole group. `spare` has room for a block.
HWY_INLINE const float* whole_groups(const float* from, int64_t count, float* spare) {
  if (HWY_LIKELY(count % kGroup == 0)) return from;
  std::fill(std::copy_n(from, count, spare), spare + divide_up(count, kGroup) * kGroup, 0.0F);
  return spare;
}

// The size of a step that keeps a block of weights within kLargestSum. NaN if one is not finite.
float weight_step(const float* weights, int64_t groups) {
  Quad largest = hn::Zero(kQuad);
  Quad poison = hn::Zero(kQuad);
  for (int64_t g = 0; g < groups; ++g) {
    Quad positive = hn::Zero(kQuad);
    Quad all = hn::Zero(kQuad);
    for (int64_t s = 0; s < kSteps; ++s) {
      const Quad w = hn::LoadU(kQuad, weights + g * kGroup + 4 * s);
      positive = hn::Add(positive, hn::Max(w, hn::Zero(kQuad)));
      all = hn::Add(all, w);
    }
    positive = hn::Add(positive, hn::Reverse2(kQuad, positive));
    all = hn::Add(all, hn::Reverse2(kQuad, all));
    largest = hn::Max(largest, hn::Max(positive, hn::Sub(positive, all)));
    poison = hn::Add(poison, hn::Sub(all, all));
  }
  return hn::ReduceMax(kQuad, largest) / kLargestSum + hn::ReduceSum(kQuad, poison);
}

HWY_INLINE float inverse_of(float step) { return step > 1e-30F ? 1 / step : 0; }

void round_panel(const float* weights, int64_t columns, int64_t depth, std::byte* to) {
  constexpr hn::Rebind<int32_t, decltype(kQuad)> kQuadInts;
  constexpr hn::Rebind<int8_t, decltype(kQuad)> kQuadBytes;
  if (columns < kPanel) std::memset(to, 0, panel_size(depth));
  float spare[kBlock];
  for (int64_t k = 0; k < depth; k += kBlock) {
    const int64_t count = std::min(kBlock, depth - k);
    const int64_t groups = divide_up(count, kGroup);
    auto* head = reinterpret_cast<BlockHead*>(to);
    auto* bytes = reinterpret_cast<int8_t*>(head + 1);
    for (int64_t j = 0; j < columns; ++j) {
      const float* from = whole_groups(weights + j * depth + k, count, spare);
      const float step = weight_step(from, groups);
      const Quad inverse = hn::Set(kQuad, inverse_of(step));
      auto sum = hn::Zero(kQuadInts);
      HWY_UNROLL(4)
      for (int64_t s = 0; s < groups * kSteps; ++s) {
        const auto whole = hn::NearestInt(hn::Mul(hn::LoadU(kQuad, from + 4 * s), inverse));
        sum = hn::Add(sum, whole);
        hn::StoreU(hn::DemoteTo(kQuadBytes, whole), kQuadBytes, bytes + (s * kPanel + j) * 4);
      }
      head->scales[j] = step;
      head->sums[j] = static_cast<float>(hn::ReduceSum(kQuadInts, sum));
    }
    to += sizeof(BlockHead) + groups * kGroup * kPanel;
  }
}

void round_row(const float* values, int64_t row, int64_t rows, int64_t depth, std::byte* to) {
  constexpr hn::Rebind<uint8_t, decltype(kD)> kNarrow;
  auto* ranges = reinterpret_cast<Range*>(to + ranges_offset(rows, depth));
  float spare[kBlock];
  for (int64_t k = 0; k < depth; k += kBlock) {
    const int64_t count = std::min(kBlock, depth - k);
    const float* from = whole_groups(values + k, count, spare);
    Vector least = hn::Zero(kD), most = least, poison = least;
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vector x = hn::LoadU(kD, from + i);
      least = hn::Min(least, x);
      most = hn::Max(most, x);
      poison = hn::Add(poison, hn::Sub(x, x));
    }
    const float low = hn::ReduceMin(kD, least);
    const float step = (hn::ReduceMax(kD, most) - low) / 255 + hn::ReduceSum(kD, poison);
    // Zero is exact, since many inputs lie at or near it.
    const float zero = std::nearbyint(-low * inverse_of(step));
    ranges[k / kBlock * rows + row] = {zero, step};
    const Vector inverse = hn::Set(kD, inverse_of(step));
    for (int64_t g = 0; g < count; g += kGroup) {
      auto* bytes = reinterpret_cast<uint8_t*>(to) + (k + g) * rows + row * kGroup;
      for (int64_t i = 0; i < kGroup; i += kLanes) {
        const Vector x = hn::MulAdd(hn::LoadU(kD, from + g + i), inverse, hn::Set(kD, zero));
        hn::StoreU(hn::DemoteTo(kNarrow, hn::NearestInt(x)), kNarrow, bytes + i);
      }
    }
  }
}

// Adds the products of a row's group to the sums of both halves of the panel.
HWY_INLINE void add_group(const std::byte* input, const Weights (&weights)[kSteps][2],
                          Ints (&sums)[2]) {
  const auto four = [&](int64_t step) HWY_ATTR {
    int32_t bytes = 0;
    hwy::CopyBytes<4>(input + 4 * step, &bytes);
    return hn::BitCast(kInputs, hn::Set(kInts, bytes));
  };
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL
  constexpr hn::Repartition<int16_t, decltype(kD)> kShorts;
  hn::Vec<decltype(kShorts)> narrow[2] = {hn::Zero(kShorts), hn::Zero(kShorts)};
  HWY_UNROLL(4)
  for (int64_t s = 0; s < kSteps; ++s) {
    for (const int half : {0, 1}) {
      narrow[half] =
          hn::Add(narrow[half], hn::SatWidenMulPairwiseAdd(kShorts, four(s), weights[s][half]));
    }
  }
  for (const int half : {0, 1}) {
    sums[half] =
        hn::Add(sums[half], hn::WidenMulPairwiseAdd(kInts, narrow[half], hn::Set(kShorts, 1)));
  }
#else
  HWY_UNROLL(4)
  for (int64_t s = 0; s < kSteps; ++s) {
    for (const int half : {0, 1}) {
      sums[half] = hn::SumOfMulQuadAccumulate(kInts, four(s), weights[s][half], sums[half]);
    }
  }
#endif
}

// Calls take(row, sums) for `count` rows, with a group's products added to their `partial` sums.
template <class Take>
HWY_INLINE void pass_rows(const std::byte* group, const std::byte* input, int64_t count,
                          const int32_t* partial, const Take& take) {
  Weights weights[kSteps][2];
  HWY_UNROLL(8)
  for (int64_t i = 0; i < 2 * kSteps; ++i) {
    const auto* from = reinterpret_cast<const int8_t*>(group) + i * 4 * kLanes;
    weights[i / 2][i % 2] = hn::Load(kWeights, from);
    // The weights come from memory, too slowly for the hardware to notice a stream.
    if (i * 4 * kLanes % 64 == 0) hwy::Prefetch(from + 2048);
  }
  HWY_UNROLL(2)
  for (int64_t row = 0; row < count; ++row) {
    Ints sums[2] = {hn::Load(kInts, partial + row * kPanel),
                    hn::Load(kInts, partial + row * kPanel + kLanes)};
    add_group(input + row * kGroup, weights, sums);
    take(row, sums);
  }
}

// totals [count, kPanel] += a panel times `count` of the input's `rows`, from `first` on.
void sum_panel(const std::byte* panel, int64_t depth, const std::byte* input, int64_t rows,
               int64_t first, int64_t count, float* totals) {
  HWY_ALIGN int32_t partial[kRowsAtOnce * kPanel];
  std::fill_n(partial, count * kPanel, 0);
  const auto* ranges = reinterpret_cast<const Range*>(input + ranges_offset(rows, depth)) + first;
  input += first * kGroup;
  const auto keep = [&](int64_t row, const Ints(&sums)[2]) HWY_ATTR {
    for (const int half : {0, 1})
      hn::Store(sums[half], kInts, partial + row * kPanel + half * kLanes);
  };
  for (int64_t k = 0; k < depth; k += kBlock, ranges += rows) {
    const auto* head = reinterpret_cast<const BlockHead*>(panel);
    const auto scale = [&](int64_t row, const Ints(&sums)[2]) HWY_ATTR {
      for (const int half : {0, 1}) {
        const int64_t at = row * kPanel + half * kLanes;
        // These are whole numbers that a float holds, so a sum of zeros is zero.
        const Vector whole =
            hn::NegMulAdd(hn::Set(kD, ranges[row].zero), hn::Load(kD, head->sums + half * kLanes),
                          hn::ConvertTo(kD, sums[half]));
        hn::Store(hn::MulAdd(hn::Mul(whole, hn::Set(kD, ranges[row].step)),
                             hn::Load(kD, head->scales + half * kLanes), hn::Load(kD, totals + at)),
                  kD, totals + at);
        hn::Store(hn::Zero(kInts), kInts, partial + at);
      }
    };
    panel += sizeof(BlockHead);
    for (int64_t left = std::min(kBlock, depth - k); left > 0; left -= kGroup) {
      if (left > kGroup) {
        pass_rows(panel, input, count, partial, keep);
      } else {
        pass_rows(panel, input, count, partial, scale);
      }
      panel += kGroup * kPanel;
      input += rows * kGroup;
    }
  }
}

void multiply_bytes(const Product& p, const std::byte* input, const std::byte* panel,
                    int64_t column) {
  HWY_ALIGN float totals[kRowsAtOnce * kPanel];
  const Epilogue e = p.epilogue;
  const int64_t parts = divide_up(p.rows, kRowsAtOnce),
                columns = std::min(kPanel, p.columns - column);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = part * p.rows / parts, count = (part + 1) * p.rows / parts - first;
    float* const out = p.out + first * p.out_stride + column;
    const auto for_sums = [&](const auto& visit) HWY_ATTR {
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t j = 0; j < columns; j += kLanes)
          visit(totals + row * kPanel + j, out + row * p.out_stride + j, j, columns - j);
      }
    };
    std::fill_n(totals, count * kPanel, 0.0F);
    sum_panel(panel, p.depth, input, p.rows, first, count, totals);
    for_sums([&](float* sum, const float* before, int64_t j, int64_t left) HWY_ATTR {
      const Vector biased = hn::Add(
          hn::Load(kD, sum), e.bias != nullptr ? load(e.bias + column + j, left) : hn::Zero(kD));
      hn::Store(hn::MulAdd(biased, hn::Set(kD, e.scale),
                           e.accumulate ? load(before, left) : hn::Zero(kD)),
                kD, sum);
    });
    activate(e.activation, totals, count * kPanel, totals);
    for_sums([](const float* sum, float* to, int64_t, int64_t left)
                 HWY_ATTR { store(hn::Load(kD, sum), to, left); });
  }
}

}  // namespace

ByteProduct byte_functions() {
  return {kPanel, panel_size, round_panel, input_size, round_row, multiply_bytes};
}

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(byte_functions);

ByteProduct byte_product() { return HWY_DYNAMIC_DISPATCH(byte_functions)(); }

}  // namespace tutti::ops::cpu
#endif
