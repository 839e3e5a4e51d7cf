#pragma once

#include <cstdint>
#include <string>

#include "tutti/internal/decoding/file.h"

// What libsndfile does not tell about a file.
namespace tutti::decoding {

// The format's name by its first bytes, for messages. Empty if it is unknown.
std::string format_name(const File& file);

// How the file should look to the decoder.
struct Patch {
  // Bytes in place of the file's own.
  int64_t offset = 0;
  std::string bytes = {};
  // libsndfile stops at an MP3's estimated length, which comes from the first frame's bit rate and
  // the offset of the file's end. If that offset is overstated, it decodes to the real end.
  bool overstate_end = false;
};

// Compares the size that a WAV, RF64, AIFF, AU, SPHERE or MP3 header declares with the file's.
// Throws std::runtime_error if the file is truncated. A program that writes to a pipe cannot know
// the size, and declares a placeholder or nothing; the patch corrects that.
Patch check_declared_size(const File& file);

}  // namespace tutti::decoding
