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

  at::Tensor hidden(const at::Tensor& heard, const at::Tensor& predicted, bool relu) const {
    const at::Tensor sum = of_frames(heard).unsqueeze(2) + of_cells(predicted).unsqueeze(1);
    return relu ? sum.relu_() : sum.tanh_();
  }
};

// The CPU's pieces fit its cache and have no padding. An accelerator's take many rows, since each
// piece costs two dozen launches.
std::vector<Piece> cut(const at::Tensor& weight, at::IntArrayRef frames, at::IntArrayRef lengths) {
  const int64_t values = weight.is_cpu() ? kJointPieceValues : kJointPieceValuesOnDevices;
  // Each piece reads the whole weight and adds to its whole gradient, which must be worth it.
  constexpr int64_t kFewestCells = 512;
  const int64_t most_cells = std::max(values / std::max(weight.size(0), weight.size(1)),
                                      std::min(weight.size(1), kFewestCells));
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

// Its result has the two moves' log-probabilities, and then the durations' logits.
struct Joint : torch::autograd::Function<Joint> {
  enum Input : uint8_t { kHeard, kPredicted, kWeight, kBias, kDurationWeight, kLabels, kTotals };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& heard,
                            const at::Tensor& predicted, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& duration_weight,
                            const at::Tensor& labels, const std::vector<int64_t>& frames,
                            const std::vector<int64_t>& lengths, int64_t blank, bool relu) {
    const base_internal::NoAutocast no_autocast;
    const int64_t durations = duration_weight.size(0);
    const at::Tensor totals = wide_zeros({heard.size(0), heard.size(1), labels.size(1)}, heard);
    at::Tensor moves =
        wide_zeros({heard.size(0), heard.size(1), labels.size(1), 2 + durations}, heard);
    for (const Piece& piece : cut(weight, frames, lengths)) {
      const at::Tensor hidden = piece.hidden(heard, predicted, relu), own = piece.of_lattice(moves);
      const ops::Moves scored = ops::score_moves(tiled_linear(hidden, weight, bias),
                                                 piece.of_cells(labels).unsqueeze(1), blank);
      own.narrow(3, 0, 2).copy_(scored.log_probs);
      if (durations > 0) own.narrow(3, 2, durations).copy_(tiled_linear(hidden, duration_weight));
      piece.of_lattice(totals).copy_(scored.log_totals);
    }
    context->save_for_backward({heard, predicted, weight, bias, duration_weight, labels, totals});
    context->saved_data["frames"] = frames;
    context->saved_data["lengths"] = lengths;
    context->saved_data["blank"] = blank;
    context->saved_data["relu"] = relu;
    return moves;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!c10::GradMode::is_enabled(), "the transducer's loss has no second derivative");
    const base_internal::NoAutocast no_autocast;
    const variable_list in = context->get_saved_variables();
    auto& settings = context->saved_data;
    const bool relu = settings["relu"].toBool();
    const int64_t durations = in[kDurationWeight].size(0);
    variable_list sums(10);
    for (size_t i = 0; i < kLabels; ++i) sums[i] = wide_zeros(in[i].sizes(), in[kWeight]);
    for (const Piece& piece :
         cut(in[kWeight], settings["frames"].toIntVector(), settings["lengths"].toIntVector())) {
      const at::Tensor hidden = piece.hidden(in[kHeard], in[kPredicted], relu),
                       slopes = piece.of_lattice(gradients[0]);
      // Adds to the gradient of a weight, and returns that of the hidden layer.
      const auto through = [&](Input weight, const at::Tensor& of_logits) {
        sums[weight].add_(tiled_linear(of_logits.t(), hidden.flatten(0, 2).t()));
        return tiled_linear(of_logits, in[weight].t()).view_as(hidden);
      };
      const at::Tensor of_logits =
          ops::logit_gradient(tiled_linear(hidden, in[kWeight], in[kBias]),
                              piece.of_cells(in[kLabels]).unsqueeze(1), settings["blank"].toInt(),
                              piece.of_lattice(in[kTotals]), slopes.narrow(3, 0, 2))
              .flatten(0, 2);
      sums[kBias].add_(of_logits.sum(0));
      const at::Tensor of_hidden = through(kWeight, of_logits);
      if (durations > 0)
        of_hidden.add_(
            through(kDurationWeight,
                    slopes.narrow(3, 2, durations).flatten(0, 2).to(hidden.scalar_type())));
      const at::Tensor of_sum = relu ? at::threshold_backward(of_hidden, hidden, 0)
                                     : at::tanh_backward(of_hidden, hidden);
      piece.of_frames(sums[kHeard]).add_(of_sum.sum(2));
      piece.of_cells(sums[kPredicted]).add_(of_sum.sum(1));
    }
    return sums;
  }
};

}  // namespace

at::Tensor joint_moves(const at::Tensor& heard, const at::Tensor& predicted,
                       const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& labels,
                       at::IntArrayRef frames, at::IntArrayRef lengths,
                       const TransducerDesign& design) {
  const int64_t durations = std::ssize(design.moves.durations),
                classes = weight.size(0) - durations;
  // Tensor Cores want rows of a multiple of 16 bytes, so an accelerator gets further classes that
  // never occur.
  const int64_t further = weight.is_cpu() ? 0 : -classes & 7;
  at::Tensor moves = Joint::apply(
      heard, predicted, at::constant_pad_nd(weight.narrow(0, 0, classes), {0, 0, 0, further}),
      at::constant_pad_nd(bias.narrow(0, 0, classes), {0, further}, -HUGE_VAL),
      durations > 0 ? weight.slice(0, classes) : weight.detach().slice(0, classes), labels,
      frames.vec(), lengths.vec(), classes - 1, design.relu);
  if (durations == 0) return moves;
  return at::cat(
      {moves.narrow(3, 0, 2), moves.slice(3, 2).add(bias.slice(0, classes)).log_softmax(3)}, 3);
}

}  // namespace tutti::asr::internal
