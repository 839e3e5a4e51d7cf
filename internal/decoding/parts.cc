#include "tutti/internal/decoding/parts.h"

#include <ogg/ogg.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/internal/decoding/container.h"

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

// Ends the last part at `offset`, where a new one begins.
void split_last(Parts& parts, int64_t offset) {
  parts.push_back({.begin = offset, .end = std::exchange(parts.back().end, offset)});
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

// How a file starts. A question mark stands for any byte.
using Start = std::string_view;
using std::string_view_literals::operator""sv;

constexpr std::array kFlacStarts{"fLaC\x00\0\0\x22"sv, "fLaC\x80\0\0\x22"sv};
constexpr std::array kUncompressedStarts{
    "RIFF????WAVE"sv, "RIFX????WAVE"sv, "RF64????WAVE"sv,   "riff\x2e\x91\xcf\x11"sv,
    "FORM????AIF"sv,  ".snd\0\0\0"sv,   "caff\0\x01\0\0"sv, "NIST_1A\n"sv};

bool starts_like(std::string_view bytes, Start start) {
  return std::ranges::equal(bytes.substr(0, start.size()), start,
                            [](char byte, char wanted) { return wanted == '?' || byte == wanted; });
}

// The first offset from `from` on with one of the `starts`, or else the file's size.
int64_t find_start(const File& file, int64_t from, std::span<const Start> starts) {
  for (const int64_t size = file.size(); from < size; from += kScanBytes) {
    const std::string bytes = file.read(from, kScanBytes + 16);
    const std::string_view block = bytes;
    size_t first = block.size();
    for (const Start start : starts) {
      const std::string_view tag = start.substr(0, 4);
      for (size_t at = block.find(tag); at < first; at = block.find(tag, at + 1)) {
        if (starts_like(block.substr(at), start)) first = at;
      }
    }
    if (first < block.size()) return from + static_cast<int64_t>(first);
  }
  return file.size();
}

// Tags or padding may lie between the files, and many state no size in bytes. So the next is known
// by its start. The first may follow an ID3 tag.
Parts parts_starting_with(const File& file, std::span<const Start> starts) {
  Parts parts = {{.end = file.size()}};
  for (int64_t offset = find_start(file, 0, starts);;) {
    // Some programs count a byte of padding that they do not write.
    const int64_t skipped = std::max<int64_t>(declared_file_size(file, offset) - 1, 1);
    offset = find_start(file, offset + skipped, starts);
    if (offset == file.size()) return parts;
    split_last(parts, offset);
  }
}

Parts flac_parts(const File& file) { return parts_starting_with(file, kFlacStarts); }

Parts uncompressed_parts(const File& file) {
  return parts_starting_with(file, kUncompressedStarts);
}

// A corpus may list thousands of segments of one long recording, which is searched only once.
Parts remembered(const File& file, Parts (*search)(const File&)) {
  constexpr int64_t kLeastBytes = 1 << 21;
  constexpr size_t kMostFiles = 1 << 17;
  if (file.size() < kLeastBytes) return search(file);
  static std::mutex mutex;
  static std::map<File::Version, Parts> known;
  const File::Version version = file.version();
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known.find(version); found != known.end()) return found->second;
  }
  const Parts parts = search(file);
  const std::lock_guard lock(mutex);
  if (known.size() == kMostFiles) known.clear();
  return known[version] = parts;
}

}  // namespace

std::vector<Part> find_parts(const File& file) {
  const std::string format = format_name(file);
  if (format == "Ogg") return remembered(file, ogg_links);
  if (format == "FLAC" || file.read(0, 3) == "ID3") return remembered(file, flac_parts);
  const std::string head = file.read(0, 16);
  const auto is_it = [&](Start start) { return starts_like(head, start); };
  if (std::ranges::any_of(kUncompressedStarts, is_it)) return remembered(file, uncompressed_parts);
  return {{.end = file.size()}};
}

}  // namespace tutti::decoding
