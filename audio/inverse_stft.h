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

// The fields mean what they do in StftOptions, and have the same defaults.
struct InverseStftOptions {
  int64_t n_fft = 2048;
  std::optional<int64_t> hop_length = std::nullopt;  // win_length / 4
  std::optional<int64_t> win_length = std::nullopt;  // n_fft
  Window window = Window::kHann;
  bool center = true;
  bool symmetric_window = false;
  bool trainable_kernels = false;
  bool trainable_window = false;
};

// Undoes Stft by weighted overlap-add. A sample that no window covers comes back as zero.
//
//   spectrum  [B, n_fft / 2 + 1, frames, 2], or complex without the last axis
//   lengths   optionally the clips' samples, as given to Stft: later frames are ignored, and the
//             result is zero past each length
//   samples   the width of the result; by default, what the frames span without their padding
//
// Returns [B, samples]. Types, threads and errors are as framing.h says, but values go unchecked.
class InverseStftImpl : public torch::nn::Cloneable<InverseStftImpl> {
 public:
  explicit InverseStftImpl(const InverseStftOptions& options = {});
  void reset() override;

  torch::Tensor forward(const torch::Tensor& spectrum, const torch::Tensor& lengths = {},
                        std::optional<int64_t> samples = std::nullopt);

  const InverseStftOptions& options() const { return options_; }

  torch::Tensor window;   // [n_fft]
  torch::Tensor kernels;  // [bins, 2, n_fft], only if they are trainable

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())},
                           {2, torch::nn::AnyValue(std::optional<int64_t>())})

 private:
  // [B, bins, n, 2] -> [B, n, n_fft]
  torch::Tensor frames_of(const torch::Tensor& spectrum) const;

  InverseStftOptions options_;
};
TORCH_MODULE(InverseStft);

}  // namespace tutti::audio
