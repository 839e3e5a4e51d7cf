// The innermost loop of products and of dense convolutions. Read once for each Highway target.
#if defined(TUTTI_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_BLOCK_INL_H
#undef TUTTI_BLOCK_INL_H
#else
#define TUTTI_BLOCK_INL_H
#endif

#include "tutti/internal/ops/cpu/vectors/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {

// So many rows of kVectors fill most of the registers: 24 of AVX-512's 32, or 12 of 16.
constexpr int64_t kRows = kLanes == 16 ? 8 : 6;
constexpr int64_t kVectors = kLanes == 16 ? 3 : 2;

// For a lambda that touches the sums of a Block.
#define TUTTI_INLINED HWY_ATTR __attribute__((always_inline))

// Calls `visit(i)` for each i below kCount. Unlike a loop, it lets arrays become registers at once.
template <int64_t kCount, class Visit>
HWY_INLINE void unrolled(const Visit& visit) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(visit);
    visit(kCount - 1);
  }
}

// Sums that stay in registers.
template <int64_t kHeight, int64_t kWidth>
struct Block {
  HWY_INLINE Block() {
    for_each([](int64_t, int64_t, Vector& sum) HWY_ATTR { sum = hn::Zero(kD); });
  }

  // Calls `visit(row, column, sum)`.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    unrolled<kHeight * kWidth>([&](int64_t n) TUTTI_INLINED {
      visit(n / kWidth, n % kWidth, sums[n / kWidth][n % kWidth]);
    });
  }

  // Adds the products of the vectors `of_row(i)` and `of_column(v)`.
  template <class Row, class Column>
  HWY_INLINE void add(const Row& of_row, const Column& of_column) {
    Vector columns[kWidth];
    unrolled<kWidth>([&](int64_t v) TUTTI_INLINED { columns[v] = of_column(v); });
    for_each([&](int64_t i, int64_t v, Vector& sum) TUTTI_INLINED {
      sum = hn::MulAdd(of_row(i), columns[v], sum);
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
      // Otherwise the compiler mixes the steps of a loop, and spills sums to make room.
      if (v + 1 == kWidth)
        unrolled<kWidth>([&](int64_t j) TUTTI_INLINED { asm volatile("" : "+v"(sums[i][j].raw)); });
#endif
    });
  }

  Vector sums[kHeight][kWidth];
};

}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
