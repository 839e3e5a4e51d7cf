#include "tutti/kernels/internal/transducer_moves.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>

#include "tutti/kernels/internal/softmax_rows.h"
#include "tutti/kernels/internal/threads.h"

namespace tutti::kernels::internal {
namespace {

bool is_fused(const at::Tensor& logits) {
  return logits.is_cpu() && logits.scalar_type() == at::kFloat;
}

at::IntArrayRef cells_of(const at::Tensor& logits) {
  return logits.sizes().slice(0, logits.dim() - 1);
}

at::Tensor widened(const at::Tensor& logits) {
  return logits.to(c10::promoteTypes(logits.scalar_type(), at::kFloat));
}

// [..., U + 1, 2]
at::Tensor move_classes(const at::Tensor& logits, const at::Tensor& labels, int64_t blank) {
  return at::stack({at::full_like(labels, blank), labels}, -1).expand_as(logits.narrow(-1, 0, 2));
}

}  // namespace

Moves score_moves(const at::Tensor& logits, const at::Tensor& labels, int64_t blank) {
  if (!is_fused(logits)) {
    const at::Tensor wide = widened(logits);
    const at::Tensor totals = wide.logsumexp(-1);
    return {wide.gather(-1, move_classes(logits, labels, blank)) - totals.unsqueeze(-1), totals};
  }
  const at::Tensor dense = logits.contiguous();
  const at::Tensor next = labels.expand(cells_of(logits)).contiguous();
  Moves moves{.log_probs = at::empty(dense.narrow(-1, 0, 2).sizes(), dense.options()),
              .log_totals = at::empty(next.sizes(), dense.options())};
  const int64_t classes = logits.size(-1);
  const float* values = dense.data_ptr<float>();
  const int64_t* label = next.data_ptr<int64_t>();
  float* scores = moves.log_probs.data_ptr<float>();
  float* totals = moves.log_totals.data_ptr<float>();
  for_ranges(next.numel(), classes, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      const float* row = values + cell * classes;
      totals[cell] = log_sum_exp(row, classes);
      scores[2 * cell] = row[blank] - totals[cell];
      scores[2 * cell + 1] = row[label[cell]] - totals[cell];
    }
  });
  return moves;
}

at::Tensor logit_gradient(const at::Tensor& logits, const at::Tensor& labels, int64_t blank,
                          const at::Tensor& log_totals, const at::Tensor& gradient) {
  if (!is_fused(logits)) {
    const at::Tensor both = gradient.sum(-1, /*keepdim=*/true);
    return (widened(logits) - log_totals.unsqueeze(-1))
        .exp_()
        .mul_(-both)
        .masked_fill_(both.eq(0), 0)
        .scatter_add_(-1, move_classes(logits, labels, blank), gradient)
        .to(logits.scalar_type());
  }
  const at::Tensor dense = logits.contiguous();
  const at::Tensor next = labels.expand(cells_of(logits)).contiguous();
  const at::Tensor dense_totals = log_totals.contiguous();
  const at::Tensor dense_gradient = gradient.contiguous();
  at::Tensor result = at::empty_like(dense);
  const int64_t classes = logits.size(-1);
  const float* values = dense.data_ptr<float>();
  const int64_t* label = next.data_ptr<int64_t>();
  const float* totals = dense_totals.data_ptr<float>();
  const float* slopes = dense_gradient.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for_ranges(next.numel(), classes, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      float* row = out + cell * classes;
      const float both = slopes[2 * cell] + slopes[2 * cell + 1];
      if (both == 0) {
        std::fill_n(row, classes, 0.0F);
      } else {
        scaled_softmax(values + cell * classes, classes, totals[cell], -both, row);
      }
      row[blank] += slopes[2 * cell];
      row[label[cell]] += slopes[2 * cell + 1];
    }
  });
  return result;
}

at::Tensor labels_of(const at::Tensor& targets, const at::Tensor& lengths, int64_t longest,
                     int64_t blank) {
  const at::Tensor past_end = at::arange(longest + 1, lengths.options()).ge(lengths.unsqueeze(1));
  return at::constant_pad_nd(targets.narrow(1, 0, longest).to(at::kLong), {0, 1})
      .masked_fill(past_end, blank);
}

}  // namespace tutti::kernels::internal
