#include "tutti/train/autocast.h"

#include <ATen/autocast_mode.h>

#include "tutti/internal/base/require.h"

namespace tutti::train {

Autocast::Autocast(c10::DeviceType device, c10::ScalarType dtype)
    : device_(device),
      was_enabled_(at::autocast::is_autocast_enabled(device)),
      was_caching_(at::autocast::is_autocast_cache_enabled()),
      old_dtype_(at::autocast::get_autocast_dtype(device)) {
  base_internal::require(dtype == at::kBFloat16 || dtype == at::kHalf || dtype == at::kFloat,
                         "train::Autocast takes BFloat16, Half or Float, not ", dtype);
  at::autocast::set_autocast_enabled(device, dtype != at::kFloat);
  if (dtype != at::kFloat) at::autocast::set_autocast_dtype(device, dtype);
  at::autocast::set_autocast_cache_enabled(false);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, old_dtype_);
  at::autocast::set_autocast_cache_enabled(was_caching_);
}

}  // namespace tutti::train
