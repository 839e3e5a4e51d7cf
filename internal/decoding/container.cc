#include "tutti/internal/decoding/container.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace tutti::decoding {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  const char* name;
};

constexpr Signature kSignatures[] = {
    {4, "ftyp", "MP4/M4A"},
    {0, "\x1a\x45\xdf\xa3", "WebM/Matroska"},
    {0, "#!AMR", "AMR"},
    {0, "\x30\x26\xb2\x75", "WMA/ASF"},
    {0, "\xff\xf1", "AAC"},
    {0, "\xff\xf9", "AAC"},
    {0, "\x0b\x77", "AC-3"},
    {0, "wvpk", "WavPack"},
    {0, "MAC ", "APE"},
    {0, "TTA1", "TTA"},
    {0, "tBaK", "TAK"},
    {0, "MPCK", "Musepack"},
    {0, ".RMF", "RealMedia"},
    {0, "Creative Voice File", "VOC"},
    {0, "\x7f\xfe\x80\x01", "DTS"},
    {0, "FLV\x01", "FLV"},
    {8, "AVI ", "AVI"},
    {8, "WAVE", "WAV"},
    {8, "AIF", "AIFF"},
    {0, ".snd", "AU"},
    {0, "OggS", "Ogg"},
    {0, "fLaC", "FLAC"},
    {0, "caff", "CAF"},
    {0, "NIST_1A", "SPHERE"},
    {0, "ID3", "MP3 or AAC"},
    {0, "riff\x2e\x91", "Wave64"},
    {0, {"\0\0\1\xba", 4}, "MPEG-PS"},
};

// Placeholders lie just under 2 or 4 GiB, depending on the program.
bool is_placeholder(uint64_t size) {
  constexpr uint64_t kTwoGib = uint64_t{1} << 31;
  constexpr uint64_t kMargin = uint64_t{1} << 25;
  const auto near = [&](uint64_t limit) { return size > limit - kMargin && size < limit + 256; };
  return near(kTwoGib) || near(2 * kTwoGib);
}

uint64_t number(std::string_view bytes, bool big_endian) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

Patch size_patch(int64_t offset, uint64_t size, int width, bool big_endian) {
  if (width == 4) size = std::min<uint64_t>(size, UINT32_MAX);
  Patch patch{.offset = offset};
  for (int i = 0; i < width; ++i) {
    patch.bytes += static_cast<char>(size >> 8 * (big_endian ? width - 1 - i : i));
  }
  return patch;
}

void require_present(uint64_t declared, int64_t present) {
  present = std::max<int64_t>(present, 0);
  // Some programs count a byte of padding that they do not write.
  if (declared <= static_cast<uint64_t>(present) + present % 2) return;
  throw std::runtime_error("is truncated: its header declares " + std::to_string(declared) +
                           " bytes of audio, but only " + std::to_string(present) + " follow");
}

bool starts_chunk(const File& file, int64_t offset, bool big_endian) {
  const auto header = file.read(offset, 8);
  return header.size() == 8 &&
         std::all_of(header.begin(), header.begin() + 4,
                     [](unsigned char c) { return std::isalnum(c) != 0 || c == ' '; }) &&
         static_cast<int64_t>(number(header.substr(4), big_endian)) <= file.size() - offset - 8;
}

// Where the audio of a WAV or AIFF file lies, and where its size stands.
struct AudioChunk {
  int64_t start;
  uint64_t size;
  bool size_unknown;
  int64_t size_at;
  int size_width;
  bool big_endian;
};

std::optional<AudioChunk> find_audio_chunk(const File& file) {
  constexpr int kMostChunks = 1000;
  const std::string tag = file.read(0, 4);
  const bool big_endian = tag == "FORM" || tag == "RIFX";
  const int64_t end = file.size();
  int64_t wide_size_at = 0;  // RF64 keeps the audio's size in a chunk of its own.
  int64_t offset = 12;
  for (int chunk = 0; chunk < kMostChunks && offset + 8 <= end; ++chunk) {
    const auto header = file.read(offset, 8);
    if (header.starts_with("ds64")) wide_size_at = offset + 16;
    if (header.starts_with(tag == "FORM" ? "SSND" : "data")) {
      const int64_t at = wide_size_at != 0 ? wide_size_at : offset + 4;
      const int width = wide_size_at != 0 ? 8 : 4;
      const uint64_t declared = number(file.read(at, width), big_endian);
      const bool unknown = declared == 0 ? !starts_chunk(file, offset + 8, big_endian)
                                         : declared > static_cast<uint64_t>(end - offset - 8) &&
                                               (is_placeholder(declared) || declared == UINT64_MAX);
      return AudioChunk{offset + 8, declared, unknown, at, width, big_endian};
    }
    const auto size = static_cast<int64_t>(number(std::string_view(header).substr(4), big_endian));
    offset += 8 + size + size % 2;
  }
  return std::nullopt;
}

Patch check_chunks(const File& file) {
  const std::optional<AudioChunk> audio = find_audio_chunk(file);
  if (!audio) return {};
  const int64_t present = file.size() - audio->start;
  if (audio->size_unknown) {
    return size_patch(audio->size_at, present, audio->size_width, audio->big_endian);
  }
  require_present(audio->size, present);
  return {};
}

// The audio of an AU or SPHERE file.
struct AudioBytes {
  int64_t start;
  uint64_t size;
};

std::optional<AudioBytes> au_audio(const File& file) {
  const uint64_t declared = number(file.read(8, 4), /*big_endian=*/true);
  if (is_placeholder(declared)) return std::nullopt;
  return AudioBytes{static_cast<int64_t>(number(file.read(4, 4), /*big_endian=*/true)), declared};
}

std::optional<AudioBytes> sphere_audio(const File& file) {
  const auto header = file.read(0, 1024);
  // Compressed samples take less room.
  if (header.size() < 16 || header.find("embedded-") != std::string::npos) return std::nullopt;
  const auto field = [&](std::string_view name) -> uint64_t {
    const size_t at = header.find(name);
    return at == std::string::npos ? 0 : std::strtoull(&header[at + name.size()], nullptr, 10);
  };
  return AudioBytes{
      static_cast<uint32_t>(field("NIST_1A")),
      field("sample_count -i") * field("channel_count -i") * field("sample_n_bytes -i")};
}

std::optional<AudioBytes> plain_audio(const File& file, std::string_view format) {
  return format == "AU" ? au_audio(file) : format == "SPHERE" ? sphere_audio(file) : std::nullopt;
}

constexpr uint64_t kUnknownSize = uint64_t{1} << 55;

uint64_t chunked_size(const File& file) {
  const std::optional<AudioChunk> audio = find_audio_chunk(file);
  if (!audio || audio->size_unknown || audio->size >= kUnknownSize) return kUnknownSize;
  const uint64_t outer = number(file.read(4, 4), audio->big_endian);
  return std::max(audio->start + audio->size, is_placeholder(outer) ? 0 : 8 + outer);
}

// These take 16 bytes at the start of a box, and give its whole size, or 0 if the file has ended
// before them. Only the file's `first` box may be a header.
using BoxSize = uint64_t (*)(std::string_view head, bool first);

bool is_box_name(std::string_view name) {
  return std::ranges::all_of(name, [](unsigned char c) { return std::islower(c) != 0; });
}

uint64_t caf_chunk_size(std::string_view head, bool /*first*/) {
  const uint64_t size = number(head.substr(4, 8), /*big_endian=*/true);
  if (head.starts_with("data") && size == UINT64_MAX) return kUnknownSize;
  // The headers of other files have larger numbers there.
  return is_box_name(head.substr(0, 4)) && size < uint64_t{1} << 40 ? 12 + size : 0;
}

uint64_t mp4_box_size(std::string_view head, bool first) {
  const std::string_view name = head.substr(4, 4);
  const uint64_t size = number(head.substr(0, 4), /*big_endian=*/true);
  if (!is_box_name(name) || (name == "ftyp" && !first)) return 0;
  return size == 0 ? kUnknownSize : size == 1 ? number(head.substr(8), /*big_endian=*/true) : size;
}

// The header and then one segment. A size's leading zeros give its width, and all ones mean none.
uint64_t matroska_element_size(std::string_view head, bool first) {
  const int width = 1 + std::countl_zero(static_cast<uint8_t>(head[4]));
  if (!head.starts_with(first ? "\x1a\x45\xdf\xa3" : "\x18\x53\x80\x67") || width > 8) return 0;
  const uint64_t ones = (uint64_t{1} << 7 * width) - 1;
  const uint64_t size = number(head.substr(4, width), /*big_endian=*/true) & ones;
  return size == ones || size == 0 ? kUnknownSize : 4 + width + size;
}

uint64_t avi_list_size(std::string_view head, bool first) {
  if (!head.starts_with("RIFF") || (!first && head.substr(8, 4) != "AVIX")) return 0;
  const uint64_t size = number(head.substr(4, 4), /*big_endian=*/false);
  return size == 0 || size == UINT32_MAX ? kUnknownSize : 8 + size + size % 2;
}

uint64_t wavpack_block_size(std::string_view head, bool /*first*/) {
  return head.starts_with("wvpk") ? 8 + number(head.substr(4, 4), /*big_endian=*/false) : 0;
}

uint64_t size_of_boxes(const File& file, int64_t offset, BoxSize box_size) {
  for (bool first = true; offset < file.size(); first = false) {
    const std::string head = file.read(offset, 16);
    const uint64_t size = head.size() == 16 ? box_size(head, first) : 0;
    if (size == 0) break;
    if (size >= kUnknownSize) return kUnknownSize;
    offset += static_cast<int64_t>(size);
  }
  return offset;
}

}  // namespace

std::string format_name(const File& file) {
  const auto head = file.read(0, 1024);
  for (const auto& [offset, bytes, name] : kSignatures) {
    if (offset < head.size() && std::string_view(head).substr(offset).starts_with(bytes)) {
      return name;
    }
  }
  // Every packet starts with a G. Camcorders put four bytes before that.
  for (const size_t before : {0, 4}) {
    size_t at = before;
    while (at < head.size() && head[at] == 'G') at += 188 + before;
    if (at > 4 * 188 + 5 * before) return "MPEG-TS";
  }
  return "";
}

Patch check_declared_size(const File& file) {
  const auto format = format_name(file);
  if (format == "WAV" || format == "AIFF") return check_chunks(file);
  if (const auto audio = plain_audio(file, format)) {
    require_present(audio->size, file.size() - audio->start);
  }
  return {};
}

std::optional<int64_t> declared_file_size(const File& file) {
  const auto format = format_name(file);
  uint64_t size = 0;
  if (format == "WAV" || format == "AIFF") size = chunked_size(file);
  if (format == "Wave64") size = number(file.read(16, 8), /*big_endian=*/false);
  if (format == "CAF") size = size_of_boxes(file, 8, caf_chunk_size);
  if (format == "MP4/M4A") size = size_of_boxes(file, 0, mp4_box_size);
  if (format == "WebM/Matroska") size = size_of_boxes(file, 0, matroska_element_size);
  if (format == "AVI") size = size_of_boxes(file, 0, avi_list_size);
  if (format == "WavPack") size = size_of_boxes(file, 0, wavpack_block_size);
  if (const auto audio = plain_audio(file, format); audio && audio->size > 0) {
    size = audio->start + audio->size;
  }
  return size == 0 || size >= kUnknownSize ? std::nullopt : std::optional<int64_t>(size);
}

}  // namespace tutti::decoding
