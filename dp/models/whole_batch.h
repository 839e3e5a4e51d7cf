#pragma once

#include "tutti/dp/internal/batch_norm/batch_norm.h"

namespace tutti::dp::models {

// Whether the wrapper sees to BatchNorm on this thread, so that one row may be a shard of more.
inline bool is_batch_norm_intercepted() { return internal::BatchNormScope::current() != nullptr; }

}  // namespace tutti::dp::models
