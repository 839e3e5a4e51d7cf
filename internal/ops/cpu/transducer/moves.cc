#include <ATen/Functions.h>

#include <algorithm>

#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/softmax/rows.h"
#include "tutti/internal/ops/cpu/threads.h"
#include "tutti/internal/ops/transducer_moves.h"

namespace tutti::ops::cpu {
namespace {

Moves moves_forward(const at::Tensor& logits, const at::Tensor& labels, int64_t blank) {
  Moves moves{.log_probs = at::empty(logits.narrow(-1, 0, 2).sizes(), logits.options()),
              .log_totals = at::empty(labels.sizes(), logits.options())};
  const int64_t classes = logits.size(-1);
  const float* values = logits.data_ptr<float>();
  const int64_t* label = labels.data_ptr<int64_t>();
  float* scores = moves.log_probs.data_ptr<float>();
  float* totals = moves.log_totals.data_ptr<float>();
  for_ranges(labels.numel(), classes, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      const float* row = values + cell * classes;
      totals[cell] = exponentiate(row, classes).log_total();
      scores[2 * cell] = row[blank] - totals[cell];
      scores[2 * cell + 1] = row[label[cell]] - totals[cell];
    }
  });
  return moves;
}

at::Tensor moves_backward(const at::Tensor& logits, const at::Tensor& labels, int64_t blank,
                          const at::Tensor& log_totals, const at::Tensor& gradient) {
  const at::Tensor dense_totals = log_totals.contiguous();
  const at::Tensor dense_gradient = gradient.contiguous();
  at::Tensor result = at::empty_like(logits);
  const int64_t classes = logits.size(-1);
  const float* values = logits.data_ptr<float>();
  const int64_t* label = labels.data_ptr<int64_t>();
  const float* totals = dense_totals.data_ptr<float>();
  const float* slopes = dense_gradient.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for_ranges(labels.numel(), classes, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      float* row = out + cell * classes;
      const float both = slopes[2 * cell] + slopes[2 * cell + 1];
      if (both == 0) {
        std::fill_n(row, classes, 0.0F);
      } else {
        scaled_softmax(values + cell * classes, classes, totals[cell], -both, nullptr, row,
                       kLeastBeforeProducts);
      }
      row[blank] += slopes[2 * cell];
      row[label[cell]] += slopes[2 * cell + 1];
    }
  });
  return result;
}

const Backend<MovesKernel> kMoves(c10::kCPU, {moves_forward, moves_backward},
                                  {.empty_tensors = true, .autocast = true});

}  // namespace
}  // namespace tutti::ops::cpu
