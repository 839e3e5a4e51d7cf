#include "tutti/internal/decoding/mpeg_section.h"

#include <mpg123.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <iterator>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tutti::decoding {
namespace {

// libmpg123 itself skips this much between two frames.
constexpr int64_t kSkippedBytes = 1024;
// A recorded stream may stop within a frame, which is never this long.
constexpr int64_t kLongestFrameBytes = 2048;
constexpr int64_t kLongestFrameSamples = 1152;

// libmpg123 on a file from some byte on. It stops where a header says that the audio ends, and
// where the format changes.
class MpegStream {
 public:
  MpegStream(const File& file, int64_t start, long flags, long junk_bytes)
      : file_(file), start_(start), handle_(mpg123_new(nullptr, nullptr), mpg123_delete) {
    if (!handle_) throw std::bad_alloc();
    // Without the file's size it estimates no length, so a length is one that a header declares.
    mpg123_param(get(), MPG123_FLAGS,
                 flags | MPG123_QUIET | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2 |
                     MPG123_NO_FRANKENSTEIN | MPG123_NO_PEEK_END | MPG123_FORCE_SEEKABLE,
                 0);
    mpg123_param(get(), MPG123_RESYNC_LIMIT, junk_bytes, 0);
    mpg123_reader64(get(), read, seek, nullptr);
    mpg123_open_handle64(get(), this);
  }
  MpegStream(const MpegStream&) = delete;
  MpegStream& operator=(const MpegStream&) = delete;

  mpg123_handle* get() const { return handle_.get(); }

  // Of the last frame that was read, in bytes from the start of the file.
  int64_t frame_start() const { return start_ + mpg123_framepos64(get()); }
  int64_t frame_end() const { return start_ + mpg123_tell_stream64(get()); }

 private:
  // Buffered, since libmpg123 searches byte by byte.
  static int read(void* data, void* to, size_t count, size_t* got) {
    auto& self = *static_cast<MpegStream*>(data);
    if (self.offset_ < self.buffer_offset_ || self.offset_ >= self.buffer_offset_ + self.filled_) {
      self.buffer_offset_ = self.offset_;
      self.filled_ = self.file_.read(self.start_ + self.offset_, self.buffer_, sizeof self.buffer_);
    }
    const int64_t used = self.offset_ - self.buffer_offset_;
    *got = std::min<size_t>(count, self.filled_ - used);
    std::memcpy(to, self.buffer_ + used, *got);
    self.offset_ += static_cast<int64_t>(*got);
    return 0;
  }

  static int64_t seek(void* data, int64_t offset, int whence) {
    auto& self = *static_cast<MpegStream*>(data);
    if (whence == SEEK_CUR) offset += self.offset_;
    return whence == SEEK_END || offset < 0 ? -1 : self.offset_ = offset;
  }

  const File& file_;
  int64_t start_;
  int64_t offset_ = 0;
  char buffer_[1 << 14];
  int64_t buffer_offset_ = 0;
  int64_t filled_ = 0;
  std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> handle_;
};

struct SectionStart {
  // Where to open the stream, and where its first frame of audio is.
  int64_t offset = 0;
  int64_t first_frame = 0;
  // Whether it has a Xing header with its length.
  bool declared = false;
  // Whether that frame needs no bits from earlier ones, as at the start of an encoder's output.
  bool fresh = false;
};

bool starts_fresh(const MpegStream& stream) {
  unsigned long header = 0;
  unsigned char* body = nullptr;
  size_t size = 0;
  const bool known = mpg123_framedata(stream.get(), &header, &body, &size) == MPG123_OK && size > 2;
  const bool has_checksum = (header & 0x10000) == 0;
  return known && body[has_checksum ? 2 : 0] == 0;
}

// The first audio from `offset` on. A picture in a tag may look like two frames, but not like four.
std::optional<SectionStart> find_section(const File& file, int64_t offset, bool search_to_end) {
  constexpr int kFrames = 4;
  constexpr int64_t kMostJunkBytes = 1 << 16;
  int64_t junk_start = -1;
  for (;;) {
    const MpegStream stream(file, offset, 0, search_to_end ? -1 : kSkippedBytes);
    const auto advance = [&] {
      const int status = mpg123_framebyframe_next(stream.get());
      return status == MPG123_OK || status == MPG123_NEW_FORMAT;
    };
    if (!advance()) return std::nullopt;
    const SectionStart start{.offset = offset,
                             .first_frame = stream.frame_start(),
                             .declared = mpg123_length64(stream.get()) > 0,
                             .fresh = starts_fresh(stream)};
    int frames = 1;
    int64_t end = stream.frame_end();
    for (; frames < kFrames && advance() && stream.frame_start() == end; ++frames) {
      end = stream.frame_end();
    }
    if (start.declared || frames == kFrames) return start;
    if (junk_start < 0) junk_start = start.first_frame;
    if (end <= offset || (!search_to_end && end > junk_start + kMostJunkBytes)) return std::nullopt;
    offset = end;
  }
}

// Whether a tag or padding starts here, and not what is left of damaged audio.
bool starts_filler(const File& file, int64_t offset) {
  const std::string head = file.read(offset, kSkippedBytes);
  for (const std::string_view tag : {"ID3", "TAG", "APETAGEX", "LYRICSBEGIN"}) {
    if (head.starts_with(tag)) return true;
  }
  // An APE tag may have only a footer, and an ID3v1 tag may follow that.
  if (file.read(file.size() - 160, 160).find("APETAGEX") != std::string::npos) return true;
  return head.find_first_not_of(head.back(), head.size() / 2) == std::string::npos;
}

class MpegSection final : public Section {
 public:
  MpegSection(const File& file, const SectionStart& start)
      : file_(file.slice(0, file.size())),
        // libmpg123 skips at most 64 KiB of junk before the first frame, unless it has no limit.
        stream_(file_, start.offset, MPG123_GAPLESS, -1),
        end_(start.first_frame + 1) {
    int encoding = 0;
    if (mpg123_getformat(stream_.get(), &rate_, &channels_, &encoding) != MPG123_OK ||
        encoding != MPG123_ENC_FLOAT_32) {
      throw std::runtime_error("is truncated or damaged: its first MP3 frames do not decode");
    }
    mpg123_param(stream_.get(), MPG123_RESYNC_LIMIT, kSkippedBytes, 0);
    if (start.declared) declared_ = mpg123_length64(stream_.get());
  }

  int64_t sample_rate() const override { return rate_; }
  int64_t channels() const override { return channels_; }

  int64_t read(float* to, int64_t most) override {
    while (frame_.empty()) {
      if (decode_frame()) continue;
      check_length();
      return 0;
    }
    const int64_t count = std::min(most, std::ssize(frame_) / channels_);
    std::copy_n(frame_.begin(), count * channels_, to);
    frame_ = frame_.subspan(count * channels_);
    position_ += count;
    return count;
  }

  std::unique_ptr<Section> successor() override {
    const std::optional<SectionStart> next = find_section(file_, end_, /*search_to_end=*/true);
    if (!may_precede(next)) {
      throw std::runtime_error("is damaged: byte " + std::to_string(end_) +
                               " starts neither an MP3 frame, nor a tag, nor padding");
    }
    return next ? std::make_unique<MpegSection>(file_, *next) : nullptr;
  }

 private:
  // False where the frames of this format end.
  bool decode_frame() {
    unsigned char* audio = nullptr;
    size_t bytes = 0;
    if (mpg123_decode_frame64(stream_.get(), nullptr, &audio, &bytes) != MPG123_OK) return false;
    frame_ = {reinterpret_cast<const float*>(audio), bytes / sizeof(float)};
    end_ = stream_.frame_end();
    return true;
  }

  void check_length() const {
    // Encoders differ in whether they count the header's frame, and editors leave the count alone.
    if (position_ >= declared_ - declared_ / 100 - kLongestFrameSamples) return;
    throw std::runtime_error("is truncated or damaged: its header declares " +
                             std::to_string(declared_) + " samples, but only " +
                             std::to_string(position_) + " decode");
  }

  // Whether no audio was lost between this section and the next, or the end of the file.
  bool may_precede(const std::optional<SectionStart>& next) const {
    if (!next) {
      return declared_ > 0 || file_.size() - end_ <= kLongestFrameBytes ||
             starts_filler(file_, end_);
    }
    if (next->declared || next->first_frame - end_ <= kSkippedBytes) return true;
    return file_.read(end_, 3) == "ID3" || (next->fresh && starts_filler(file_, end_));
  }

  File file_;
  MpegStream stream_;
  long rate_ = 0;
  int channels_ = 0;
  int64_t declared_ = 0;
  int64_t position_ = 0;
  // The byte after the last frame that was decoded, and what is left of its samples.
  int64_t end_;
  std::span<const float> frame_;
};

}  // namespace

std::unique_ptr<Section> open_mpeg_section(const File& file) {
  // Videos and WAV files may hold MPEG frames too.
  const std::string head = file.read(0, 4096);
  const size_t first = head.find_first_not_of('\0');
  if (!head.starts_with("ID3") && first != std::string::npos && head[first] != '\xff') {
    return nullptr;
  }
  const std::optional<SectionStart> start = find_section(file, 0, /*search_to_end=*/false);
  return start ? std::make_unique<MpegSection>(file, *start) : nullptr;
}

}  // namespace tutti::decoding
