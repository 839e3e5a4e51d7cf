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

// Set during dp's self-check, in which a row's random numbers must not depend on its place.
inline thread_local bool rows_draw_alike = false;

}  // namespace tutti::base_internal
