#include "tutti/dp/models/shared_moments.h"

#include <utility>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/dp/internal/workers/meetings.h"
#include "tutti/internal/base/no_autocast.h"

namespace tutti::dp::models {

SharedMoments::SharedMoments(c10::ArrayRef<NormArguments> layers, Moments own)
    : all_(std::move(own)) {
  const base_internal::NoAutocast no_autocast;
  name_ = internal::share_moments(layers, all_);
}

at::Tensor SharedMoments::zero_sum(const at::Tensor& own) const {
  return name_ ? internal::zeroed(internal::known_sum(*name_, own)) : own;
}

bool is_divided() { return internal::BatchNormScope::current() != nullptr; }

}  // namespace tutti::dp::models
