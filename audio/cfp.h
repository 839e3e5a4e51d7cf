#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <cstdint>
#include <vector>

#include "tutti/audio/framing.h"
#include "tutti/audio/stft.h"

namespace tutti::audio {

// The defaults are nnAudio's, whose names are in brackets.
struct CfpOptions {
  int64_t sample_rate = 16000;
  // Hertz from one FFT bin to the next (fr). A frame has sample_rate / resolution samples.
  double resolution = 2;
  int64_t hop_length = 320;
  // Of the Blackman-Harris window in the middle of each frame (window_size).
  int64_t win_length = 2049;
  // The range of pitches (fc and 1 / tc). Band i lies at fmin * 2^(i / bins_per_octave).
  double fmin = 80;
  double fmax = 1000;
  // One for each layer (g): the spectrum, its cepstrum, the spectrum of that, and so on. After the
  // first layer, 0 takes the logarithm.
  std::vector<double> exponents = {0.24, 0.6, 1};
  int64_t bins_per_octave = 48;
};

// The frames of a clip of `samples`, or of each of `lengths` (int64, on their device).
int64_t frame_count(const CfpOptions& options, int64_t samples);
torch::Tensor frame_count(const CfpOptions& options, const torch::Tensor& lengths);

// Combined frequency and periodicity, a feature for finding pitches: waves -> [B, bands, frames].
// It is the product of the last spectrum and the last cepstrum, both on a logarithmic axis. Frames
// are centred and padded with zeros. As in nnAudio, band 0 is always zero. framing.h describes the
// arguments and the errors.
class CfpImpl : public torch::nn::Cloneable<CfpImpl> {
 public:
  explicit CfpImpl(const CfpOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const CfpOptions& options() const { return options_; }

  Stft stft{nullptr};
  torch::Tensor frequency_basis;  // [bands, the FFT's bins up to fmax]
  torch::Tensor period_basis;     // [bands, the lags up to 1 / fmin]

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  CfpOptions options_;
};
TORCH_MODULE(Cfp);

}  // namespace tutti::audio
