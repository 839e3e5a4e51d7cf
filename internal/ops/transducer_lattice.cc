#include "tutti/internal/ops/transducer_lattice.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstdint>
#include <vector>

#include "tutti/internal/ops/backends.h"

namespace tutti::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Lattice : torch::autograd::Function<Lattice> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& moves,
                            const at::Tensor& frames, const at::Tensor& lengths,
                            const std::vector<int64_t>& durations) {
    auto [losses, slopes] =
        Backend<LatticeKernel>::chosen_for(moves).solve(moves, frames, lengths, durations);
    context->save_for_backward({slopes});
    return losses;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {context->get_saved_variables()[0] * gradients[0].reshape({-1, 1, 1, 1}), {}, {}, {}};
  }
};

// Frame by frame, since moves reach back by several. Within a frame, labels of duration 0 are a
// scan.
at::Tensor loss_with_durations(const at::Tensor& moves, const at::Tensor& frames,
                               const at::Tensor& lengths, at::IntArrayRef durations) {
  constexpr double kNoPath = -1e30;
  const at::Tensor none = at::full({moves.size(0), moves.size(2)}, kNoPath, moves.options());
  const auto after_label = [](const at::Tensor& row, double first) {
    return at::constant_pad_nd(row.slice(1, 0, -1), {1, 0}, first);
  };
  const std::vector<at::Tensor> by_frame = moves.unbind(1);
  std::vector<at::Tensor> alphas, after_blanks;
  for (int64_t t = 0; t <= moves.size(1); ++t) {
    std::vector<at::Tensor> blanks = {none}, labels = {t == 0 ? after_label(none, 0) : none}, stays;
    for (int64_t i = 0; i < std::ssize(durations); ++i) {
      const int64_t from = t - durations[i];
      if (from < 0 || from == moves.size(1)) continue;
      const auto move = [&](int64_t column) {
        return by_frame[from].select(2, column) + by_frame[from].select(2, 2 + i);
      };
      if (from == t) {
        stays.push_back(move(1));
      } else {
        blanks.push_back(alphas[from] + move(0));
        labels.push_back(after_label(alphas[from] + move(1), kNoPath));
      }
    }
    labels.push_back(after_blanks.emplace_back(at::stack(blanks).logsumexp(0)));
    at::Tensor& alpha = alphas.emplace_back(at::stack(labels).logsumexp(0));
    if (stays.empty()) continue;
    const at::Tensor chain = after_label(at::stack(stays).logsumexp(0).cumsum(1), 0);
    alpha = (alpha - chain).logcumsumexp(1) + chain;
  }
  const at::Tensor ends = at::stack(after_blanks, 1)
                              .flatten(1)
                              .gather(1, (frames * moves.size(2) + lengths).unsqueeze(1))
                              .squeeze(1);
  return -ends.masked_fill(ends.lt(kNoPath / 2), 0);
}

}  // namespace

at::Tensor lattice_loss(const at::Tensor& moves, const at::Tensor& frames,
                        const at::Tensor& lengths, at::IntArrayRef durations) {
  const LatticeKernel* kernel = Backend<LatticeKernel>::choose({moves});
  return kernel != nullptr && (durations.empty() || kernel->takes_durations)
             ? Lattice::apply(moves, frames, lengths, durations.vec())
             : lattice_loss_in_aten(moves, frames, lengths, durations);
}

at::Tensor lattice_loss_in_aten(const at::Tensor& moves, const at::Tensor& frames,
                                const at::Tensor& lengths, at::IntArrayRef durations) {
  const int64_t rows = moves.size(0);
  if (rows == 0 || moves.size(1) == 0) return moves.flatten(1).sum(1);
  const at::Tensor t = at::arange(moves.size(1), frames.options()).view({1, -1, 1});
  const at::Tensor u = at::arange(moves.size(2), frames.options()).view({1, 1, -1});
  const at::Tensor last_t = frames.view({-1, 1, 1}) - 1;
  const at::Tensor last_u = lengths.view({-1, 1, 1});
  const at::Tensor valid = moves.to(at::kDouble)
                               .masked_fill((t.gt(last_t) | u.gt(last_u)).unsqueeze(3), 0)
                               .clamp_min(kImpossible);
  if (!durations.empty())
    return loss_with_durations(valid, frames, lengths, durations).to(moves.scalar_type());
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

}  // namespace tutti::ops
