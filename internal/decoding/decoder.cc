#include "tutti/internal/decoding/decoder.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <stdexcept>

namespace tutti::decoding {
namespace {

constexpr int64_t kBlockValues = 1 << 14;
// Divides the samples of every kind of MPEG frame.
constexpr int64_t kMpegGranule = 192;

// libsndfile keeps the reason for a failed open in a global.
std::mutex open_mutex;

std::string without_full_stop(std::string text) {
  if (text.ends_with('.')) text.pop_back();
  return text;
}

}  // namespace

SF_VIRTUAL_IO Decoder::callbacks() {
  return {
      .get_filelen = [](void* data) -> sf_count_t { return static_cast<View*>(data)->size; },
      .seek = [](sf_count_t offset, int whence, void* data) -> sf_count_t {
        auto& view = *static_cast<View*>(data);
        const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? view.offset : view.size;
        if (offset < -base || offset > INT64_MAX - base) return -1;
        view.offset = base + offset;
        // The highest bit rate is 40 times the lowest.
        const bool overstate = view.patch.overstate_end && whence == SEEK_END && offset == 0;
        return overstate ? 64 * view.size : view.offset;
      },
      .read = [](void* to, sf_count_t count, void* data) -> sf_count_t {
        auto& view = *static_cast<View*>(data);
        const int64_t got = view.file.read(view.offset, to, count);
        for (int64_t i = 0; i < std::ssize(view.patch.bytes); ++i) {
          const int64_t at = view.patch.offset + i - view.offset;
          if (at >= 0 && at < got) static_cast<char*>(to)[at] = view.patch.bytes[i];
        }
        view.offset += got;
        return got;
      },
      .write = nullptr,
      .tell = [](void* data) -> sf_count_t { return static_cast<View*>(data)->offset; },
  };
}

Decoder::Decoder(const File& file)
    : view_{.file = file, .size = file.size(), .patch = check_declared_size(file)} {
  if (view_.size == 0) throw std::runtime_error("is empty");
  std::string refusal;
  {
    auto io = callbacks();
    const std::lock_guard lock(open_mutex);
    sound_.reset(sf_open_virtual(&io, SFM_READ, &info_, &view_));
    if (!sound_) refusal = without_full_stop(sf_strerror(nullptr));
  }
  if (!sound_) open_through_ffmpeg(refusal);
  block_.resize(std::max<int64_t>(kBlockValues, info_.channels));
}

void Decoder::open_through_ffmpeg(const std::string& refusal) {
  const auto format = format_name(view_.file);
  const auto what = format.empty()
                        ? "is not audio in a known format"
                        : "is " + format + " that libsndfile cannot read (" + refusal + ")";
  ffmpeg_ = Ffmpeg::start(view_.file);
  if (!ffmpeg_)
    throw std::runtime_error(what + "; install ffmpeg on the PATH to read more formats");
  const int pipe = ffmpeg_->await_output();
  {
    info_ = {};
    const std::lock_guard lock(open_mutex);
    // A copy, because libsndfile closes the descriptor after a failure even if told not to.
    sound_.reset(sf_open_fd(::fcntl(pipe, F_DUPFD_CLOEXEC, 0), SFM_READ, &info_, SF_TRUE));
  }
  if (sound_) return;
  throw std::runtime_error(
      what + ", and ffmpeg failed: " + ffmpeg_->finish().value_or("it wrote no audio"));
}

void Decoder::skip_to(int64_t sample) {
  // An MP3 decoder that starts in the middle lacks the bits that earlier frames hold for it.
  const bool mpeg = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG;
  if (sample > 0 && info_.seekable != 0 && info_.frames != SF_COUNT_MAX && !ffmpeg_ && !mpeg) {
    ended_ = sample >= info_.frames;
    position_ = ended_ ? info_.frames : sf_seek(sound_.get(), sample, SEEK_SET);
    if (position_ < 0) throw std::runtime_error("is truncated or damaged before the offset");
  }
  while (position_ < sample && !next(sample - position_).empty()) {
  }
}

std::span<const float> Decoder::next(int64_t most) {
  if (ended_ || most == 0) return {};
  // A failed read loses all its samples, and the last one may fail: see check_end().
  if (view_.patch.overstate_end) most = std::min(most, kMpegGranule);
  const int channels = info_.channels;
  const int64_t count =
      sf_readf_float(sound_.get(), block_.data(), std::min(most, std::ssize(block_) / channels));
  if (count <= 0) {
    ended_ = true;
    check_end();
    return {};
  }
  for (int64_t i = 0; channels > 1 && i < count; ++i) {
    double sum = 0;
    for (int channel = 0; channel < channels; ++channel) sum += block_[i * channels + channel];
    block_[i] = static_cast<float>(sum / channels);
  }
  const std::span<const float> mono(block_.data(), count);
  const auto bad = std::ranges::find_if(mono, [](float sample) { return !std::isfinite(sample); });
  if (bad != mono.end()) {
    throw std::runtime_error("sample " + std::to_string(position_ + (bad - mono.begin())) + " is " +
                             (std::isnan(*bad) ? "NaN" : "infinite"));
  }
  position_ += count;
  return mono;
}

void Decoder::check_end() {
  if (ffmpeg_) {
    if (const auto complaint = ffmpeg_->finish()) {
      throw std::runtime_error("is truncated or damaged; ffmpeg failed: " + *complaint);
    }
    return;
  }
  const bool flac = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
  if (flac && info_.frames != SF_COUNT_MAX && position_ < info_.frames) {
    throw std::runtime_error("is truncated or damaged: its header declares " +
                             std::to_string(info_.frames) + " samples, but only " +
                             std::to_string(position_) + " decode");
  }
  // A recorded MP3 stream may stop within a frame.
  if (view_.patch.overstate_end && view_.offset >= view_.size) return;
  if (sf_error(sound_.get()) != SF_ERR_NO_ERROR) {
    throw std::runtime_error("is damaged after sample " + std::to_string(position_) + ": " +
                             without_full_stop(sf_strerror(sound_.get())));
  }
}

}  // namespace tutti::decoding
