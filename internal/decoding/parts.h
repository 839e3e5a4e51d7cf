#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "tutti/internal/decoding/file.h"

namespace tutti::decoding {

// Some bytes of a file that are a file of their own.
struct Part {
  int64_t begin = 0;
  int64_t end = 0;
  // Whether it is Ogg with several streams side by side, such as a video.
  bool multiplexed = false;
  // A step in the time stamps of over so many seconds is a new clock, and no gap.
  double new_clock_seconds = HUGE_VAL;
};

// The files that were concatenated, and the links of a chained Ogg file, of which a decoder would
// read only the first. MP3 files in a row stay one part, as do others that are only a run of
// frames. Throws std::runtime_error if an Ogg file has lost pages to damage. Thread-safe.
std::vector<Part> find_parts(const File& file);

}  // namespace tutti::decoding
