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

// The first seven fields mean what they do in StftOptions, and have the same defaults.
struct GriffinLimOptions {
  int64_t n_fft = 2048;
  std::optional<int64_t> hop_length = std::nullopt;  // win_length / 4
  std::optional<int64_t> win_length = std::nullopt;  // n_fft
  Window window = Window::kHann;
  bool center = true;
  PadMode pad_mode = PadMode::kReflect;
  bool symmetric_window = false;
  int64_t n_iter = 32;
  // From 0, which is the original algorithm, to 1.
  double momentum = 0.99;
  // Of the random phases at the start.
  uint64_t seed = 0;
};

// Finds waves whose STFT has about the given magnitudes, by the fast Griffin-Lim algorithm
// (Perraudin et al. 2013).
//
//   magnitudes  [B, n_fft / 2 + 1, frames]
//   lengths     optionally the clips' samples, as given to Stft: later frames are ignored, and the
//               result is zero past each length
//   samples     the width of the result, which must have that many frames; by default, the least
//   phases      optionally the radians to start from, in the shape of the magnitudes
//
// A random phase depends only on the seed, the frame and the bin. So a clip starts from the same
// phases in any batch, on any replica and in every call.
//
// Returns [B, samples]. Types, threads and errors are as framing.h says, but values go unchecked.
class GriffinLimImpl : public torch::nn::Cloneable<GriffinLimImpl> {
 public:
  explicit GriffinLimImpl(const GriffinLimOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& magnitudes, const torch::Tensor& lengths = {},
                        std::optional<int64_t> samples = std::nullopt,
                        const torch::Tensor& phases = {});

  const GriffinLimOptions& options() const { return options_; }

  torch::Tensor window;  // [n_fft]

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())},
                           {2, torch::nn::AnyValue(std::optional<int64_t>())},
                           {3, torch::nn::AnyValue(torch::Tensor())})

 private:
  GriffinLimOptions options_;
};
TORCH_MODULE(GriffinLim);

}  // namespace tutti::audio
