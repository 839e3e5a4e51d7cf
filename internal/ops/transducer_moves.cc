#include "tutti/internal/ops/transducer_moves.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "tutti/internal/ops/backends.h"

namespace tutti::ops {
namespace {

at::Tensor label_of_each_cell(const at::Tensor& logits, const at::Tensor& labels) {
  return labels.expand(logits.sizes().slice(0, logits.dim() - 1)).contiguous();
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
  if (const auto* kernel = Backend<MovesKernel>::choose({logits})) {
    return kernel->score(logits.contiguous(), label_of_each_cell(logits, labels), blank);
  }
  const at::Tensor wide = widened(logits);
  const at::Tensor totals = wide.logsumexp(-1);
  return {wide.gather(-1, move_classes(logits, labels, blank)) - totals.unsqueeze(-1), totals};
}

at::Tensor logit_gradient(const at::Tensor& logits, const at::Tensor& labels, int64_t blank,
                          const at::Tensor& log_totals, const at::Tensor& gradient) {
  if (const auto* kernel = Backend<MovesKernel>::choose({logits})) {
    return kernel->gradient(logits.contiguous(), label_of_each_cell(logits, labels), blank,
                            log_totals, gradient);
  }
  const at::Tensor both = gradient.sum(-1, /*keepdim=*/true);
  return (widened(logits) - log_totals.unsqueeze(-1))
      .exp_()
      .mul_(-both)
      .masked_fill_(both.eq(0), 0)
      .scatter_add_(-1, move_classes(logits, labels, blank), gradient)
      .to(logits.scalar_type());
}

at::Tensor labels_of(const at::Tensor& targets, const at::Tensor& lengths, int64_t longest,
                     int64_t blank) {
  const at::Tensor past_end = at::arange(longest + 1, lengths.options()).ge(lengths.unsqueeze(1));
  return at::constant_pad_nd(targets.narrow(1, 0, longest).to(at::kLong), {0, 1})
      .masked_fill(past_end, blank);
}

}  // namespace tutti::ops
