#include "tutti/asr/internal/data/chunks.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <exception>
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

ChunkReader::ChunkReader(std::span<const Utterance> recordings, int64_t sample_rate,
                         int64_t window_seconds)
    : recordings_(recordings), rate_(sample_rate), most_(window_seconds * sample_rate) {}

void ChunkReader::fill() {
  if (!reader_) {
    const Utterance& recording = recordings_[recording_];
    file_.emplace(decoding::File::open(recording.audio));
    reader_.emplace(*file_, rate_, recording.offset_seconds, recording.duration_seconds);
  }
  while (std::ssize(pending_) <= most_ && !reader_->ended()) {
    const decoding::Samples block = reader_->next();
    std::copy_n(block.values.get(), block.size, std::back_inserter(pending_));
  }
  if (reader_->ended()) {
    recordings_[recording_].check_unchanged();
    recordings_[recording_].check_end(static_cast<double>(start_ + std::ssize(pending_)) / rate_);
  }
}

Chunk ChunkReader::next() {
  Chunk chunk{.recording = recording_, .start = start_};
  try {
    fill();
  } catch (const std::exception& error) {
    chunk.error = recordings_[recording_].audio + ": " + error.what();
    pending_.clear();
  }
  chunk.last = std::ssize(pending_) <= most_;
  // A pause between words is longer than the silence within one.
  const int64_t size =
      chunk.last ? std::ssize(pending_) : quietest(std::span(pending_).first(most_), rate_ / 4);
  chunk.wave = at::tensor(at::ArrayRef<float>(pending_).slice(0, size), at::kFloat);
  pending_.erase(pending_.begin(), pending_.begin() + size);
  start_ += size;
  if (chunk.last) {
    reader_.reset();
    file_.reset();
    start_ = 0;
    ++recording_;
  }
  return chunk;
}

}  // namespace tutti::asr::internal
