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

// The defaults are nnAudio's. CqtOptions describes the fields that both have.
struct VqtOptions {
  int64_t sample_rate = 22050;
  // The transform is fastest if 2^(octaves - 1) divides it.
  int64_t hop_length = 512;
  double fmin = 32.7;
  std::optional<double> fmax = std::nullopt;
  int64_t n_bins = 84;
  int64_t bins_per_octave = 12;
  // Hertz added to every bin's bandwidth, which shortens the low bins' kernels most.
  double gamma = 0;
  double filter_scale = 1;
  int64_t norm = 1;
  Window window = Window::kHann;
  PadMode pad_mode = PadMode::kReflect;
  SpectrumFormat format = SpectrumFormat::kMagnitude;
  CqtScale scale = CqtScale::kLibrosa;
};

// The frames of a clip of `samples`, or of each of `lengths` (int64, on their device).
int64_t frame_count(const VqtOptions& options, int64_t samples);
torch::Tensor frame_count(const VqtOptions& options, const torch::Tensor& lengths);

// The variable-Q transform, in centred frames: waves -> [B, bins, frames], or [B, bins, frames, 2]
// for kComplex. From the top octave down, it halves the sample rate for as long as the hop stays
// whole. So with a gamma of 0 it only approximates Cqt. framing.h describes the arguments and the
// errors.
class VqtImpl : public torch::nn::Cloneable<VqtImpl> {
 public:
  explicit VqtImpl(const VqtOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const VqtOptions& options() const { return options_; }

  // [2, bins, size], for the real and the imaginary part, each at its octave's rate and scaled.
  torch::Tensor kernels;
  // The filter that halves the rate, as blocks of a Toeplitz matrix.
  torch::Tensor lowpass;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  VqtOptions options_;
};
TORCH_MODULE(Vqt);

}  // namespace tutti::audio
