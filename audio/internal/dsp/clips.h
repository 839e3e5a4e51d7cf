#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>
#include <torch/types.h>

#include <cstdint>

#include "tutti/audio/framing.h"

// What every feature module does before its own arithmetic: it checks the waves and their lengths,
// and cuts the clips into frames.
namespace tutti::audio::internal {

// How a clip is cut into frames.
struct Framing {
  int64_t size = 0;
  int64_t hop = 0;
  // Samples added at each end: size / 2 for centred frames.
  int64_t padding = 0;
  PadMode pad_mode = PadMode::kReflect;
  double preemphasis = 0;
  bool drop_last = false;

  int64_t count(int64_t samples) const;
  torch::Tensor count(const torch::Tensor& lengths) const;
};

// A module's checked arguments.
struct Clips {
  // `device` is the module's. Throws std::invalid_argument, starting with `module`.
  Clips(const char* module, c10::Device device, const torch::Tensor& waves,
        const torch::Tensor& lengths);

  // The frames of the padded batch. Throws if it has clips but no frame.
  int64_t frames(const Framing& framing) const;
  // Throws if a clip on the CPU holds a NaN or an infinity.
  void require_finite() const;
  c10::ScalarType feature_type() const;
  // [B] int64 on the waves' device, within [0, samples]. Made on first use, since on a GPU that
  // takes launches which the kernels do without.
  const torch::Tensor& lengths() const;

  const char* module;
  torch::Tensor waves;  // [B, samples]
  bool ragged;          // False if every clip is known to fill its row.
  // If ragged: [B] int32 or int64 on the waves' device. They may be out of range on an accelerator.
  torch::Tensor given_lengths;

 private:
  mutable torch::Tensor lengths_;
};

// `lengths` as int64 on `device`, within [0, limit]. Checks the values only if they are on the CPU.
torch::Tensor checked_lengths(const char* module, const torch::Tensor& lengths, int64_t rows,
                              int64_t limit, c10::Device device);

// The sample that each of the positions [begin, end) shows in clips of `lengths`, [B, 1]. It is out
// of range where the padding is zero. The result broadcasts to [B, end - begin].
torch::Tensor padded_positions(const torch::Tensor& lengths, const Framing& framing, int64_t begin,
                               int64_t end);

// [B, 1, frames]: true for the frames before each clip's count.
torch::Tensor valid_frames(const torch::Tensor& counts, int64_t frames);

// Whether autograd would record an operation on any of these.
bool needs_gradient(at::TensorList tensors);

// How many frames of each row of a non-empty batch to compute at a time.
int64_t frames_in_block(const torch::Tensor& batch, const Framing& framing);

// Applies `transform`, [B, n, size] -> [B, bands, n, ...], to all frames, and zeroes the result
// past each clip's end. Long clips go in blocks, so that the temporaries stay small.
torch::Tensor map_frames(const Clips& clips, const Framing& framing,
                         c10::function_ref<torch::Tensor(const torch::Tensor&)> transform);

}  // namespace tutti::audio::internal
