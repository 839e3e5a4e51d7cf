#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tutti/internal/decoding/file.h"

// What libsndfile does not tell about a file.
namespace tutti::decoding {

// The format's name by its first bytes, for messages. Empty if it is unknown.
std::string format_name(const File& file);

// Bytes that the decoder should see in place of the file's own.
struct Patch {
  int64_t offset = 0;
  std::string bytes = {};
};

// Compares the size that a WAV, RF64, AIFF, AU or SPHERE header declares with the file's.
// Throws std::runtime_error if the file is truncated. A program that writes to a pipe cannot know
// the size, and declares a placeholder or nothing; the patch corrects that.
Patch check_declared_size(const File& file);

// How far the file reaches by its own headers, whatever follows it. Nothing if they do not say.
std::optional<int64_t> declared_file_size(const File& file);

}  // namespace tutti::decoding
