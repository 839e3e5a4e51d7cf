#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/torch.h>

#include <functional>

#include "tutti/internal/base/thread_budget.h"
#include "tutti/internal/ops/cpu/overrides.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/own_terms.h"

// Tests a kernel against the one that it replaces, on drawn shapes and rough values.
namespace tutti::ops::cpu {

using testing::close;
using testing::Derivatives;
using testing::Exact;
using testing::Layer;
using testing::Tensors;
using torch::Tensor;

struct Case {
  Layer layer;
  // Undefined ones are allowed.
  Tensors inputs;
  bool has_second_derivative = true;
  // The layer in elementary operators, if terms cancel inside one of its own, where Exact cannot
  // see them.
  Layer definition{};
};

inline int64_t pick(int64_t least, int64_t most) {
  return torch::randint(least, most + 1, {}).item<int64_t>();
}
inline bool one_in(int64_t n) { return pick(1, n) == 1; }
inline Tensor maybe(const Tensor& tensor) { return one_in(3) ? Tensor() : tensor; }

// Mostly contiguous, but also channels last or transposed, or with gaps.
inline Tensor drawn(at::IntArrayRef sizes) {
  Tensor x = torch::randn(sizes);
  if (one_in(8)) return x.movedim(1, -1).contiguous().movedim(-1, 1);
  if (one_in(8)) return torch::stack({x, x}, -1).select(-1, 0);
  return x;
}

inline Tensors differentiate(const Case& c, const testing::Directions& directions = {}) {
  return testing::differentiate(c.layer, testing::leaves(c.inputs, torch::kFloat), directions);
}

// Returns the share of cases in which some bits differ, which shows that our kernel ran.
inline double compare(int cases, const std::function<Case()>& draw, int octaves = 14,
                      double underflow = 0) {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  int differing = 0;
  for (int seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(c10::str("seed ", seed));
    torch::manual_seed(seed);
    const Case c = draw();
    testing::roughen(c.inputs, octaves);
    const testing::Directions directions{
        static_cast<uint64_t>(seed), octaves,
        one_in(5) && c.has_second_derivative ? Derivatives::kSecond : Derivatives::kFirst};
    const base_internal::ThreadBudget threads(static_cast<int>(pick(1, 3)));
    hwy::SetSupportedTargetsForTest(one_in(2) ? 0 : targets[seed % targets.size()]);
    const Tensors theirs = differentiate(c, directions);
    const Tensors ours = [&] {
      const Overrides overrides({.products = true});
      return differentiate(c, directions);
    }();
    bool same = true;
    for (size_t i = 0; i < theirs.size(); ++i) {
      EXPECT_EQ(ours[i].defined(), theirs[i].defined()) << "tensor " << i;
      if (!ours[i].defined() || !theirs[i].defined()) continue;
      // A second derivative may take other steps, which shows in the strides of axes of size 1.
      const auto strides = [&](const Tensor& t) {
        return (directions.derivatives == Derivatives::kSecond ? t.squeeze() : t).strides().vec();
      };
      EXPECT_EQ(strides(ours[i]), strides(theirs[i])) << "tensor " << i << theirs[i].sizes();
      same = same && ours[i].equal(theirs[i]);
    }
    if (same) continue;
    ++differing;
    EXPECT_TRUE(Exact(c.definition ? c.definition : c.layer, c.inputs, directions)
                    .matches(ours, {1e-5, underflow}));
  }
  hwy::SetSupportedTargetsForTest(0);
  return static_cast<double>(differing) / cases;
}

}  // namespace tutti::ops::cpu
