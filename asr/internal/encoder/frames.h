#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>

#include <cstdint>
#include <vector>

namespace tutti::asr::internal {

// What the blocks know of their frames, [B, T, width].
struct Frames {
  // Joins the results of `layer(x, padding)` for each clip of a row, or for the whole batch.
  template <class Layer>
  at::Tensor by_clip(const at::Tensor& x, const Layer& layer) const {
    if (clips.size() < 2) return layer(x, padding);
    std::vector<at::Tensor> parts = x.split_with_sizes(clips, 1);
    for (at::Tensor& part : parts) part = layer(part, padding.narrow(1, 0, part.size(1)));
    return at::cat(parts, 1);
  }

  at::Tensor padding;  // bool [B, T]
  // relative_positions() of the frames. Frozen blocks need none.
  at::Tensor positions{};
  // If any, there is one row and no padding, and clips of these lengths follow one another.
  std::vector<int64_t> clips{};
};

}  // namespace tutti::asr::internal
