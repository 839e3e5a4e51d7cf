#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <cstdint>
#include <optional>

#include "tutti/audio/framing.h"

namespace tutti::audio {

// Where the bins lie: at the FFT's frequencies, or evenly or geometrically from fmin towards fmax.
enum class FrequencyScale { kFft, kLinear, kLog };

// The defaults are nnAudio's.
struct StftOptions {
  int64_t n_fft = 2048;
  std::optional<int64_t> hop_length = std::nullopt;  // win_length / 4
  std::optional<int64_t> win_length = std::nullopt;  // n_fft; a shorter window is centred in it
  Window window = Window::kHann;
  bool center = true;
  PadMode pad_mode = PadMode::kReflect;
  SpectrumFormat format = SpectrumFormat::kComplex;
  // Makes the windowed cosine and sine kernels parameters.
  bool trainable = false;
  bool symmetric_window = false;
  // Each sample loses this share of the one before it.
  double preemphasis = 0;
  // A centred clip then has samples / hop_length frames, as some speech checkpoints expect.
  bool drop_last_frame = false;
  std::optional<int64_t> freq_bins = std::nullopt;  // n_fft / 2 + 1
  FrequencyScale freq_scale = FrequencyScale::kFft;
  // These three matter only for kLinear and kLog.
  int64_t sample_rate = 22050;
  double fmin = 50;
  double fmax = 6000;
};

// The frames of a clip of `samples`, or of each of `lengths` (int64, on their device).
int64_t frame_count(const StftOptions& options, int64_t samples);
torch::Tensor frame_count(const StftOptions& options, const torch::Tensor& lengths);

// The short-time Fourier transform: waves -> [B, bins, frames], or [B, bins, frames, 2] for
// kComplex. framing.h describes the arguments and the errors.
class StftImpl : public torch::nn::Cloneable<StftImpl> {
 public:
  explicit StftImpl(const StftOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const StftOptions& options() const { return options_; }

  // The FFT uses `window`, [n_fft]. A trainable transform, or one on another scale, has
  // `kernels` instead: [2, bins, n_fft], for the real and the imaginary part.
  torch::Tensor window;
  torch::Tensor kernels;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  StftOptions options_;
};
TORCH_MODULE(Stft);

}  // namespace tutti::audio
