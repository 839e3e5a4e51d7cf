#pragma once

#include <cstdint>
#include <vector>

#include "tutti/internal/decoding/file.h"

namespace tutti::decoding {

// Some bytes of a file that are a file of their own.
struct Part {
  int64_t begin = 0;
  int64_t end = 0;
};

// The links of a chained Ogg file, or the FLAC or uncompressed files that were concatenated, of
// which libsndfile would read only the first. Any other file is one part. Throws std::runtime_error
// if an Ogg file has lost pages to damage. Thread-safe.
std::vector<Part> find_parts(const File& file);

}  // namespace tutti::decoding
