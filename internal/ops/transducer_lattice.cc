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
                            const at::Tensor& frames, const at::Tensor& lengths) {
    auto [losses, slopes] = Backend<LatticeKernel>::chosen_for(moves).solve(moves, frames, lengths);
    context->save_for_backward({slopes});
    return losses;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {context->get_saved_variables()[0] * gradients[0].reshape({-1, 1, 1, 1}), {}, {}};
  }
};

}  // namespace

at::Tensor lattice_loss(const at::Tensor& moves, const at::Tensor& frames,
                        const at::Tensor& lengths) {
  return Backend<LatticeKernel>::choose({moves}) ? Lattice::apply(moves, frames, lengths)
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

}  // namespace tutti::ops
