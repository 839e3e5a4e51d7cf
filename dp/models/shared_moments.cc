#include "tutti/dp/models/shared_moments.h"

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::models {

SharedMoments::SharedMoments(SyncBatchNormImpl& layer, const at::Tensor& input,
                             const at::Tensor& own) {
  const base_internal::NoAutocast no_autocast;
  internal::Moments moments{own, internal::Moments::kOnDevice};
  name_ = internal::share_moments(internal::count_batch(layer, input), moments);
  values_ = moments.values;
}

at::Tensor SharedMoments::whole_pull(const at::Tensor& own) const {
  return name_ ? internal::zeroed(internal::known_sum(*name_, own)) : own;
}

}  // namespace tutti::dp::models
