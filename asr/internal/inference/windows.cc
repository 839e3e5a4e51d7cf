#include "tutti/asr/internal/inference/windows.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <iterator>

namespace tutti::asr::internal {
namespace {

// The middle of the quietest `span` samples in the second half.
int64_t quietest(std::span<const float> wave, int64_t span) {
  const int64_t first = std::ssize(wave) / 2;
  double energy = 0;
  double least = HUGE_VAL;
  int64_t best = std::ssize(wave);
  for (int64_t i = first; i < std::ssize(wave); ++i) {
    energy += std::abs(wave[i]);
    if (i - first < span) continue;
    energy -= std::abs(wave[i - span]);
    if (energy > least) continue;
    least = energy;
    best = i - span / 2;
  }
  return best;
}

}  // namespace

WindowCutter::WindowCutter(int64_t sample_rate, int64_t window_seconds)
    : rate_(sample_rate), most_(window_seconds * sample_rate), pauses_(sample_rate) {}

bool WindowCutter::hungry() const {
  // Enough to know of any pause that starts soon after the window.
  return !finished_ && std::ssize(pending_) <= most_ + 2 * PauseFinder::kSeconds * rate_;
}

void WindowCutter::push(std::span<const float> samples) {
  pending_.insert(pending_.end(), samples.begin(), samples.end());
  pauses_.push(samples);
  skip_gap();
}

void WindowCutter::finish() {
  finished_ = true;
  pauses_.finish();
  skip_gap();
}

void WindowCutter::drop(int64_t count) {
  pending_.erase(pending_.begin(), pending_.begin() + count);
  start_ += count;
}

void WindowCutter::skip_gap() {
  const auto gap = pauses_.gap_after(start_);
  if (gap && gap->begin <= start_) drop(gap->end - start_);
}

Window WindowCutter::next() {
  const auto gap = pauses_.gap_after(start_);
  int64_t size = gap ? gap->begin - start_ : std::ssize(pending_);
  if (size > most_) {
    // The rest must be more than a scrap of noise. A pause between words is longer than the silence
    // within one.
    const int64_t longest = std::min(most_, size - std::min(rate_, most_ / 8));
    size = quietest(std::span(pending_).first(longest), rate_ / 4);
  }
  Window window{.start = start_,
                .wave = at::tensor(at::ArrayRef<float>(pending_).slice(0, size), at::kFloat),
                .last = finished_ && size == std::ssize(pending_)};
  drop(size);
  skip_gap();
  return window;
}

}  // namespace tutti::asr::internal
