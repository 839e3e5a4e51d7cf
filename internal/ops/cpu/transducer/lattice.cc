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

// One row. `moves` and `slopes` are [T, stride, 2]; the slopes start at zero. Returns the loss.
double solve_row(const double* moves, int64_t stride, int64_t frames, int64_t length,
                 double* slopes) {
  const int64_t width = length + 1;
  const auto at = [&](int64_t t, int64_t u) { return 2 * (t * stride + u); };
  const auto blank = [&](int64_t t, int64_t u) { return std::max(moves[at(t, u)], kImpossible); };
  const auto label = [&](int64_t t, int64_t u) {
    return std::max(moves[at(t, u) + 1], kImpossible);
  };
  // alpha: the log-probability of reaching a cell.
  std::vector<double> alpha(frames * width);
  for (int64_t t = 0; t < frames; ++t) {
    for (int64_t u = t == 0 ? 1 : 0; u < width; ++u) {
      const double waited = t > 0 ? alpha[(t - 1) * width + u] + blank(t - 1, u) : -HUGE_VAL;
      const double emitted = u > 0 ? alpha[t * width + u - 1] + label(t, u - 1) : -HUGE_VAL;
      alpha[t * width + u] = base_internal::log_add(waited, emitted);
    }
  }
  const double total = alpha.back() + blank(frames - 1, length);

  // beta: that of finishing from a cell. A move's slope is minus the share of paths that take it.
  const auto slope = [&](double log_mass) {
    return log_mass - total < -40 ? 0 : -std::exp(log_mass - total);
  };
  std::vector<double> beta(width + 1, -HUGE_VAL);
  beta[length] = 0;
  for (int64_t t = frames - 1; t >= 0; --t) {
    for (int64_t u = length; u >= 0; --u) {
      const double waiting = blank(t, u) + beta[u];
      const double emitting = u < length ? label(t, u) + beta[u + 1] : -HUGE_VAL;
      slopes[at(t, u)] = slope(alpha[t * width + u] + waiting);
      if (u < length) slopes[at(t, u) + 1] = slope(alpha[t * width + u] + emitting);
      beta[u] = base_internal::log_add(waiting, emitting);
    }
  }
  return -total;
}

LatticeKernel::Solution solve_lattice(const at::Tensor& moves, const at::Tensor& frames,
                                      const at::Tensor& lengths) {
  const at::Tensor exact = moves.to(at::kDouble).contiguous();
  const at::Tensor slopes = at::zeros_like(exact);
  const at::Tensor losses = at::zeros({moves.size(0)}, at::kDouble);
  const auto frames_of = frames.accessor<int64_t, 1>();
  const auto length_of = lengths.accessor<int64_t, 1>();
  const int64_t size = moves.size(1) * moves.size(2) * 2;
  const double* in = exact.data_ptr<double>();
  double* out = slopes.data_ptr<double>();
  double* loss = losses.data_ptr<double>();
  // A cell's logarithms cost as much as streaming many numbers.
  for_ranges(moves.size(0), 32 * size, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      if (frames_of[b] == 0) continue;
      loss[b] = solve_row(in + b * size, moves.size(2), frames_of[b], length_of[b], out + b * size);
    }
  });
  return {losses.to(moves.scalar_type()), slopes.to(moves.scalar_type())};
}

const Backend<LatticeKernel> kLattice(c10::kCPU, {solve_lattice},
                                      {.any_floating_type = true,
                                       .empty_tensors = true,
                                       .autocast = true});

}  // namespace
}  // namespace tutti::ops::cpu
