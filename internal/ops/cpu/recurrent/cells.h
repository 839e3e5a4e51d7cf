#pragma once

#include <cstdint>

// One time step of an LSTM or a GRU, without its products.
namespace tutti::ops::cpu {

enum class Cell : uint8_t { kLstm, kGru };

// An LSTM's are input, forget, candidate and output. A GRU's are reset, update and candidate.
constexpr int64_t gates_of(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }

struct Cells {
  Cell cell;
  int64_t rows;
  int64_t width;
  // [rows, 4 * width]: the input's part of the gates. A step leaves the activated gates there, and
  // after a GRU's three the state's part of its candidate.
  float* gates;
  // [rows, width]: the state before the step, which the step writes. A GRU has no c.
  float* h_before;
  float* c_before;
};

// `of_h` is the state's part of the gates. Updates h and c, [rows, width], and copies h to y.
void recur(const Cells& cells, const float* of_h, float* h, float* c, float* y, int64_t y_stride);

// The gradients of a step.
struct CellSlopes {
  const float* y;
  int64_t y_stride;
  // They go from after the step to before it, but for what passes through the gates.
  float* h;
  float* c;
  // Of the two parts of the gates. An LSTM's are the same, and it writes only the first.
  float* of_x;
  float* of_h;
};
void recur_back(const Cells& cells, const CellSlopes& slopes);

}  // namespace tutti::ops::cpu
