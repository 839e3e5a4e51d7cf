#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "tutti/internal/base/thread_budget.h"

namespace tutti::trainer {

// Where threads cut a tensor can decide the last bit of a result. So if a run has shards, this
// keeps the calling thread's operators to one while it lives. End it before a call of the wrapper,
// which would otherwise run fewer shards at once.
[[nodiscard]] inline std::optional<base_internal::ThreadBudget> one_thread_under(int64_t shards) {
  if (shards == 0) return std::nullopt;
  return std::optional<base_internal::ThreadBudget>(std::in_place, 1);
}

}  // namespace tutti::trainer
