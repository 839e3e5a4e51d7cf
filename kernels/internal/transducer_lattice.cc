#include "tutti/kernels/internal/transducer_lattice.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Stands for a move of probability zero. It is finite, so that sums can be taken apart again.
constexpr double kImpossible = -1e5;

double log_add(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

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
      alpha[t * width + u] = log_add(waited, emitted);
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
      beta[u] = log_add(waiting, emitting);
    }
  }
  return -total;
}

struct Lattice : torch::autograd::Function<Lattice> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& moves,
                            const at::Tensor& frames, const at::Tensor& lengths) {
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
        loss[b] =
            solve_row(in + b * size, moves.size(2), frames_of[b], length_of[b], out + b * size);
      }
    });
    context->save_for_backward({slopes.to(moves.scalar_type())});
    return losses.to(moves.scalar_type());
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {context->get_saved_variables()[0] * gradients[0].reshape({-1, 1, 1, 1}), {}, {}};
  }
};

}  // namespace

at::Tensor lattice_loss(const at::Tensor& moves, const at::Tensor& frames,
                        const at::Tensor& lengths) {
  return moves.is_cpu() ? Lattice::apply(moves, frames, lengths)
                        : lattice_loss_in_aten(moves, frames, lengths);
}

at::Tensor lattice_loss_in_aten(const at::Tensor& moves, const at::Tensor& frames,
                                const at::Tensor& lengths) {
  const int64_t rows = moves.size(0);
  if (rows == 0 || moves.size(1) == 0) return moves.flatten(1).sum(1);
  const at::Tensor t = at::arange(moves.size(1), frames.options()).view({1, -1, 1});
  const at::Tensor u = at::arange(moves.size(2), frames.options()).view({1, 1, -1});
  const at::Tensor last_t = frames.view({-1, 1, 1}) - 1;
  const at::Tensor last_u = lengths.view({-1, 1, 1});
  const at::Tensor valid = moves.to(at::kDouble)
                               .masked_fill((t.gt(last_t) | u.gt(last_u)).unsqueeze(3), 0)
                               .clamp_min(kImpossible);
  // With the blanks' running sums taken out, a column of alpha is one scan over the column before.
  const at::Tensor blanks = valid.select(3, 0).cumsum(1);
  const at::Tensor before = blanks - valid.select(3, 0);
  const std::vector<at::Tensor> hops =
      ((before + valid.select(3, 1)).slice(2, 0, -1) - before.slice(2, 1)).unbind(2);
  std::vector<at::Tensor> columns = {at::zeros({rows, moves.size(1)}, valid.options())};
  for (const at::Tensor& hop : hops) columns.push_back((columns.back() + hop).logcumsumexp(1));
  const at::Tensor ends =
      (at::stack(columns, 2) + blanks).masked_fill(t.ne(last_t) | u.ne(last_u), 0);
  return -ends.flatten(1).sum(1).to(moves.scalar_type());
}

}  // namespace tutti::kernels::internal
