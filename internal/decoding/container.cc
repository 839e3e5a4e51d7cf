#include "tutti/internal/decoding/container.h"

#include <algorithm>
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
    {4, "ftyp", "MP4/M4A"},   {0, "\x1a\x45\xdf\xa3", "WebM/Matroska"},
    {0, "#!AMR", "AMR"},      {0, "\x30\x26\xb2\x75", "WMA/ASF"},
    {0, "\xff\xf1", "AAC"},   {0, "\xff\xf9", "AAC"},
    {0, "\x0b\x77", "AC-3"},  {0, "wvpk", "WavPack"},
    {0, "MAC ", "APE"},       {0, "FLV\x01", "FLV"},
    {8, "AVI ", "AVI"},       {8, "WAVE", "WAV"},
    {8, "AIF", "AIFF"},       {0, ".snd", "AU"},
    {0, "OggS", "Ogg"},       {0, "fLaC", "FLAC"},
    {0, "caff", "CAF"},       {0, "NIST_1A", "SPHERE"},
    {0, "ID3", "MP3 or AAC"},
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

Patch check_chunks(const File& file, std::string_view audio_chunk, bool big_endian) {
  constexpr int kMostChunks = 1000;
  const int64_t end = file.size();
  int64_t wide_size_at = 0;  // RF64 keeps the audio's size in a chunk of its own.
  int64_t offset = 12;
  for (int chunk = 0; chunk < kMostChunks && offset + 8 <= end; ++chunk) {
    const auto header = file.read(offset, 8);
    if (header.starts_with("ds64")) wide_size_at = offset + 16;
    if (header.starts_with(audio_chunk)) {
      const int64_t at = wide_size_at != 0 ? wide_size_at : offset + 4;
      const int width = wide_size_at != 0 ? 8 : 4;
      const uint64_t declared = number(file.read(at, width), big_endian);
      const int64_t present = end - offset - 8;
      const bool unknown = declared == 0 ? !starts_chunk(file, offset + 8, big_endian)
                                         : declared > static_cast<uint64_t>(present) &&
                                               (is_placeholder(declared) || declared == UINT64_MAX);
      if (unknown) return size_patch(at, present, width, big_endian);
      require_present(declared, present);
      break;
    }
    const auto size = static_cast<int64_t>(number(std::string_view(header).substr(4), big_endian));
    offset += 8 + size + size % 2;
  }
  return {};
}

void check_sphere(const File& file) {
  const auto header = file.read(0, 1024);
  // Compressed samples take less room.
  if (header.size() < 16 || header.find("embedded-") != std::string::npos) return;
  const auto field = [&](std::string_view name) -> uint64_t {
    const size_t at = header.find(name);
    return at == std::string::npos ? 0 : std::strtoull(&header[at + name.size()], nullptr, 10);
  };
  require_present(field("sample_count -i") * field("channel_count -i") * field("sample_n_bytes -i"),
                  file.size() - static_cast<uint32_t>(field("NIST_1A")));
}

}  // namespace

std::string format_name(const File& file) {
  const auto head = file.read(0, 16);
  for (const auto& [offset, bytes, name] : kSignatures) {
    if (offset < head.size() && std::string_view(head).substr(offset).starts_with(bytes)) {
      return name;
    }
  }
  return "";
}

Patch check_declared_size(const File& file) {
  const auto format = format_name(file);
  if (format == "WAV") return check_chunks(file, "data", file.read(0, 4) == "RIFX");
  if (format == "AIFF") return check_chunks(file, "SSND", /*big_endian=*/true);
  if (format == "SPHERE") check_sphere(file);
  if (format == "AU") {
    const uint64_t declared = number(file.read(8, 4), /*big_endian=*/true);
    const auto start = static_cast<int64_t>(number(file.read(4, 4), /*big_endian=*/true));
    if (!is_placeholder(declared)) require_present(declared, file.size() - start);
  }
  return {};
}

int64_t declared_file_size(const File& file, int64_t offset) {
  const auto tag = file.read(offset, 4);
  if (tag != "RIFF" && tag != "RIFX" && tag != "FORM") return 0;
  return 8 + static_cast<int64_t>(number(file.read(offset + 4, 4), /*big_endian=*/tag != "RIFF"));
}

}  // namespace tutti::decoding
