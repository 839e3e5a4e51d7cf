#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "tutti/internal/base/log_add.h"
#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/transducer_lattice.h"

namespace tutti::ops::cpu {
namespace {

// A way to leave a cell.
struct Arc {
  // 0 for the blank and 1 for the label: its column of the moves, and how many labels it goes on
  // by.
  int64_t labels;
  int64_t frames;
  // The column of its duration, or 0 for none.
  int64_t duration = 0;
};

std::vector<Arc> arcs_of(at::IntArrayRef durations) {
  if (durations.empty()) return {{0, 1}, {1, 0}};
  std::vector<Arc> arcs;
  for (int64_t i = 0; i < std::ssize(durations); ++i) {
    if (durations[i] > 0) arcs.push_back({0, durations[i], 2 + i});
    arcs.push_back({1, durations[i], 2 + i});
  }
  return arcs;
}

// One row. `moves` and `slopes` are [T, stride, columns]; the slopes start at zero. Returns the
// loss.
double solve_row(const std::vector<Arc>& arcs, const double* moves, int64_t stride, int64_t columns,
                 int64_t frames, int64_t length, double* slopes) {
  const int64_t width = length + 1, end = frames * width + length;
  // Calls `visit(arc, its log-probability, the cell that it reaches)`. After the last frame only
  // the end counts, which a blank must reach.
  const auto for_arcs = [&](int64_t t, int64_t u, const auto& visit) {
    const double* own = moves + (t * stride + u) * columns;
    for (const Arc& arc : arcs) {
      const int64_t to = (t + arc.frames) * width + u + arc.labels;
      if (u + arc.labels > length || (t + arc.frames >= frames && (to != end || arc.labels > 0)))
        continue;
      visit(arc,
            std::max(own[arc.labels], kImpossible) +
                (arc.duration > 0 ? std::max(own[arc.duration], kImpossible) : 0),
            to);
    }
  };
  // alpha: the log-probability of reaching a cell.
  std::vector<double> alpha(end + 1, -HUGE_VAL), beta(alpha);
  alpha[0] = beta[end] = 0;
  for (int64_t t = 0; t < frames; ++t) {
    for (int64_t u = 0; u < width; ++u) {
      for_arcs(t, u, [&](const Arc&, double score, int64_t to) {
        alpha[to] = base_internal::log_add(alpha[to], alpha[t * width + u] + score);
      });
    }
  }
  const double total = alpha[end];
  if (total == -HUGE_VAL) return 0;

  // beta: that of finishing from a cell. A move's slope is minus the share of paths that take it.
  for (int64_t t = frames - 1; t >= 0; --t) {
    for (int64_t u = length; u >= 0; --u) {
      const int64_t cell = t * width + u;
      double* own = slopes + (t * stride + u) * columns;
      for_arcs(t, u, [&](const Arc& arc, double score, int64_t to) {
        beta[cell] = base_internal::log_add(beta[cell], score + beta[to]);
        const double log_share = alpha[cell] + score + beta[to] - total,
                     share = log_share < -40 ? 0 : std::exp(log_share);
        own[arc.labels] -= share;
        if (arc.duration > 0) own[arc.duration] -= share;
      });
    }
  }
  return -total;
}

LatticeKernel::Solution solve_lattice(const at::Tensor& moves, const at::Tensor& frames,
                                      const at::Tensor& lengths, at::IntArrayRef durations) {
  const std::vector<Arc> arcs = arcs_of(durations);
  const at::Tensor exact = moves.to(at::kDouble).contiguous();
  const at::Tensor slopes = at::zeros_like(exact);
  const at::Tensor losses = at::zeros({moves.size(0)}, at::kDouble);
  const auto frames_of = frames.accessor<int64_t, 1>();
  const auto length_of = lengths.accessor<int64_t, 1>();
  const int64_t size = moves.size(1) * moves.size(2) * moves.size(3);
  const double* in = exact.data_ptr<double>();
  double* out = slopes.data_ptr<double>();
  double* loss = losses.data_ptr<double>();
  // A cell's logarithms cost as much as streaming many numbers.
  for_ranges(moves.size(0), 32 * size, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      if (frames_of[b] == 0) continue;
      loss[b] = solve_row(arcs, in + b * size, moves.size(2), moves.size(3), frames_of[b],
                          length_of[b], out + b * size);
    }
  });
  return {losses.to(moves.scalar_type()), slopes.to(moves.scalar_type())};
}

const Backend<LatticeKernel> kLattice(c10::kCPU, {solve_lattice, /*takes_durations=*/true},
                                      {.any_floating_type = true,
                                       .empty_tensors = true,
                                       .autocast = true});

}  // namespace
}  // namespace tutti::ops::cpu
