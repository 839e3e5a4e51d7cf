#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "tutti/asr/internal/corpus/utterance.h"

// Reads the audio of a corpus's clips for training, and pads clips into one tensor. A clip is read
// whole; inference/chunks.h serves long recordings.
namespace tutti::asr::internal {

// In training, attention's memory grows with the square of a clip's length.
inline constexpr int64_t kMaxClipSeconds = 120;

// Decodes one clip, up to that limit: [samples], float32. Throws std::runtime_error, starting with
// the path, if it is unreadable or has changed since it was measured. Thread-safe.
at::Tensor read_clip(const Utterance& utterance, int64_t sample_rate);

struct ClipSize {
  int64_t samples = 0;
  int64_t sample_rate = 0;  // The file's own.

  // The samples that read_clip gives at another rate.
  int64_t at(int64_t rate) const { return (samples * rate + sample_rate - 1) / sample_rate; }
};

// Decodes every clip on all cores, so that no run fails hours in, and gives each its fingerprint.
// Throws std::runtime_error with every line whose clip is unreadable or, if `limited`, too long.
// Logs one warning if some clips have channels in opposite phase, or several tracks.
std::vector<ClipSize> measure_clips(std::vector<Utterance>& utterances, bool limited);

// 8,000 Hz if most clips were recorded below 16,000 Hz, and otherwise 16,000.
int64_t suitable_sample_rate(const std::vector<ClipSize>& sizes);

}  // namespace tutti::asr::internal
