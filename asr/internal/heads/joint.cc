#include "tutti/asr/internal/heads/joint.h"

#include <ATen/Functions.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/ops/linear.h"
#include "tutti/internal/ops/transducer_moves.h"

namespace tutti::asr::internal {
namespace {

using ops::tiled_linear;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Some frames of some rows, with as many cells as the longest of them has.
struct Piece {
  int64_t row;
  int64_t rows;
  int64_t first;
  int64_t frames;
  int64_t cells;

  at::Tensor of_frames(const at::Tensor& all) const {
    return all.narrow(0, row, rows).narrow(1, first, frames);
  }
  at::Tensor of_cells(const at::Tensor& all) const {
    return all.narrow(0, row, rows).narrow(1, 0, cells);
  }
  at::Tensor of_lattice(const at::Tensor& all) const { return of_frames(all).narrow(2, 0, cells); }

  at::Tensor hidden(const at::Tensor& heard, const at::Tensor& predicted) const {
    return (of_frames(heard).unsqueeze(2) + of_cells(predicted).unsqueeze(1)).tanh_();
  }
};

// The CPU's pieces fit its cache and have no padding. An accelerator's take many rows, since each
// piece costs two dozen launches.
std::vector<Piece> cut(const at::Tensor& weight, at::IntArrayRef frames, at::IntArrayRef lengths) {
  const int64_t values = weight.is_cpu() ? kJointPieceValues : kJointPieceValuesOnDevices;
  const int64_t most_cells = values / std::max(weight.size(0), weight.size(1));
  std::vector<Piece> pieces;
  for (int64_t row = 0; row < std::ssize(frames); ++row) {
    const int64_t cells = lengths[row] + 1;
    if (!weight.is_cpu() && !pieces.empty() && pieces.back().first == 0) {
      const Piece& last = pieces.back();
      const Piece grown{last.row, row + 1 - last.row, 0, std::max(last.frames, frames[row]),
                        std::max(last.cells, cells)};
      if (grown.rows * grown.frames * grown.cells <= most_cells) {
        pieces.back() = grown;
        continue;
      }
    }
    const int64_t most = std::max<int64_t>(most_cells / cells, 1);
    for (int64_t first = 0; first < frames[row]; first += most) {
      pieces.push_back({row, 1, first, std::min(most, frames[row] - first), cells});
    }
  }
  return pieces;
}

at::Tensor wide_zeros(at::IntArrayRef shape, const at::Tensor& like) {
  return at::zeros(shape, like.options().dtype(c10::promoteTypes(like.scalar_type(), at::kFloat)));
}

struct Joint : torch::autograd::Function<Joint> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& heard,
                            const at::Tensor& predicted, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& labels,
                            const std::vector<int64_t>& frames, const std::vector<int64_t>& lengths,
                            int64_t blank) {
    const base_internal::NoAutocast no_autocast;
    const at::Tensor totals = wide_zeros({heard.size(0), heard.size(1), labels.size(1)}, heard);
    at::Tensor moves = wide_zeros({heard.size(0), heard.size(1), labels.size(1), 2}, heard);
    for (const Piece& piece : cut(weight, frames, lengths)) {
      const ops::Moves scored =
          ops::score_moves(tiled_linear(piece.hidden(heard, predicted), weight, bias),
                           piece.of_cells(labels).unsqueeze(1), blank);
      piece.of_lattice(moves).copy_(scored.log_probs);
      piece.of_lattice(totals).copy_(scored.log_totals);
    }
    context->save_for_backward({heard, predicted, weight, bias, labels, totals});
    context->saved_data["frames"] = frames;
    context->saved_data["lengths"] = lengths;
    context->saved_data["blank"] = blank;
    return moves;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!c10::GradMode::is_enabled(), "the transducer's loss has no second derivative");
    const base_internal::NoAutocast no_autocast;
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& weight = saved[2];
    // Those of heard, predicted, weight and bias; the other arguments have none.
    variable_list sums(8);
    for (size_t i = 0; i < 4; ++i) sums[i] = wide_zeros(saved[i].sizes(), weight);
    for (const Piece& piece : cut(weight, context->saved_data["frames"].toIntVector(),
                                  context->saved_data["lengths"].toIntVector())) {
      const at::Tensor hidden = piece.hidden(saved[0], saved[1]);
      const at::Tensor of_logits =
          ops::logit_gradient(tiled_linear(hidden, weight, saved[3]),
                              piece.of_cells(saved[4]).unsqueeze(1),
                              context->saved_data["blank"].toInt(), piece.of_lattice(saved[5]),
                              piece.of_lattice(gradients[0]))
              .flatten(0, 2);
      const at::Tensor of_sum =
          at::tanh_backward(tiled_linear(of_logits, weight.t()).view_as(hidden), hidden);
      piece.of_frames(sums[0]).add_(of_sum.sum(2));
      piece.of_cells(sums[1]).add_(of_sum.sum(1));
      sums[2].add_(tiled_linear(of_logits.t(), hidden.flatten(0, 2).t()));
      sums[3].add_(of_logits.sum(0));
    }
    return sums;
  }
};

}  // namespace

at::Tensor joint_moves(const at::Tensor& heard, const at::Tensor& predicted,
                       const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& labels,
                       at::IntArrayRef frames, at::IntArrayRef lengths) {
  // Tensor Cores want rows of a multiple of 16 bytes, so an accelerator gets further classes that
  // never occur.
  const int64_t classes = weight.size(0), further = weight.is_cpu() ? 0 : -classes & 7;
  return Joint::apply(heard, predicted,
                      further > 0 ? at::constant_pad_nd(weight, {0, 0, 0, further}) : weight,
                      further > 0 ? at::constant_pad_nd(bias, {0, further}, -HUGE_VAL) : bias,
                      labels, frames.vec(), lengths.vec(), classes - 1);
}

}  // namespace tutti::asr::internal
