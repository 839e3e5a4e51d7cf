#pragma once

#include <cstdint>
#include <vector>

// The state behind kernels::RowRandom. Operators draw from it, and dp::checkpoint rewinds it.
namespace tutti::base_internal {

struct RowStreams {
  std::vector<uint64_t> by_row;
  uint64_t draws = 0;
};

// This thread's, the innermost last.
inline thread_local std::vector<RowStreams> row_streams;

}  // namespace tutti::base_internal
