#pragma once

#include <string_view>

namespace tutti::base_internal {

// Whether a buffer of this name is the running mean or variance of a normalisation layer.
inline bool is_running_statistic(std::string_view name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

}  // namespace tutti::base_internal
