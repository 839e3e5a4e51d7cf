#include "tutti/asr/internal/inference/pauses.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <utility>

namespace tutti::asr::internal {
namespace {

constexpr int64_t kFramesInSecond = 20;
constexpr int64_t kFramesInPause = 2 * kFramesInSecond;
// A shorter recording may be nothing but a pause.
constexpr int64_t kFewestFrames = kFramesInSecond / 2;
constexpr double kMarginSeconds = 0.3;

// Each octave's middle in Hz, and the dB by which steady noise may rise there. Noise wavers most in
// the narrow ones.
constexpr std::pair<double, double> kOctaves[] = {{350, 5.5}, {700, 4.5}, {1400, 4}, {2800, 4}};
// In the loudest octave, in dB.
constexpr double kFaint = -42;
constexpr double kFaintBelowLoudest = 10;
constexpr double kSilence = -100;
// Up to this many loud frames are a click, and no word.
constexpr int64_t kFramesInClick = 2;

}  // namespace

PauseFinder::Octave::Octave(double hertz, double steady, int64_t sample_rate) : steady(steady) {
  const double angle = 2 * std::numbers::pi * hertz / static_cast<double>(sample_rate);
  const double width = std::sin(angle) / 2;
  gain = width / (1 + width);
  feedback1 = 2 * std::cos(angle) / (1 + width);
  feedback2 = (width - 1) / (1 + width);
}

void PauseFinder::Octave::add(double sample) {
  for (auto& [last, before] : states) {
    // The offset keeps the state from decaying into denormals, which are slow.
    const double next = sample + 1e-20 + feedback1 * last + feedback2 * before;
    sample = gain * (next - before);
    before = std::exchange(last, next);
  }
  energy += sample * sample;
}

PauseFinder::PauseFinder(int64_t sample_rate)
    : frame_size_(sample_rate / kFramesInSecond),
      margin_(std::llround(kMarginSeconds * sample_rate)),
      loudest_(kSilence) {
  for (const auto& [hertz, steady] : kOctaves) {
    if (hertz < 0.4 * sample_rate) octaves_.emplace_back(hertz, steady, sample_rate);
  }
}

void PauseFinder::push(std::span<const float> samples) {
  for (const float sample : samples) {
    for (Octave& octave : octaves_) octave.add(sample);
    if (++samples_ % frame_size_ == 0) end_frame();
  }
}

void PauseFinder::end_frame() {
  for (Octave& octave : octaves_) {
    const double power = std::exchange(octave.energy, 0) / frame_size_;
    octave.recent.push_back(std::max(10 * std::log10(power), kSilence));
    if (std::ssize(octave.recent) > kFramesInPause) octave.recent.pop_front();
  }
  if (samples_ >= kFramesInPause * frame_size_) judge_recent_frames();
}

void PauseFinder::judge_recent_frames() {
  const int64_t count = std::ssize(octaves_[0].recent);
  std::vector<bool> loud(count);
  double top = kSilence;
  for (const Octave& octave : octaves_) {
    std::vector<double> sorted(octave.recent.begin(), octave.recent.end());
    std::ranges::sort(sorted);
    top = std::max(top, sorted[count - 1 - kFramesInClick]);
    for (int64_t i = 0; i < count; ++i) {
      if (octave.recent[i] > sorted[count / 10] + octave.steady) loud[i] = true;
    }
  }
  loudest_ = std::max(loudest_, top);
  if (std::ranges::count(loud, true) > kFramesInClick ||
      top > std::max(kFaint, loudest_ - kFaintBelowLoudest)) {
    return;
  }
  // A loud frame near either end may belong to a word outside.
  int64_t first = 0, end = count;
  for (int64_t i = 0; i < count / 4; ++i) {
    if (loud[i]) first = i + 1;
    if (loud[count - 1 - i]) end = count - 1 - i;
  }
  const int64_t offset = samples_ / frame_size_ - count;
  const Gap pause{(offset + first) * frame_size_, (offset + end) * frame_size_};
  if (pauses_.empty() || pause.begin > pauses_.back().end) pauses_.push_back(pause);
  pauses_.back().end = std::max(pauses_.back().end, pause.end);
}

void PauseFinder::finish() {
  finished_ = true;
  const int64_t frames = samples_ / frame_size_;
  if (frames >= kFewestFrames && frames < kFramesInPause) judge_recent_frames();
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
