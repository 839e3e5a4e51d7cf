#pragma once

#include <torch/types.h>

#include <cstdint>
#include <functional>

#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"

namespace tutti::audio {

// Gives the frames of a module from chunks of any size, each as soon as its samples have come:
//
//   MelStream stream(mel);
//   while (recording) consume(stream.push(next_chunk()));
//   consume(stream.finish());
//
// It keeps about a window of samples, and no gradients. Use it from one thread at a time.
class MelStream {
 public:
  explicit MelStream(MelSpectrogram mel);
  // Throws std::invalid_argument if the module normalises, since that needs the whole clip.
  explicit MelStream(LogMel log_mel);

  // [samples] or [B, samples], on the module's device -> [B, n_mels, new frames], maybe none.
  // Throws std::invalid_argument, and ignores the chunk, where forward() would or if B changes.
  torch::Tensor push(const torch::Tensor& chunk);

  // Returns the frames that reach past the end. The next push() starts a new clip.
  torch::Tensor finish();

 private:
  // Frames from emitted_ up to `ready`, of the samples from start_ on.
  torch::Tensor frames(const torch::Tensor& samples, int64_t ready) const;

  MelSpectrogram mel_;
  std::function<torch::Tensor(const torch::Tensor&)> forward_;
  torch::Tensor tail_;
  // The position of tail_ in the clip, a multiple of the hop.
  int64_t start_ = 0;
  int64_t emitted_ = 0;
};

}  // namespace tutti::audio
