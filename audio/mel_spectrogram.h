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

// The defaults are nnAudio's. StftOptions describes the fields that both have.
struct MelOptions {
  int64_t sample_rate = 22050;
  int64_t n_fft = 2048;
  int64_t hop_length = 512;
  int64_t n_mels = 128;
  std::optional<int64_t> win_length = std::nullopt;  // n_fft
  Window window = Window::kHann;
  bool center = true;
  PadMode pad_mode = PadMode::kReflect;
  // The exponent of the magnitudes.
  double power = 2;
  // HTK's mel scale instead of Slaney's.
  bool htk = false;
  double fmin = 0;
  std::optional<double> fmax = std::nullopt;  // sample_rate / 2
  // Gives each triangle the same area, as Slaney does, instead of a peak of 1.
  bool area_norm = true;
  bool trainable_mel = false;
  bool trainable_stft = false;
  bool symmetric_window = false;
  double preemphasis = 0;
  bool drop_last_frame = false;
};

// The frames of a clip of `samples`, or of each of `lengths` (int64, on their device). By default
// that is 1 + samples / hop_length. An empty clip has none.
int64_t frame_count(const MelOptions& options, int64_t samples);
torch::Tensor frame_count(const MelOptions& options, const torch::Tensor& lengths);

// waves -> [B, n_mels, frames]. framing.h describes the arguments and the errors.
//
//   MelSpectrogram mel(MelOptions{.sample_rate = 16000, .n_fft = 400, .hop_length = 160});
//   torch::Tensor power = mel->forward(waves);
//
// The constructor warns, through TORCH_WARN, of bands so narrow that they hold no FFT bin.
class MelSpectrogramImpl : public torch::nn::Cloneable<MelSpectrogramImpl> {
 public:
  explicit MelSpectrogramImpl(const MelOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const MelOptions& options() const { return options_; }

  Stft stft{nullptr};
  torch::Tensor basis;  // [n_mels, n_fft / 2 + 1]

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  MelOptions options_;
};
TORCH_MODULE(MelSpectrogram);

}  // namespace tutti::audio
