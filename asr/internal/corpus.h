#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tutti/asr/internal/manifest.h"

namespace tutti::asr::internal {

// Attention's memory grows with the square of a clip's length.
inline constexpr int64_t kMaxClipSeconds = 120;

struct Clip {
  at::Tensor wave;  // [samples], float32, on the CPU
  std::string text;
  int64_t line = 0;  // In its manifest.
};

// Decodes one clip at `sample_rate`. Throws std::runtime_error, starting with the path, if it is
// unreadable, too long or holds a sample that is not finite. Thread-safe.
Clip load_clip(const Utterance& utterance, int64_t sample_rate);

// Decodes all of them. Throws std::runtime_error with every line of `manifest` whose clip is bad.
std::vector<Clip> load_clips(const std::filesystem::path& manifest,
                             const std::vector<Utterance>& utterances, int64_t sample_rate);

// 8,000 Hz if most of a sample of the clips were recorded below 16,000 Hz, and otherwise 16,000.
int64_t suitable_sample_rate(const std::vector<Utterance>& utterances);

// Moves a twentieth of the clips, the same ones every time, out of `clips`.
std::vector<Clip> hold_out(std::vector<Clip>& clips);

}  // namespace tutti::asr::internal
