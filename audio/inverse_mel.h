#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <cstdint>
#include <vector>

#include "tutti/audio/mel_spectrogram.h"

namespace tutti::audio {

struct InverseMelOptions {
  // Those that made the spectrogram. The basis is the untrained one.
  MelOptions mel = {};
  // With 0, the result is the pseudo-inverse's, less its negative values.
  int64_t n_iter = 128;
};

// Finds STFT magnitudes whose mel spectrogram is nearest to the given one, by non-negative least
// squares. Many spectra fit equally well; it descends to one from the pseudo-inverse's. GriffinLim
// turns the result into waves.
//
//   mel      [B, n_mels, frames], not in logarithms
//   lengths  optionally the clips' samples, as given to MelSpectrogram: later frames are ignored,
//            and are zero in the result
//
// Returns [B, n_fft / 2 + 1, frames]. Types, threads and errors are as framing.h says, but values
// go unchecked.
class InverseMelImpl : public torch::nn::Cloneable<InverseMelImpl> {
 public:
  explicit InverseMelImpl(const InverseMelOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& mel, const torch::Tensor& lengths = {});

  const InverseMelOptions& options() const { return options_; }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  // A run of bins, and the bands that hold any of them.
  struct Tile {
    int64_t first_bin;
    int64_t bins;
    int64_t first_band;
    int64_t bands;
  };

  // [n_mels, n] -> [bins, n], still raised to the mel's power.
  torch::Tensor solve(const torch::Tensor& mel) const;

  InverseMelOptions options_;
  torch::Tensor basis_;           // [n_mels, bins]
  torch::Tensor pseudo_inverse_;  // [bins, n_mels]
  torch::Tensor descent_;         // [bins, n_mels]: from the bands' errors to each bin's step
  std::vector<Tile> tiles_;
};
TORCH_MODULE(InverseMel);

}  // namespace tutti::audio
