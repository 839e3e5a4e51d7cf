#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <tuple>

#include "tutti/audio/mel_spectrogram.h"

namespace tutti::audio {

struct LogMelOptions {
  MelOptions mel = {};
  // Over each clip's own frames, every band loses its mean and is divided by its deviation (with
  // n - 1) plus 1e-5.
  bool normalize = false;
  // The features are log(mel + log_guard).
  double log_guard = 0x1p-24;
};

// The front end of a speech model: waves -> features [B, n_mels, frames] and frame counts [B],
// int64, on the device of `lengths` or without them on that of the waves. framing.h describes the
// arguments and the errors.
class LogMelImpl : public torch::nn::Cloneable<LogMelImpl> {
 public:
  explicit LogMelImpl(const LogMelOptions& options = {});
  void reset() override;

  std::tuple<torch::Tensor, torch::Tensor> forward(const torch::Tensor& waves,
                                                   const torch::Tensor& lengths = {});

  const LogMelOptions& options() const { return options_; }

  MelSpectrogram mel{nullptr};

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(torch::Tensor())})

 private:
  LogMelOptions options_;
};
TORCH_MODULE(LogMel);

}  // namespace tutti::audio
