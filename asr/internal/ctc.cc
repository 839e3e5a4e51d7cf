#include "tutti/asr/internal/ctc.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/ctc_loss.h>

#include <algorithm>
#include <cstddef>
#include <iterator>

namespace tutti::asr::internal {

int64_t ctc_min_frames(std::span<const int64_t> target) {
  int64_t frames = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) frames += target[i] == target[i - 1] ? 1 : 0;
  return frames;
}

at::Tensor ctc_loss_sum(const at::Tensor& logits, at::IntArrayRef frames, const at::Tensor& targets,
                        at::IntArrayRef target_lengths) {
  const at::Tensor log_probs =
      logits.log_softmax(2, c10::promoteTypes(logits.scalar_type(), at::kFloat)).transpose(0, 1);
  return at::ctc_loss(log_probs, targets, frames, target_lengths, /*blank=*/logits.size(2) - 1,
                      at::Reduction::Sum, /*zero_infinity=*/true);
}

std::vector<int64_t> ctc_collapse(std::span<const int64_t> best, int64_t blank) {
  std::vector<int64_t> tokens;
  std::ranges::unique_copy(best, std::back_inserter(tokens));
  std::erase(tokens, blank);
  return tokens;
}

}  // namespace tutti::asr::internal
