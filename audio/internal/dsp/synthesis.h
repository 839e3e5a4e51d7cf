#pragma once

#include <torch/types.h>

#include <cstdint>

#include "tutti/audio/internal/dsp/clips.h"

// What the modules that start from a spectrum share.
namespace tutti::audio::internal {

// Throws std::invalid_argument, starting with `module`, unless `input` is floating point, has the
// shape [B, bands, frames] and is on `device`.
void require_spectrogram(const char* module, const char* name, const torch::Tensor& input,
                         int64_t bands, c10::Device device);

// The same, if the hop leaves gaps between windows of `win_length`.
void require_no_gaps(const char* module, const Framing& framing, int64_t win_length);

// A clip of this many samples would have more than `frames`.
int64_t samples_beyond(const Framing& framing, int64_t frames);

// Zeroes the imaginary parts in [B, n, bins, 2] that no real signal of `size` has, since cuFFT
// does not ignore them.
void zero_unreal_parts(const torch::Tensor& parts, int64_t size);

// The sum of `frames`, [B, n, size], each under `window`: [B, (n - 1) * hop + size].
torch::Tensor overlap_add(const torch::Tensor& frames, const torch::Tensor& window, int64_t hop);

// What overlap_add()'s result must be multiplied by to undo both windows, if the frames in `used`,
// [B, 1, n], went into it. Zero where no window covers a sample.
torch::Tensor overlap_gain(const torch::Tensor& used, const torch::Tensor& window, int64_t hop);

}  // namespace tutti::audio::internal
