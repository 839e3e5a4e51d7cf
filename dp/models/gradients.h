#pragma once

#include "tutti/dp/internal/gradients/owners.h"

namespace tutti::dp::models {

// Whether a gradient only stands for one that another rank keeps, under Options::shard_gradients.
using internal::is_kept_elsewhere;  // NOLINT(misc-unused-using-decls)

}  // namespace tutti::dp::models
