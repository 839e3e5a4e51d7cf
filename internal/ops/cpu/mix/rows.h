#pragma once

#include <cstdint>

// On one image, [pixels, channels].
namespace tutti::ops::cpu {

// out = shift + the sum over t of terms[t] * scales[t], with scales [count, channels].
void mix_image(const float* const* terms, int64_t count, const float* scales, const float* shift,
               int64_t pixels, int64_t channels, float* out);

// For one term: dx = dy * scale unless it is null, and dscale = the sum over the pixels of dy * x.
void mix_image_back(const float* dy, const float* x, const float* scale, int64_t pixels,
                    int64_t channels, float* dx, float* dscale);

}  // namespace tutti::ops::cpu
