#pragma once

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/replicas/buffer_journal.h"

// For deciding on a step, and taking it back.
namespace tutti::dp::models {

// NOLINTBEGIN(misc-unused-using-decls)
using internal::BufferJournal;
// Whether a gradient only stands for one that another rank keeps, under Options::shard_gradients.
using internal::is_kept_elsewhere;
// NOLINTEND(misc-unused-using-decls)

}  // namespace tutti::dp::models
