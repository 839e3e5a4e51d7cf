#pragma once

#include <cstdint>

// For one sequence. Frames are [frames, channels], and taps [taps, channels].
namespace tutti::ops::cpu {

struct DepthwiseShape {
  int64_t frames;
  int64_t channels;
  int64_t taps;
  // The tap that lies on the output's own frame.
  int64_t centre;
};

// out[t] = the sum over k of taps[k] * in[t + k - centre], with zeros beyond the ends.
void convolve_frames(const DepthwiseShape& shape, const float* in, const float* taps, float* out);

// The gradient of those taps, from that of `out`.
void correlate_frames(const DepthwiseShape& shape, const float* in, const float* gradient,
                      float* taps);

}  // namespace tutti::ops::cpu
