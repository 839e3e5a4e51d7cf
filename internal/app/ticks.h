#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace tutti::app {

// Where the marks of a chart's linear axis go.
struct Ticks {
  // 1, 2 or 5 times a power of ten.
  double step = 1;
  // Its multiples within the axis.
  std::vector<double> values;
};

// Up to about `most` marks from `low` to `high`, at least `least_step` apart.
inline Ticks even_ticks(double low, double high, int most, double least_step = 0) {
  const double rough = (high - low) / most;
  const double unit = std::pow(10, std::floor(std::log10(rough)));
  const int factor = rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : rough > unit ? 2 : 1;
  Ticks ticks{.step = std::max(least_step, unit * factor), .values = {}};
  for (int i = 0; i <= most; ++i) {
    const double value = (std::ceil(low / ticks.step) + i) * ticks.step;
    if (value <= high) ticks.values.push_back(value);
  }
  return ticks;
}

}  // namespace tutti::app
