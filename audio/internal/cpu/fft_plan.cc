#include "tutti/audio/internal/cpu/fft_plan.h"

#include <cmath>
#include <map>
#include <mutex>
#include <numbers>
#include <utility>

namespace tutti::audio::internal {
namespace {

constexpr int64_t kLargestSize = 32768;

// Empty if `points` has another prime factor. The eights come last, where no twiddles are needed.
std::vector<int> radices(int64_t points) {
  std::vector<int> result;
  for (const int odd : {5, 3}) {
    for (; points % odd == 0; points /= odd) result.push_back(odd);
  }
  int twos = 0;
  for (; points % 2 == 0; points /= 2) ++twos;
  if (points != 1) return {};
  if (twos == 1) {
    result.push_back(2);
    return result;
  }
  for (; twos % 3 != 0; twos -= 2) result.push_back(4);
  result.insert(result.end(), twos / 3, 8);
  return result;
}

void append_root(std::vector<float>& table, int64_t k, int64_t n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
  table.push_back(static_cast<float>(std::cos(angle)));
  table.push_back(static_cast<float>(std::sin(angle)));
}

FftPlan make_plan(int64_t size) {
  FftPlan plan;
  plan.size = size;
  const int64_t points = size / 2;
  int64_t span = points;
  for (const int radix : radices(points)) {
    FftPlan::Stage stage{.radix = radix, .stride = span / radix, .twiddles = {}};
    for (int64_t j = 0; j < stage.stride; ++j) {
      for (int k = 1; k < radix; ++k) append_root(stage.twiddles, j * k, span);
    }
    span = stage.stride;
    plan.stages.push_back(std::move(stage));
  }
  for (int64_t frequency = 0; frequency <= points; ++frequency) {
    int64_t digits = frequency;
    int64_t position = 0;
    for (const auto& stage : plan.stages) {
      position += digits % stage.radix * stage.stride;
      digits /= stage.radix;
    }
    plan.position.push_back(static_cast<int32_t>(position));
  }
  for (int64_t k = 0; k <= points / 2; ++k) append_root(plan.rotations, k, size);
  return plan;
}

}  // namespace

const FftPlan* fft_plan(int64_t size) {
  if (size < 4 || size > kLargestSize || size % 4 != 0 || radices(size / 2).empty()) return nullptr;
  static std::mutex mutex;
  // Never destroyed, since other threads may still compute while the process exits.
  static auto& plans = *new std::map<int64_t, FftPlan>;
  const std::lock_guard lock(mutex);
  auto found = plans.find(size);
  if (found == plans.end()) found = plans.emplace(size, make_plan(size)).first;
  return &found->second;
}

}  // namespace tutti::audio::internal
