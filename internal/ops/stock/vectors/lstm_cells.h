#pragma once

#include <cstdint>

// One time step of an LSTM, without its products. A row has `width` cells, and four times as many
// gates: input, forget, candidate and output.
namespace tutti::ops::cpu {

struct Cells {
  int64_t rows;
  int64_t width;
  float* gates;
  const float* c_before;
  float* c;
};

// Activates the gates in place, and writes c and h.
void lstm_step(const Cells& cells, float* h);

// The gradient of h is `dh` plus `dy`, which may be null. `dc` becomes that of c_before.
void lstm_step_back(const Cells& cells, const float* dh, const float* dy, float* dc, float* dgates);

}  // namespace tutti::ops::cpu
