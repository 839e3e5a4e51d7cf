#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tutti/internal/decoding/file.h"

// Finds where a file of a known format starts, anywhere among the bytes of another.
namespace tutti::decoding {

// Formats, as far as they differ in what their bytes may be mistaken for.
enum class Family {
  kUncompressed,  // WAV, AIFF and the like
  kFlac,
  kOgg,
  kContainer,  // MP4, Matroska and others that may hold any codec's frames
  kProgramStream,
  kAmr,
  kWavPack,
  kArchival,  // APE and TAK, which may keep the header of the file that they were made from
  // These have no header, and are known by a run of frames.
  kMpeg,
  kAac,
  kAc3,
  kDts,
  kTransportStream,
  kTimedTransportStream,  // M2TS, with four bytes before each packet
};

struct Start {
  int64_t offset = 0;
  Family family = Family::kContainer;
};

// The first header that starts in [from, to), apart from those of the family `ignored`.
std::optional<Start> find_header(const File& file, int64_t from, int64_t to,
                                 std::optional<Family> ignored = std::nullopt);

// The same for a run of so many frames.
std::optional<Start> find_frames(const File& file, int64_t from, int64_t to, int frames,
                                 std::optional<Family> ignored = std::nullopt);

// The offset after any ID3v2 tags that start at `offset`.
int64_t skip_id3(const File& file, int64_t offset);

// The offset after the metadata of the FLAC file that starts at `offset`.
int64_t skip_flac_metadata(const File& file, int64_t offset);

// Of `count` bytes at `at`, most significant first.
inline uint32_t bits_at(std::string_view bytes, size_t at, size_t count = 1) {
  uint32_t value = 0;
  for (const unsigned char byte : bytes.substr(at, count)) value = value << 8 | byte;
  return value;
}

}  // namespace tutti::decoding
