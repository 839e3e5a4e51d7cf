#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tutti::trainer {

// A learning rate that rises in a line to `peak`, then falls along half a cosine to `floor`. It
// holds no state, so a run can continue from any step.
struct WarmupCosine {
  double peak = 1e-3;
  // The share of the run in which it rises, below 1.
  double warmup = 0;
  double floor = 0;

  // `progress` is the share of the run that is done.
  double at(double progress) const {
    if (progress < warmup) return peak * progress / warmup;
    const double done = std::min((progress - warmup) / (1 - warmup), 1.0);
    return std::lerp(floor, peak, (1 + std::cos(std::numbers::pi * done)) / 2);
  }
};

}  // namespace tutti::trainer
