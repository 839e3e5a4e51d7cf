#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <cstdint>
#include <optional>

#include "tutti/audio/mel_spectrogram.h"

namespace tutti::audio {

// The defaults are nnAudio's.
struct MfccOptions {
  MelOptions mel = {};
  int64_t n_mfcc = 20;
  // The power of 0 dB.
  double ref = 1;
  // Smaller powers are raised to this.
  double amin = 1e-10;
  // So are those that lie further than this below the peak of their own clip.
  std::optional<double> top_db = 80;
};

// The orthonormal DCT-II of the mel spectrogram in decibels: waves -> [B, n_mfcc, frames].
// framing.h describes the arguments and the errors.
class MfccImpl : public torch::nn::Cloneable<MfccImpl> {
 public:
  explicit MfccImpl(const MfccOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const MfccOptions& options() const { return options_; }

  MelSpectrogram mel{nullptr};
  torch::Tensor dct;  // [n_mfcc, n_mels]

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  MfccOptions options_;
};
TORCH_MODULE(Mfcc);

}  // namespace tutti::audio
