#pragma once

#include <array>
#include <cstdint>

// A Conformer's depthwise convolutions for inference, with the channels last and their neighbouring
// steps fused in.
namespace tutti::ops::cpu {

struct Filter {
  int64_t channels;
  const float* taps;  // [taps, channels]
  const float* bias;  // [channels]
};

// One row of a padded 3x3 convolution of stride 2: [(width + 1) / 2, channels]. The three `rows`
// are [width, channels], or null in the padding.
void halve_row(const Filter& filter, const std::array<const float*, 3>& rows, int64_t width,
               float* out);

// The same from rows [width] of a single channel, with a ReLU.
void spread_row(const Filter& filter, const std::array<const float*, 3>& rows, int64_t width,
                float* out);

// Frames `begin` to `end` of SiLU(convolution(GLU(x))), for x [frames, 2 * channels] and out
// [frames, channels]. An even number of taps sees one frame more ahead than behind.
void convolve_gated(const Filter& filter, int64_t taps, const float* x, int64_t frames,
                    int64_t begin, int64_t end, float* out);

}  // namespace tutti::ops::cpu
