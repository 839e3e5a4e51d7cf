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

// The defaults are nnAudio's.
struct CqtOptions {
  int64_t sample_rate = 22050;
  int64_t hop_length = 512;
  double fmin = 32.7;
  // If given, it replaces n_bins: there are as many bins as lie below it.
  std::optional<double> fmax = std::nullopt;
  int64_t n_bins = 84;
  int64_t bins_per_octave = 12;
  // Below 1, the kernels are shorter and the bins wider.
  double filter_scale = 1;
  // Each kernel has a unit 1-norm or 2-norm. With 0 it is divided by its length instead.
  int64_t norm = 1;
  Window window = Window::kHann;
  bool center = true;
  PadMode pad_mode = PadMode::kReflect;
  bool trainable = false;
  SpectrumFormat format = SpectrumFormat::kMagnitude;
  CqtScale scale = CqtScale::kLibrosa;
};

// The frames of a clip of `samples`, or of each of `lengths` (int64, on their device).
int64_t frame_count(const CqtOptions& options, int64_t samples);
torch::Tensor frame_count(const CqtOptions& options, const torch::Tensor& lengths);

// The constant-Q transform, computed directly (Brown 1991): waves -> [B, bins, frames], or
// [B, bins, frames, 2] for kComplex. A frame is the power of two that holds the longest kernel.
// framing.h describes the arguments and the errors.
class CqtImpl : public torch::nn::Cloneable<CqtImpl> {
 public:
  explicit CqtImpl(const CqtOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& waves, const torch::Tensor& lengths = {});

  const CqtOptions& options() const { return options_; }

  // [2, bins, frame], for the real and the imaginary part. Unless they are trainable, the zeros
  // around each octave's kernels are skipped.
  torch::Tensor kernels;
  torch::Tensor gains;  // [bins, 1]

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  CqtOptions options_;
};
TORCH_MODULE(Cqt);

}  // namespace tutti::audio
