#include "tutti/internal/ops/cpu/recurrent/cells.h"

#include "tutti/internal/ops/cpu/vectors/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "internal/ops/cpu/recurrent/cells.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "tutti/internal/ops/cpu/activation/curves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::ops::cpu::HWY_NAMESPACE {
namespace {

// A vector of one row's cells, in arrays of any number of parts.
struct Spot {
  Vector get(const float* rows, int64_t parts = 1, int64_t part = 0) const {
    return load(rows + (row * parts + part) * width + j, width - j);
  }
  void put(Vector value, float* rows, int64_t parts = 1, int64_t part = 0) const {
    store(value, rows + (row * parts + part) * width + j, width - j);
  }

  int64_t row, j, width;
};

// Each returns the next h.
HWY_INLINE Vector lstm(const Cells& cells, Spot at, const float* of_h, float* c) {
  const auto sum = [&](int64_t gate) HWY_ATTR {
    return hn::Add(at.get(cells.gates, 4, gate), at.get(of_h, 4, gate));
  };
  const Vector gates[] = {sigmoid(sum(0)), sigmoid(sum(1)), tanh_of(sum(2)), sigmoid(sum(3))};
  for (int64_t i = 0; i < 4; ++i) at.put(gates[i], cells.gates, 4, i);
  const Vector before = at.get(c), next = hn::MulAdd(gates[1], before, hn::Mul(gates[0], gates[2]));
  at.put(before, cells.c_before);
  at.put(next, c);
  return hn::Mul(gates[3], tanh_of(next));
}

HWY_INLINE Vector gru(const Cells& cells, Spot at, const float* of_h, Vector h) {
  const auto sum = [&](int64_t gate) HWY_ATTR {
    return hn::Add(at.get(cells.gates, 4, gate), at.get(of_h, 3, gate));
  };
  const Vector reset = sigmoid(sum(0)), update = sigmoid(sum(1)), recalled = at.get(of_h, 3, 2);
  const Vector candidate = tanh_of(hn::MulAdd(reset, recalled, at.get(cells.gates, 4, 2)));
  const Vector gates[] = {reset, update, candidate, recalled};
  for (int64_t i = 0; i < 4; ++i) at.put(gates[i], cells.gates, 4, i);
  return hn::MulAdd(hn::Sub(h, candidate), update, candidate);
}

void forward(const Cells cells, const float* of_h, float* h, float* c, float* y, int64_t y_stride) {
  for (Spot at{0, 0, cells.width}; at.row < cells.rows; ++at.row) {
    for (at.j = 0; at.j < at.width; at.j += kLanes) {
      const Vector before = at.get(h);
      const Vector next =
          cells.cell == Cell::kLstm ? lstm(cells, at, of_h, c) : gru(cells, at, of_h, before);
      at.put(before, cells.h_before);
      at.put(next, h);
      store(next, y + at.row * y_stride + at.j, at.width - at.j);
    }
  }
}

HWY_INLINE void lstm_back(const Cells& cells, Spot at, Vector dh, const CellSlopes& d) {
  const Vector input = at.get(cells.gates, 4, 0), forget = at.get(cells.gates, 4, 1);
  const Vector candidate = at.get(cells.gates, 4, 2), output = at.get(cells.gates, 4, 3);
  const Vector before = at.get(cells.c_before),
               squashed = tanh_of(hn::MulAdd(forget, before, hn::Mul(input, candidate)));
  const Vector dc = hn::Add(at.get(d.c), through_tanh(hn::Mul(dh, output), squashed));
  at.put(through_sigmoid(hn::Mul(dc, candidate), input), d.of_x, 4, 0);
  at.put(through_sigmoid(hn::Mul(dc, before), forget), d.of_x, 4, 1);
  at.put(through_tanh(hn::Mul(dc, input), candidate), d.of_x, 4, 2);
  at.put(through_sigmoid(hn::Mul(dh, squashed), output), d.of_x, 4, 3);
  at.put(hn::Mul(dc, forget), d.c);
  at.put(hn::Zero(kD), d.h);
}

HWY_INLINE void gru_back(const Cells& cells, Spot at, Vector dh, const CellSlopes& d) {
  const Vector reset = at.get(cells.gates, 4, 0), update = at.get(cells.gates, 4, 1);
  const Vector candidate = at.get(cells.gates, 4, 2), recalled = at.get(cells.gates, 4, 3);
  const Vector of_candidate = through_tanh(hn::NegMulAdd(dh, update, dh), candidate);
  const Vector of_reset = through_sigmoid(hn::Mul(of_candidate, recalled), reset);
  const Vector of_update =
      through_sigmoid(hn::Mul(dh, hn::Sub(at.get(cells.h_before), candidate)), update);
  for (float* part : {d.of_x, d.of_h}) {
    at.put(of_reset, part, 3, 0);
    at.put(of_update, part, 3, 1);
  }
  at.put(of_candidate, d.of_x, 3, 2);
  at.put(hn::Mul(of_candidate, reset), d.of_h, 3, 2);
  at.put(hn::Mul(dh, update), d.h);
}

void backward(const Cells cells, const CellSlopes d) {
  for (Spot at{0, 0, cells.width}; at.row < cells.rows; ++at.row) {
    for (at.j = 0; at.j < at.width; at.j += kLanes) {
      const Vector dh =
          hn::Add(at.get(d.h), load(d.y + at.row * d.y_stride + at.j, at.width - at.j));
      cells.cell == Cell::kLstm ? lstm_back(cells, at, dh, d) : gru_back(cells, at, dh, d);
    }
  }
}

}  // namespace
}  // namespace tutti::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::ops::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void recur(const Cells& cells, const float* of_h, float* h, float* c, float* y, int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(forward)(cells, of_h, h, c, y, y_stride);
}

void recur_back(const Cells& cells, const CellSlopes& slopes) {
  HWY_DYNAMIC_DISPATCH(backward)(cells, slopes);
}

}  // namespace tutti::ops::cpu
#endif
