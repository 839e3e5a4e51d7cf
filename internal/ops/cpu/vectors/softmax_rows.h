#pragma once

#include <cstdint>

// Vectorised over one row of `size` floats, at least one.
namespace tutti::ops::cpu {

// log(sum(exp(row))). NaN if the row holds one.
float log_sum_exp(const float* row, int64_t size);

// out = exp(row - log_total) * scale, for the row's own log_sum_exp.
void scaled_softmax(const float* row, int64_t size, float log_total, float scale, float* out);

}  // namespace tutti::ops::cpu
