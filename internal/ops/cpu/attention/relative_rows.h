#pragma once

#include <cstdint>

// Vectorised relative attention for one head of one row of the batch. The caller shares the heads
// out among the threads.
namespace tutti::ops::cpu {

// One head of one row of the batch. The pointers are at the head's first column.
struct AttentionHead {
  int64_t frames, width, head_width;
  const float* query_key_value;  // [frames, 3 * width]
  const float* distances;        // [2 * frames - 1, width]
  const float *content_bias, *position_bias;
  const bool* padding;  // [frames]
};

// out: [frames, width]
void attend(const AttentionHead& head, float* out);

// Laid out as the head's fields, and zero to start with.
struct AttentionGradients {
  float *query_key_value, *distances, *content_bias, *position_bias;
};

void attend_back(const AttentionHead& head, const float* dy, const AttentionGradients& gradients);

}  // namespace tutti::ops::cpu
