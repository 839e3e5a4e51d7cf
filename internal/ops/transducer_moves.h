#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

// A transducer's lattice has a cell for each frame t and each count u of labels emitted. Two moves
// leave a cell: the blank, to the next frame, and the next label. These functions fuse the
// log-softmax with picking those two, and record no gradient.
//
//   logits  [..., U + 1, classes], floating point
//   labels  int64, broadcastable to [..., U + 1]: a valid class, also in the last cell
namespace tutti::ops {

struct Moves {
  at::Tensor log_probs;   // [..., U + 1, 2]: the blank's, then the label's. At least float32.
  at::Tensor log_totals;  // [..., U + 1]: the softmax's normalisers.
};

Moves score_moves(const at::Tensor& logits, const at::Tensor& labels, int64_t blank);

// The logits' gradient, from that of the log-probabilities. It is zero in cells where both of
// those are, whatever the logits hold there.
at::Tensor logit_gradient(const at::Tensor& logits, const at::Tensor& labels, int64_t blank,
                          const at::Tensor& log_totals, const at::Tensor& gradient);

// targets [B, at least U] and their lengths [B] -> labels [B, U + 1], with blanks past the ends.
at::Tensor labels_of(const at::Tensor& targets, const at::Tensor& lengths, int64_t longest,
                     int64_t blank);

// What a back end provides: the first two functions, for contiguous logits and one label a cell.
struct MovesKernel {
  decltype(&score_moves) score;
  decltype(&logit_gradient) gradient;
};

}  // namespace tutti::ops
