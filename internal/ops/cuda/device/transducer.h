#pragma once

#include <cmath>
#include <cstdint>

#include "tutti/internal/ops/cuda/device/kernel.h"

namespace tutti::ops::cuda {

// The log-softmax of the blank and of the label. A warp takes one cell.
struct ScoreCells {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t cell = thread.warp_in_grid(), row = cell * classes;
    if (cell >= cells) return;
    float peak = -INFINITY, sum = 0;
    for (int64_t c = thread.lane(); c < classes; c += kWarp) peak = fmaxf(peak, logits[row + c]);
    peak = thread.warp_max(peak);
    for (int64_t c = thread.lane(); c < classes; c += kWarp) sum += expf(logits[row + c] - peak);
    const float total = peak + logf(thread.warp_sum(sum));
    if (thread.lane() > 0) return;
    log_totals[cell] = total;
    log_probs[2 * cell] = logits[row + blank] - total;
    log_probs[2 * cell + 1] = logits[row + labels[cell]] - total;
  }

  Floats logits;
  const int64_t* labels;
  float *log_probs, *log_totals;
  int64_t cells, classes, blank;
};
TUTTI_KERNEL(ScoreCells);

// Its gradient. A warp takes one cell.
struct ScoreCellsBack {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t cell = thread.warp_in_grid(), row = cell * classes;
    if (cell >= cells) return;
    const float of_blank = slopes[2 * cell], of_label = slopes[2 * cell + 1],
                both = of_blank + of_label, total = log_totals[cell];
    const int64_t label = labels[cell];
    for (int64_t c = thread.lane(); c < classes; c += kWarp) {
      const float spread = both == 0 ? 0 : both * expf(logits[row + c] - total);
      out.set(row + c, (c == blank ? of_blank : 0) + (c == label ? of_label : 0) - spread);
    }
  }

  Floats logits;
  const int64_t* labels;
  Floats log_totals, slopes, out;
  int64_t cells, classes, blank;
};
TUTTI_KERNEL(ScoreCellsBack);

// The lattices of a batch. A path's log-probability reaches the thousands, where float32 would lose
// the gradient's digits, so the paths are summed in float64 and only their ratios in float32.
struct Lattices {
  TUTTI_DEVICE int64_t cell_at(int64_t row, int64_t t, int64_t u) const {
    return (row * most_frames + t) * width + u;
  }
  TUTTI_DEVICE double move(int64_t i) const {
    const double value = moves[i];
    return value < impossible ? impossible : value;
  }
  TUTTI_DEVICE double blank(int64_t cell) const { return move(2 * cell); }
  TUTTI_DEVICE double label(int64_t cell) const { return move(2 * cell + 1); }

  // The log-probability of finishing from a cell by each move. The last frame's blank ends the
  // path, and only after the last label. `frames` and `labels` are those still to come.
  TUTTI_DEVICE double by_blank(int64_t cell, int64_t frames, int64_t labels) const {
    if (frames > 0) return blank(cell) + beta[cell + width];
    return labels > 0 ? -HUGE_VAL : blank(cell);
  }
  TUTTI_DEVICE double by_label(int64_t cell, int64_t labels) const {
    return labels > 0 ? label(cell) + beta[cell + 1] : -HUGE_VAL;
  }

  Floats moves;
  const int64_t *frames_of, *length_of;
  // The log-probabilities of reaching each cell, and of finishing from it.
  double *alpha, *beta;
  int64_t rows, most_frames, width;
  double impossible;
};

// Fills alpha and beta by anti-diagonals, whose cells do not depend on each other. A row has one
// block for each of the two.
struct WalkLattices : Lattices {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t row = thread.block / 2, last_t = frames_of[row] - 1, last_u = length_of[row];
    for (int64_t diagonal = 0; diagonal <= last_t + last_u; ++diagonal) {
      // For beta, t and u count back from the last cell.
      for (int64_t u = thread.index; u <= last_u && u <= diagonal; u += thread.threads) {
        const int64_t t = diagonal - u;
        if (t > last_t) continue;
        if (thread.block % 2 == 0) {
          const int64_t cell = cell_at(row, t, u);
          alpha[cell] = diagonal == 0 ? 0 : reach(cell, t, u);
        } else {
          const int64_t cell = cell_at(row, last_t - t, last_u - u);
          beta[cell] = log_add(by_blank(cell, t, u), by_label(cell, u));
        }
      }
      thread.sync();
    }
  }

  TUTTI_DEVICE double reach(int64_t cell, int64_t t, int64_t u) const {
    return log_add(t > 0 ? alpha[cell - width] + blank(cell - width) : -HUGE_VAL,
                   u > 0 ? alpha[cell - 1] + label(cell - 1) : -HUGE_VAL);
  }

  TUTTI_DEVICE static double log_add(double a, double b) {
    return (a > b ? a : b) + log1pf(expf(-fabsf(static_cast<float>(a - b))));
  }
};
TUTTI_KERNEL(WalkLattices);

// A move's slope is minus the share of the paths that take it. A thread takes one cell.
struct LatticeSlopes : Lattices {
  TUTTI_DEVICE void operator()(const Thread& thread) const {
    const int64_t cell = thread.in_grid(), row = cell / (most_frames * width);
    if (row >= rows) return;
    const int64_t start = cell_at(row, 0, 0), frames = frames_of[row] - 1 - (cell - start) / width,
                  labels = length_of[row] - cell % width;
    const bool inside = frames >= 0 && labels >= 0;
    const double before = inside ? alpha[cell] - beta[start] : 0;
    slopes.set(2 * cell, inside ? slope(before + by_blank(cell, frames, labels)) : 0);
    slopes.set(2 * cell + 1, inside ? slope(before + by_label(cell, labels)) : 0);
    if (cell == start) losses.set(row, inside ? static_cast<float>(-beta[start]) : 0);
  }

  TUTTI_DEVICE static float slope(double log_share) { return -expf(static_cast<float>(log_share)); }

  Floats losses, slopes;
};
TUTTI_KERNEL(LatticeSlopes);

}  // namespace tutti::ops::cuda
