#pragma once

namespace tutti::base_internal {

// What the programs print for --version. MODULE.bazel has the same number.
inline constexpr const char* kVersion = "Tutti 0.1.0";

}  // namespace tutti::base_internal
