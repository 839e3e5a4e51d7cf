#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <cstdint>
#include <optional>

#include "tutti/audio/framing.h"
#include "tutti/audio/stft.h"

namespace tutti::audio {

// The defaults are nnAudio's. The fields mean what they do in MelOptions.
struct GammatoneOptions {
  int64_t sample_rate = 22050;
  int64_t n_fft = 2048;
  int64_t hop_length = 512;
  int64_t n_bins = 64;
  std::optional<int64_t> win_length = std::nullopt;  // n_fft
  Window window = Window::kHann;
  bool center = true;
  PadMode pad_mode = PadMode::kReflect;
  double power = 2;
  double fmin = 0;
  std::optional<double> fmax = std::nullopt;  // sample_rate / 2
  bool trainable_bins = false;
  bool trainable_stft = false;
  bool symmetric_window = false;
  double preemphasis = 0;
  bool drop_last_frame = false;
};

// The frames of a clip of `samples`, or of each of `lengths` (int64, on their device).
int64_t frame_count(const GammatoneOptions& options, int64_t samples);
torch::Tensor frame_count(const GammatoneOptions& options, const torch::Tensor& lengths);

// The spectrogram under the responses of fourth-order gammatone filters, evenly spaced on the ERB
// scale: waves -> [B, n_bins, frames]. framing.h describes the arguments and the errors.
class GammatonegramImpl : public torch::nn::Cloneable<GammatonegramImpl> {
 public:
  explicit GammatonegramImpl(const GammatoneOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const GammatoneOptions& options() const { return options_; }

  Stft stft{nullptr};
  torch::Tensor basis;  // [n_bins, n_fft / 2 + 1]

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  GammatoneOptions options_;
};
TORCH_MODULE(Gammatonegram);

}  // namespace tutti::audio
