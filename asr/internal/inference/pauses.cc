#include "tutti/asr/internal/inference/pauses.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <vector>

namespace tutti::asr::internal {
namespace {

constexpr int64_t kFramesInSecond = 20;
constexpr int64_t kFramesInPause = PauseFinder::kSeconds * kFramesInSecond;
constexpr double kMarginSeconds = 0.3;

// Levels are in dB. Speech that is as loud as the noise around it still rises by more than kSteady.
constexpr double kSteady = 5;
constexpr double kFaint = -40;
constexpr double kFaintBelowLoudest = 10;
constexpr double kSilence = -100;
// Up to this many loud frames are a click, and no word.
constexpr int64_t kFramesInClick = 2;

double share_for(double hertz, int64_t rate) {
  return 1 - std::exp(-2 * std::numbers::pi * hertz / static_cast<double>(rate));
}

}  // namespace

PauseFinder::PauseFinder(int64_t sample_rate)
    : frame_size_(sample_rate / kFramesInSecond),
      margin_(std::llround(kMarginSeconds * sample_rate)),
      high_share_(share_for(3000, sample_rate)),
      low_share_(share_for(250, sample_rate)),
      loudest_(kSilence) {}

void PauseFinder::push(std::span<const float> samples) {
  for (const float sample : samples) {
    // The offset keeps the filters from decaying into denormals, which are slow.
    double x = sample + 1e-20;
    for (const int i : {0, 1}) x = filters_[i] += high_share_ * (x - filters_[i]);
    for (const int i : {2, 3}) x += 1e-20 - (filters_[i] += low_share_ * (x - filters_[i]));
    energy_ += x * x;
    if (++samples_ % frame_size_ != 0) continue;
    recent_.push_back(std::max(10 * std::log10(energy_ / frame_size_), kSilence));
    energy_ = 0;
    if (std::ssize(recent_) > kFramesInPause) recent_.pop_front();
    if (std::ssize(recent_) == kFramesInPause) judge_recent_frames();
  }
}

void PauseFinder::judge_recent_frames() {
  const int64_t count = std::ssize(recent_);
  std::vector<double> sorted(recent_.begin(), recent_.end());
  std::ranges::sort(sorted);
  const double top = sorted[count - 1 - kFramesInClick];
  const double limit = sorted[count / 10] + kSteady;
  loudest_ = std::max(loudest_, top);
  if (top > limit || top > std::max(kFaint, loudest_ - kFaintBelowLoudest)) return;
  // A loud frame near either end may belong to a word outside.
  int64_t first = 0, end = count;
  for (int64_t i = 0; i < count / 4; ++i) {
    if (recent_[i] > limit) first = i + 1;
    if (recent_[count - 1 - i] > limit) end = count - 1 - i;
  }
  const int64_t offset = samples_ / frame_size_ - count;
  const Gap pause{(offset + first) * frame_size_, (offset + end) * frame_size_};
  if (pauses_.empty() || pause.begin > pauses_.back().end) pauses_.push_back(pause);
  pauses_.back().end = std::max(pauses_.back().end, pause.end);
}

void PauseFinder::finish() {
  finished_ = true;
  // A shorter recording may be nothing but a pause.
  const int64_t frames = std::ssize(recent_);
  if (frames >= kFramesInPause / 2 && frames < kFramesInPause) judge_recent_frames();
}

std::optional<PauseFinder::Gap> PauseFinder::gap_after(int64_t sample) {
  while (pauses_.size() > 1 && pauses_.front().end <= sample) pauses_.pop_front();
  // No word fits between a pause and an end of the recording that is this near.
  const int64_t near = (kFramesInClick + 1) * frame_size_;
  for (const Gap& pause : pauses_) {
    const Gap gap{pause.begin < near ? 0 : pause.begin + margin_,
                  finished_ && samples_ - pause.end < near ? samples_ : pause.end - margin_};
    if (gap.end > std::max(sample, gap.begin)) return gap;
  }
  return std::nullopt;
}

}  // namespace tutti::asr::internal
