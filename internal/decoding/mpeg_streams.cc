#include "tutti/internal/decoding/mpeg_streams.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace tutti::decoding {
namespace {

constexpr int64_t kPacketBytes = 188;
constexpr int64_t kScanBytes = 1 << 16;

// Calls `visit` with each packet and its offset, until that is true.
template <class Visit>
void for_each_packet(const File& file, const Start& start, int64_t end, const Visit& visit) {
  const int64_t prefix = start.family == Family::kTimedTransportStream ? 4 : 0;
  const size_t size = prefix + kPacketBytes;
  for (int64_t offset = start.offset; offset < end;) {
    const std::string bytes = file.read(offset, std::min(kScanBytes, end - offset));
    if (bytes.size() < size) return;
    std::string_view rest = bytes;
    for (; rest.size() >= size && rest[prefix] == 'G'; rest.remove_prefix(size)) {
      if (visit(rest.substr(prefix, kPacketBytes), offset)) return;
      offset += prefix + kPacketBytes;
    }
    if (rest.size() < size) continue;
    // Damage lies here.
    const std::optional<Start> next = find_frames(file, offset + 1, end, 8);
    if (!next) return;
    offset = next->offset;
  }
}

// The entries of the table that starts in the packet, as far as it holds them. Empty unless the
// table is of that `kind`.
std::string_view table_entries(std::string_view packet, uint32_t kind) {
  if ((bits_at(packet, 1) & 0xc0) != 0x40) return {};
  size_t at = (bits_at(packet, 3) & 0x20) != 0 ? 5 + bits_at(packet, 4) : 4;
  if (at < packet.size()) at += 1 + bits_at(packet, at);
  if (at + 8 > packet.size() || bits_at(packet, at) != kind) return {};
  const size_t size = bits_at(packet, at + 1, 2) & 0xfff;
  return size < 9 ? std::string_view() : packet.substr(at + 8, size - 9);
}

// From the table of programs, where number 0 is none.
std::optional<uint32_t> first_program(std::string_view entries) {
  for (size_t at = 0; at + 4 <= entries.size(); at += 4) {
    if (bits_at(entries, at, 2) != 0) return bits_at(entries, at + 2, 2) & 0x1fff;
  }
  return std::nullopt;
}

// The codec and the number of each audio track in a program's table.
std::set<uint32_t> audio_tracks(std::string_view entries) {
  constexpr std::string_view kAudioCodecs = "\x03\x04\x06\x0f\x11\x1c\x80\x81\x82\x83\x84\x85\x87";
  std::set<uint32_t> tracks;
  if (entries.size() < 4) return tracks;
  for (size_t at = 4 + (bits_at(entries, 2, 2) & 0xfff); at + 5 <= entries.size();
       at += 5 + (bits_at(entries, at + 3, 2) & 0xfff)) {
    if (kAudioCodecs.find(entries[at]) == kAudioCodecs.npos) continue;
    tracks.insert(bits_at(entries, at, 3) & 0xff1fff);
  }
  return tracks;
}

constexpr int64_t kStampHeaderBytes = 32;

// The time stamp, if `head` starts a packet of video that has one.
std::optional<int64_t> picture_stamp(std::string_view head) {
  if (head.size() < kStampHeaderBytes || bits_at(head, 0, 4) >> 4 != 0x1e) return std::nullopt;
  size_t at = 6;
  if (bits_at(head, at) >> 6 == 2) {
    if (bits_at(head, at + 1) < 0x80) return std::nullopt;
    at += 3;
  } else {
    // MPEG-1 may have stuffing, and then a buffer's size.
    while (at < 22 && head[at] == '\xff') ++at;
    if (bits_at(head, at) >> 6 == 1) at += 2;
  }
  const int64_t high = bits_at(head, at), middle = bits_at(head, at + 1, 2),
                low = bits_at(head, at + 3, 2);
  if (high >> 5 != 1 || (high & middle & low & 1) == 0) return std::nullopt;
  return (high >> 1 & 7) << 30 | middle >> 1 << 15 | low >> 1;
}

}  // namespace

std::optional<Start> find_new_tracks(const File& file, const Start& start, int64_t end) {
  std::optional<Start> found;
  std::optional<uint32_t> program;
  int64_t programs_at = 0;
  std::set<uint32_t> known;
  for_each_packet(file, start, end, [&](std::string_view packet, int64_t offset) {
    const uint32_t number = bits_at(packet, 1, 2) & 0x1fff;
    if (number == 0) {
      program = first_program(table_entries(packet, 0));
      programs_at = offset;
    } else if (number == program) {
      program.reset();
      std::set<uint32_t> tracks = audio_tracks(table_entries(packet, 2));
      if (tracks.empty()) return false;
      const auto is_known = [&](uint32_t track) { return known.contains(track); };
      if (!known.empty() && std::ranges::none_of(tracks, is_known)) {
        found = Start{programs_at, start.family};
      }
      known = std::move(tracks);
    }
    return found.has_value();
  });
  return found;
}

double new_clock_seconds(const File& stream) {
  // A step of over 10 s is ffmpeg's own sign of a new clock. The stamps have 33 bits.
  constexpr double kLeastSeconds = 10, kRate = 90000, kPeriod = 0x1p33 / kRate;
  double least_step = HUGE_VAL;
  std::optional<int64_t> last;
  for (int64_t offset = 0, size = stream.size(); offset < size; offset += kScanBytes) {
    const std::string block = stream.read(offset, kScanBytes + kStampHeaderBytes - 1);
    const std::string_view bytes = block;
    for (size_t at = bytes.find('\1', 2); at != bytes.npos; at = bytes.find('\1', at + 1)) {
      const auto stamp = picture_stamp(bytes.substr(at - 2, kStampHeaderBytes));
      if (!stamp) continue;
      const double step =
          std::fmod(static_cast<double>(*stamp - last.value_or(*stamp)) / kRate + kPeriod, kPeriod);
      if (step > kLeastSeconds && step < kPeriod - kLeastSeconds) {
        least_step = std::min(least_step, step);
      }
      last = stamp;
    }
  }
  // The audio may step less far, if it outlasted the picture.
  return last ? std::max(kLeastSeconds, least_step / 2) : kLeastSeconds;
}

}  // namespace tutti::decoding
