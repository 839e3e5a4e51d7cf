#include "tutti/internal/decoding/starts.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace tutti::decoding {
namespace {

using std::string_view_literals::operator""sv;

constexpr int64_t kSearchBytes = 1 << 16;
constexpr int64_t kOverlapBytes = 256;

// Each is too long to turn up in audio by chance. A question mark stands for any byte.
struct Header {
  std::string_view bytes;
  Family family;
};

constexpr Header kHeaders[] = {
    {"RIFF????WAVE"sv, Family::kUncompressed},
    {"RIFX????WAVE"sv, Family::kUncompressed},
    {"RF64????WAVE"sv, Family::kUncompressed},
    {"riff\x2e\x91\xcf\x11"sv, Family::kUncompressed},
    {"FORM????AIF"sv, Family::kUncompressed},
    {".snd\0\0\0"sv, Family::kUncompressed},
    {"caff\0\x01\0\0"sv, Family::kUncompressed},
    {"NIST_1A\n"sv, Family::kUncompressed},
    {"fLaC?\0\0\x22"sv, Family::kFlac},
    {"OggS\0\x02\0\0\0\0"sv, Family::kOgg},
    {"\0\0\0?ftyp"sv, Family::kContainer},
    {"\x1a\x45\xdf\xa3?\x42\x86"sv, Family::kContainer},
    {"\x1a\x45\xdf\xa3\x01\0\0\0"sv, Family::kContainer},
    {"RIFF????AVI "sv, Family::kContainer},
    {"FLV\x01?\0\0\0\x09"sv, Family::kContainer},
    {"\x30\x26\xb2\x75\x8e\x66\xcf\x11"sv, Family::kContainer},
    {"\0\0\x01\xba????????\0\0\x01\xbb"sv, Family::kProgramStream},
    {"\0\0\x01\xba??????????\0\0\x01\xbb"sv, Family::kProgramStream},
    {"#!AMR\n"sv, Family::kAmr},
    {"#!AMR-WB\n"sv, Family::kAmr},
    {"wvpk???\0?\x04"sv, Family::kWavPack},
    {"MAC ?\x0e?????\0"sv, Family::kArchival},
    {"MAC ?\x0f?????\0"sv, Family::kArchival},
    {"tBaK\x01?\0\0"sv, Family::kArchival},
    {"TTA1\x01\0?\0?\0"sv, Family::kContainer},
    {"MPCKSH"sv, Family::kContainer},
    {".RMF\0\0\0"sv, Family::kContainer},
    {"Creative Voice File\x1a"sv, Family::kContainer},
};

bool starts_like(std::string_view bytes, std::string_view pattern) {
  return std::ranges::equal(bytes.substr(0, pattern.size()), pattern,
                            [](char byte, char wanted) { return wanted == '?' || byte == wanted; });
}

// These take a frame's first eight bytes, and give its size, or 0 if it is none.
constexpr int64_t kFrameHeaderBytes = 8;

// Layers II and III.
int64_t mpeg_frame_size(std::string_view head) {
  static constexpr int kKilobits[3][16] = {
      {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0},
      {0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 0},
      {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0}};
  static constexpr int kRates[] = {44100, 48000, 32000};
  const uint32_t bits = bits_at(head, 0, 4);
  const uint32_t version = bits >> 19 & 3, layer = 4 - (bits >> 17 & 3), rate = bits >> 10 & 3;
  if (bits >> 21 != 0x7ff || version == 1 || (layer != 2 && layer != 3) || rate == 3) return 0;
  const bool mpeg1 = version == 3;
  const int kilobits = kKilobits[mpeg1 ? 3 - layer : 2][bits >> 12 & 15];
  const int hertz = kRates[rate] / (mpeg1 ? 1 : version == 2 ? 2 : 4);
  if (kilobits == 0) return 0;
  return (mpeg1 || layer == 2 ? 144000 : 72000) * kilobits / hertz + (bits >> 9 & 1);
}

int64_t aac_frame_size(std::string_view head) {
  return (bits_at(head, 0, 2) & 0xfff6) == 0xfff0 ? bits_at(head, 3, 3) >> 5 & 0x1fff : 0;
}

int64_t ac3_frame_size(std::string_view head) {
  static constexpr int kKilobits[] = {32,  40,  48,  56,  64,  80,  96,  112, 128, 160,
                                      192, 224, 256, 320, 384, 448, 512, 576, 640};
  static constexpr int kRates[] = {48000, 44100, 32000};
  if (bits_at(head, 0, 2) != 0x0b77) return 0;
  const bool enhanced = bits_at(head, 5) >> 3 > 10;
  if (enhanced) return 2 * ((bits_at(head, 2, 2) & 0x7ff) + 1);
  const uint32_t rate = bits_at(head, 4) >> 6, code = bits_at(head, 4) & 63;
  if (rate == 3 || code > 37) return 0;
  return 2 * (96000 * kKilobits[code / 2] / kRates[rate] + (rate == 1 ? code % 2 : 0));
}

int64_t dts_frame_size(std::string_view head) {
  return bits_at(head, 0, 4) == 0x7ffe8001 ? (bits_at(head, 5, 3) >> 4 & 0x3fff) + 1 : 0;
}

// A packet says that it has an adaptation field, a payload or both.
int64_t transport_packet_size(std::string_view head) {
  return head[0] == 'G' && (bits_at(head, 3) & 0x30) != 0 ? 188 : 0;
}

int64_t timed_packet_size(std::string_view head) {
  return transport_packet_size(head.substr(4)) > 0 ? 192 : 0;
}

struct Framing {
  // Every frame has this byte at this distance from its start.
  char mark;
  size_t distance;
  int64_t (*size)(std::string_view);
  Family family;
};

constexpr Framing kFramings[] = {{'\xff', 0, mpeg_frame_size, Family::kMpeg},
                                 {'\xff', 0, aac_frame_size, Family::kAac},
                                 {'\x0b', 0, ac3_frame_size, Family::kAc3},
                                 {'\x7f', 0, dts_frame_size, Family::kDts},
                                 {'G', 0, transport_packet_size, Family::kTransportStream},
                                 {'G', 4, timed_packet_size, Family::kTimedTransportStream}};

// Some bytes of a file, and the first start that has been found among them.
struct Block {
  // Calls `starts` with each place whose byte at `distance` is `byte`, until that is true.
  template <class Starts>
  void search(Family family, char byte, size_t distance, const Starts& starts) {
    for (size_t at = bytes.find(byte, distance); at != bytes.npos && at - distance < limit;
         at = bytes.find(byte, at + 1)) {
      if (!starts(at - distance)) continue;
      limit = at - distance;
      first = Start{offset + static_cast<int64_t>(limit), family};
    }
  }

  std::string_view bytes;
  int64_t offset;
  size_t limit;
  std::optional<Start> first = std::nullopt;
};

template <class Search>
std::optional<Start> search_blocks(const File& file, int64_t from, int64_t to,
                                   const Search& search) {
  for (; from < to; from += kSearchBytes) {
    const int64_t size = std::min(kSearchBytes, to - from);
    const std::string bytes = file.read(from, size + kOverlapBytes);
    Block block{.bytes = bytes, .offset = from, .limit = static_cast<size_t>(size)};
    search(block);
    if (block.first) return block.first;
  }
  return std::nullopt;
}

// Ogg and Matroska hold a FLAC header too, but not with a frame right after it.
bool has_flac_frame(const File& file, int64_t offset) {
  return bits_at(file.read(skip_flac_metadata(file, offset), 2), 0, 2) >> 1 == 0x7ffc;
}

bool has_run(const File& file, const Block& block, size_t at, const Framing& framing, int frames) {
  std::string far;
  for (; frames > 0; --frames) {
    const bool near = at + kFrameHeaderBytes <= block.bytes.size();
    if (!near) far = file.read(block.offset + static_cast<int64_t>(at), kFrameHeaderBytes);
    const std::string_view head = near ? block.bytes.substr(at, kFrameHeaderBytes) : far;
    const int64_t size = head.size() == kFrameHeaderBytes ? framing.size(head) : 0;
    if (size <= kFrameHeaderBytes) return false;
    at += size;
  }
  return true;
}

}  // namespace

std::optional<Start> find_header(const File& file, int64_t from, int64_t to,
                                 std::optional<Family> ignored) {
  return search_blocks(file, from, to, [&](Block& block) {
    for (const Header& header : kHeaders) {
      if (header.family == ignored) continue;
      // Silence is full of small bytes.
      const size_t rare = header.bytes.find_first_not_of("\0\x01?"sv);
      block.search(header.family, header.bytes[rare], rare, [&](size_t at) {
        return starts_like(block.bytes.substr(at), header.bytes) &&
               (header.family != Family::kFlac ||
                has_flac_frame(file, block.offset + static_cast<int64_t>(at)));
      });
    }
  });
}

std::optional<Start> find_frames(const File& file, int64_t from, int64_t to, int frames,
                                 std::optional<Family> ignored) {
  return search_blocks(file, from, to, [&](Block& block) {
    for (const Framing& framing : kFramings) {
      if (framing.family == ignored) continue;
      block.search(framing.family, framing.mark, framing.distance,
                   [&](size_t at) { return has_run(file, block, at, framing, frames); });
    }
  });
}

int64_t skip_id3(const File& file, int64_t offset) {
  for (;;) {
    const std::string head = file.read(offset, 10);
    if (head.size() < 10 || !head.starts_with("ID3")) return offset;
    int64_t size = 0;
    for (const unsigned char byte : head.substr(6)) size = size << 7 | (byte & 0x7f);
    offset += 10 + size;
  }
}

int64_t skip_flac_metadata(const File& file, int64_t offset) {
  constexpr int kMostBlocks = 1000;
  offset += 4;
  for (int block = 0; block < kMostBlocks; ++block) {
    const std::string head = file.read(offset, 4);
    if (head.size() < 4) break;
    offset += 4 + bits_at(head, 1, 3);
    if (bits_at(head, 0) >= 0x80) break;
  }
  return offset;
}

}  // namespace tutti::decoding
