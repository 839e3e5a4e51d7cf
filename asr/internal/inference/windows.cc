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

std::pair<int64_t, int64_t> Window::in_recording(int64_t begin, int64_t end) const {
  const auto next = std::ranges::upper_bound(pieces, (begin + end) / 2, {}, &Piece::place);
  const Piece& piece = *std::prev(next);
  const int64_t size = (next == pieces.end() ? wave.size(0) : next->place) - piece.place;
  const auto within = [&](int64_t place) {
    return piece.start + std::clamp<int64_t>(place - piece.place, 0, size);
  };
  return {within(begin), within(end)};
}

WindowCutter::WindowCutter(int64_t sample_rate, int64_t window_seconds, int64_t context_seconds)
    : rate_(sample_rate),
      most_(window_seconds * sample_rate),
      context_(context_seconds * sample_rate),
      pauses_(sample_rate) {}

bool WindowCutter::hungry() const { return !finished_ && std::ssize(kept_) <= most_ + rate_; }

void WindowCutter::push(std::span<const float> samples) {
  unsettled_.insert(unsettled_.end(), samples.begin(), samples.end());
  pauses_.push(samples);
  keep_settled();
}

void WindowCutter::finish() {
  finished_ = true;
  pauses_.finish();
  keep_settled();
}

void WindowCutter::keep_settled() {
  const int64_t first = settled_;
  const int64_t end =
      first + std::ssize(unsettled_) - (finished_ ? 0 : PauseFinder::kSecondsToKnow * rate_);
  while (settled_ < end) {
    const auto gap = pauses_.gap_after(settled_);
    if (gap && gap->begin <= settled_) {
      settled_ = std::min(gap->end, end);
      continue;
    }
    const Piece piece{.place = std::ssize(kept_), .start = settled_};
    if (pieces_.empty() ||
        pieces_.back().start - pieces_.back().place != piece.start - piece.place) {
      pieces_.push_back(piece);
    }
    settled_ = gap ? std::min(gap->begin, end) : end;
    kept_.insert(kept_.end(), unsettled_.begin() + (piece.start - first),
                 unsettled_.begin() + (settled_ - first));
  }
  unsettled_.erase(unsettled_.begin(), unsettled_.begin() + (settled_ - first));
}

int64_t WindowCutter::size_of_next() const {
  if (std::ssize(kept_) <= most_) return std::ssize(kept_);
  // The rest must be more than a scrap of noise.
  const int64_t longest =
      std::min(most_ - context_, std::ssize(kept_) - std::min(rate_, most_ / 8));
  const int64_t join =
      std::prev(std::ranges::upper_bound(pieces_, longest, {}, &Piece::place))->place;
  // A pause between words is longer than the silence within one.
  return join >= longest / 2 ? join : quietest(std::span(kept_).first(longest), rate_ / 4);
}

Window WindowCutter::next() {
  const int64_t size = size_of_next();
  const int64_t heard = std::min(size + context_, std::ssize(kept_));
  Window window{.wave = at::tensor(at::ArrayRef<float>(kept_).slice(0, heard), at::kFloat),
                .own = size};
  kept_.erase(kept_.begin(), kept_.begin() + size);
  for (const Piece& piece : std::exchange(pieces_, {})) {
    if (piece.place < heard) window.pieces.push_back(piece);
    if (piece.place <= size) pieces_.clear();
    const int64_t taken = std::max<int64_t>(size - piece.place, 0);
    pieces_.push_back({.place = piece.place + taken - size, .start = piece.start + taken});
  }
  if (finished_ && kept_.empty()) window.total = settled_;
  return window;
}

}  // namespace tutti::asr::internal
