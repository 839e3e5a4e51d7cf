#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace tutti::train {

// A learning rate that rises in a line to `peak`, then falls along half a cosine to zero. It holds
// no state, so a run can continue from any step.
struct WarmupCosine {
  double peak = 1e-3;
  int64_t warmup_steps = 0;
  int64_t total_steps = 1;

  // Steps count from 0.
  double at(int64_t step) const {
    if (step < warmup_steps) return peak * static_cast<double>(step + 1) / warmup_steps;
    const double span = std::max<int64_t>(total_steps - warmup_steps, 1);
    const double done = std::min(static_cast<double>(step - warmup_steps) / span, 1.0);
    return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
  }
};

}  // namespace tutti::train
