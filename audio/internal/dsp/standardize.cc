#include "tutti/audio/internal/dsp/standardize.h"

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/internal/ops/backends.h"

namespace tutti::audio::internal {

torch::Tensor standardized(const torch::Tensor& features, const torch::Tensor& counts,
                           double guard) {
  const auto* kernel = ops::Backend<StandardizeKernel>::choose({features});
  if (kernel && !features.requires_grad()) {
    kernel->in_place(features, counts, guard);
    return features;
  }
  const auto past_end = ~valid_frames(counts, features.size(2));
  const auto n = counts.view({counts.size(0), 1, 1}).to(features.scalar_type());
  // Measured from its first frame, a constant band is exactly zero. Otherwise the rounding of its
  // mean would be magnified by 1 / guard.
  features.sub_(features.slice(2, 0, 1).detach().clone()).masked_fill_(past_end, 0);
  features.sub_(features.sum(2, true) / n.clamp_min(1)).masked_fill_(past_end, 0);
  // Unlike a square root, the norm has a finite gradient at zero.
  const auto deviation = at::linalg_vector_norm(features, 2, 2, true) / (n - 1).clamp_min(1).sqrt();
  const auto divisor = deviation + guard;
  return features.requires_grad() ? features / divisor : features.div_(divisor);
}

}  // namespace tutti::audio::internal
