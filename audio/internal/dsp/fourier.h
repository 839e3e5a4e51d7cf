#pragma once

#include <torch/types.h>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/audio/stft.h"

// The parts of the STFT that other modules reuse. audio/stft.cc defines them, beside the module
// itself.
namespace tutti::audio::internal {

// Throws std::invalid_argument, starting with `module`, for options that allow no framing.
Framing framing_of(const char* module, const StftOptions& options);

// The STFT that a filter bank's options describe.
template <typename Options>
StftOptions stft_options(const Options& options) {
  return {.n_fft = options.n_fft,
          .hop_length = options.hop_length,
          .win_length = options.win_length,
          .window = options.window,
          .center = options.center,
          .pad_mode = options.pad_mode,
          .trainable = options.trainable_stft,
          .symmetric_window = options.symmetric_window,
          .preemphasis = options.preemphasis,
          .drop_last_frame = options.drop_last_frame};
}

// The spectrum of `frames`, [B, n, size], under `kernels`, [2, bins, size].
Spectrum correlate(const torch::Tensor& frames, const torch::Tensor& kernels, bool trainable);

// The spectrum of `frames`, [B, n, n_fft].
Spectrum transform(const StftImpl& stft, const torch::Tensor& frames);

}  // namespace tutti::audio::internal
