#include "tutti/internal/decoding/parts.h"

#include <ogg/ogg.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/decoding/container.h"
#include "tutti/internal/decoding/mpeg_streams.h"
#include "tutti/internal/decoding/starts.h"

namespace tutti::decoding {
namespace {

using Parts = std::vector<Part>;

constexpr int64_t kScanBytes = 1 << 16;

// Calls `visit` with each page whose checksum is right, and its offset.
template <class Visit>
void for_each_ogg_page(const File& file, const Visit& visit) {
  ogg_sync_state sync;
  ogg_sync_init(&sync);
  const std::unique_ptr<ogg_sync_state, decltype(&ogg_sync_clear)> owner(&sync, ogg_sync_clear);
  const int64_t size = file.size();
  for (int64_t offset = 0, fed = 0; offset < size;) {
    ogg_page page;
    if (const long step = ogg_sync_pageseek(&sync, &page); step != 0) {
      if (step > 0) visit(page, offset);
      offset += step > 0 ? step : -step;
      continue;
    }
    char* buffer = ogg_sync_buffer(&sync, kScanBytes);
    if (buffer == nullptr) throw std::bad_alloc();
    const int64_t got = file.read(fed, buffer, kScanBytes);
    ogg_sync_wrote(&sync, got);
    fed += got;
    if (got > 0) continue;
    // A page that was cut short claims the rest of the file, which may hold a further link.
    ogg_sync_reset(&sync);
    fed = ++offset;
  }
}

// A link ends with its last page, since libsndfile looks for the length there and not behind
// padding.
Parts ogg_links(const File& file) {
  Parts links;
  // A link starts with one first page for each of its streams.
  bool among_first_pages = false;
  long next_number = 0;
  for_each_ogg_page(file, [&](const ogg_page& page, int64_t offset) {
    const bool first = ogg_page_bos(&page) != 0;
    if (links.empty() || (first && !among_first_pages))
      links.push_back({.begin = first ? offset : 0});
    if (first && among_first_pages && offset == links.back().end) links.back().multiplexed = true;
    int64_t& end = links.back().end;
    if (!first && offset != end && ogg_page_pageno(&page) != next_number) {
      throw std::runtime_error("is damaged: bytes " + std::to_string(end) + " to " +
                               std::to_string(offset) + " are no Ogg pages");
    }
    among_first_pages = first;
    next_number = ogg_page_pageno(&page) + 1;
    end = offset + page.header_len + page.body_len;
  });
  return links.empty() ? Parts{{.end = file.size()}} : links;
}

// So many frames in a row are a file of their own. A container has some in a row too.
constexpr int kFramesInRun = 8;
constexpr int kFramesInRunInContainer = 64;

std::optional<Start> first_of(const File& file, int64_t headers_from, int64_t frames_from,
                              int frames, std::optional<Family> ignored) {
  // Block by block, so that a file of many parts is not searched to its end for each.
  for (int64_t from = std::min(headers_from, frames_from), size = file.size(); from < size;
       from += kScanBytes) {
    const int64_t to = std::min(from + kScanBytes, size);
    const auto header = find_header(file, std::max(from, headers_from), to, ignored);
    const auto run = find_frames(file, std::max(from, frames_from), header ? header->offset : to,
                                 frames, ignored);
    if (run || header) return run ? run : header;
  }
  return std::nullopt;
}

std::optional<int64_t> declared_end(const File& file, const Start& start) {
  const auto size = declared_file_size(file.slice(start.offset, file.size() - start.offset));
  return size ? std::optional(start.offset + *size) : std::nullopt;
}

// Where the file's own audio starts. Tags, padding or the end of a frame may come before it. A
// format that is not known here counts as a container.
Start first_start(const File& file) {
  const int64_t begin = skip_id3(file, 0);
  if (const auto header = find_header(file, begin, begin + 1)) return *header;
  const size_t zeros = file.read(begin, kScanBytes).find_first_not_of('\0');
  const bool padded = begin > 0 || zeros >= 16;
  const File head = file.slice(0, padded ? file.size() : std::min(file.size(), kScanBytes));
  const std::optional<Start> first = first_of(head, begin, begin, kFramesInRun, std::nullopt);
  if (!first) return {.offset = begin};
  const bool is_run = !find_header(file, first->offset, first->offset + 1);
  if (is_run || std::cmp_greater_equal(zeros, first->offset - begin)) return *first;
  // Lossless codecs keep the header of their source, which was larger.
  return {.offset = declared_end(file, *first) > file.size() ? first->offset : begin};
}

// Tags or padding may lie between two files, and many state no size. So the next is known by its
// start, which is looked for wherever the bytes of this one cannot be mistaken for it.
std::optional<Start> next_start(const File& file, const Start& start) {
  const int64_t size = file.size(), after = start.offset + 1;
  const std::optional<int64_t> declared = declared_end(file, start);
  const int64_t end = declared.value_or(0);
  // Some programs count a byte of padding that they do not write.
  if (declared && (end == size || end == size + 1)) return std::nullopt;
  if (declared) {
    if (const auto header = find_header(file, std::max(after, end - 1), end + 1)) return header;
  }
  switch (start.family) {
    case Family::kUncompressed:
      // A header among the samples shows that this file was cut short. But a tone may look like a
      // run of frames.
      return first_of(file, after, declared ? std::max(after, end - 1) : size, kFramesInRun,
                      std::nullopt);
    case Family::kFlac: {
      const int64_t audio = skip_flac_metadata(file, start.offset);
      return first_of(file, audio, audio, kFramesInRun, std::nullopt);
    }
    case Family::kContainer:
    case Family::kWavPack:
      if (declared && end < size) return first_of(file, end, end, kFramesInRun, std::nullopt);
      return first_of(
          file, after, declared ? size : after, kFramesInRunInContainer,
          start.family == Family::kWavPack ? std::optional(start.family) : std::nullopt);
    case Family::kArchival: {
      const auto header = find_header(file, after, std::min(after + kScanBytes, size));
      const bool kept =
          header && header->family == Family::kUncompressed && declared_end(file, *header) != size;
      return first_of(file, kept ? header->offset + 1 : after, after, kFramesInRunInContainer,
                      std::nullopt);
    }
    case Family::kProgramStream:
      return first_of(file, after, after, kFramesInRunInContainer, start.family);
    case Family::kTransportStream:
    case Family::kTimedTransportStream: {
      auto other = first_of(file, after, after, kFramesInRunInContainer, start.family);
      // This stream's last packet also passes for the first of the other framing.
      if (other && other->family == Family::kTransportStream) other->offset += 188;
      if (other && other->family == Family::kTimedTransportStream) other->offset += 192;
      const auto same = find_new_tracks(file, start, other ? other->offset : size);
      return same ? same : other;
    }
    case Family::kAmr:
      return first_of(file, after, after, kFramesInRun, std::nullopt);
    default:
      return first_of(file, after, after, kFramesInRun, start.family);
  }
}

Parts search_parts(const File& file) {
  Parts parts;
  int64_t begin = 0;
  for (std::optional<Start> start = first_start(file); start;) {
    const std::optional<Start> next = next_start(file, *start);
    const int64_t end = next ? next->offset : file.size();
    const File bytes = file.slice(begin, end - begin);
    if (start->family == Family::kTransportStream || format_name(bytes).starts_with("MPEG-")) {
      parts.push_back({.begin = begin, .end = end, .new_clock_seconds = new_clock_seconds(bytes)});
    } else if (start->family != Family::kOgg) {
      parts.push_back({.begin = begin, .end = end});
    } else {
      for (const Part& link : ogg_links(bytes)) {
        parts.push_back({begin + link.begin, begin + link.end, link.multiplexed});
      }
    }
    begin = end;
    start = next;
  }
  return parts;
}

}  // namespace

// A corpus may list thousands of segments of one long recording, which is searched only once.
std::vector<Part> find_parts(const File& file) {
  constexpr int64_t kLeastBytes = 1 << 21;
  constexpr size_t kMostFiles = 1 << 17;
  if (file.size() < kLeastBytes) return search_parts(file);
  static std::mutex mutex;
  static std::map<File::Version, Parts> known;
  const File::Version version = file.version();
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known.find(version); found != known.end()) return found->second;
  }
  const Parts parts = search_parts(file);
  const std::lock_guard lock(mutex);
  if (known.size() == kMostFiles) known.clear();
  return known[version] = parts;
}

}  // namespace tutti::decoding
