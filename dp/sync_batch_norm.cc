#include "tutti/dp/sync_batch_norm.h"

#include <stdexcept>

#include "tutti/dp/internal/batch_norm/batch_norm.h"
#include "tutti/internal/base/require.h"

namespace tutti::dp {

void SyncBatchNormImpl::_check_input_dim(const at::Tensor& input) {
  base_internal::require(input.dim() >= 2 && input.size(1) == options.num_features(),
                         "dp::SyncBatchNorm needs an input of shape [B, ", options.num_features(),
                         ", ...], not ", input.sizes());
}

at::Tensor SyncBatchNormImpl::forward(const at::Tensor& input, const at::Tensor& mask) {
  _check_input_dim(input);
  auto shape = input.sizes().vec();
  shape.erase(shape.begin() + 1);
  if (mask.defined() && (mask.scalar_type() != at::kBool || mask.sizes() != shape)) {
    throw std::invalid_argument(c10::str("dp::SyncBatchNorm needs a Bool mask of shape ",
                                         c10::IntArrayRef(shape), ", not ", mask.scalar_type(), " ",
                                         mask.sizes()));
  }
  if (!is_training() && options.track_running_stats()) {
    const auto valid = [&](const at::Tensor& x) {
      return mask.defined() ? at::where(mask.unsqueeze(1), x, 0) : x;
    };
    return valid(
        at::batch_norm(valid(input), weight, bias, running_mean, running_var, /*training=*/false,
                       /*momentum=*/0, options.eps(), at::globalContext().userEnabledCuDNN()));
  }
  return internal::train_batch_norm(internal::count_batch(*this, input), mask);
}

void SyncBatchNormImpl::pretty_print(std::ostream& stream) const {
  stream << "tutti::dp::SyncBatchNorm(" << options.num_features() << ")";
}

}  // namespace tutti::dp
