#include "tutti/internal/decoding/sndfile_section.h"

#include <fcntl.h>
#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iterator>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/decoding/container.h"
#include "tutti/internal/decoding/ffmpeg.h"

namespace tutti::decoding {
namespace {

// libsndfile keeps the reason for a failed open in a global.
std::mutex open_mutex;

std::string without_full_stop(std::string text) {
  if (text.ends_with('.')) text.pop_back();
  return text;
}

// The file as libsndfile sees it.
struct View {
  const File& file;
  int64_t size;
  Patch patch;
  int64_t offset = 0;
};

SF_VIRTUAL_IO view_callbacks() {
  return {
      .get_filelen = [](void* data) -> sf_count_t { return static_cast<View*>(data)->size; },
      .seek = [](sf_count_t offset, int whence, void* data) -> sf_count_t {
        auto& view = *static_cast<View*>(data);
        const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? view.offset : view.size;
        if (offset < -base || offset > INT64_MAX - base) return -1;
        return view.offset = base + offset;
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

class SndfileSection final : public Section {
 public:
  SndfileSection(File file, std::optional<int64_t> track, const Part& part)
      : file_(std::move(file)),
        view_{.file = file_, .size = file_.size(), .patch = check_declared_size(file_)} {
    std::string refusal = "it has several streams";
    if (!part.multiplexed) {
      auto io = view_callbacks();
      const std::lock_guard lock(open_mutex);
      sound_.reset(sf_open_virtual(&io, SFM_READ, &info_, &view_));
      if (!sound_) refusal = without_full_stop(sf_strerror(nullptr));
    }
    if (!sound_) open_through_ffmpeg(refusal, track, part);
    // open_mpeg_section takes every MP3 with four good frames in a row. This one is tiny, or
    // broken.
    if ((info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG && info_.frames > 8 * 1152) {
      throw std::runtime_error("is damaged: it has hardly any MP3 frames");
    }
  }

  int64_t sample_rate() const override { return info_.samplerate; }
  int64_t channels() const override { return info_.channels; }
  Tracks tracks() const override { return tracks_; }

  int64_t read(float* to, int64_t most) override {
    if (past_end_) return 0;
    if (position_ < lead_) {
      const int64_t count = std::min(most, lead_ - position_);
      std::fill_n(to, count * info_.channels, 0.F);
      position_ += count;
      return count;
    }
    const int64_t count = sf_readf_float(sound_.get(), to, most);
    if (count <= 0) {
      check_end();
      return 0;
    }
    position_ += count;
    return count;
  }

  std::optional<int64_t> seek(int64_t sample) override {
    if (info_.seekable == 0 || info_.frames == SF_COUNT_MAX || ffmpeg_) return std::nullopt;
    past_end_ = sample >= info_.frames;
    position_ = past_end_ ? info_.frames : sf_seek(sound_.get(), sample, SEEK_SET);
    if (position_ < 0) throw std::runtime_error("is truncated or damaged before the offset");
    return position_;
  }

 private:
  void open_through_ffmpeg(const std::string& refusal, std::optional<int64_t> track,
                           const Part& part) {
    const auto format = format_name(file_);
    const auto what = format.empty()
                          ? "is not audio in a known format"
                          : "is " + format + " that libsndfile cannot read (" + refusal + ")";
    ffmpeg_ = Ffmpeg::start(file_.standalone(), track, part.new_clock_seconds);
    if (!ffmpeg_)
      throw std::runtime_error(what + "; install ffmpeg on the PATH to read more formats");
    const int pipe = ffmpeg_->await_output();
    {
      info_ = {};
      const std::lock_guard lock(open_mutex);
      // A copy, because libsndfile closes the descriptor after a failure even if told not to.
      sound_.reset(sf_open_fd(::fcntl(pipe, F_DUPFD_CLOEXEC, 0), SFM_READ, &info_, SF_TRUE));
    }
    const std::string complaint = sound_ ? "" : ffmpeg_->finish().value_or("it wrote no audio");
    const FfmpegLog log = ffmpeg_->log();
    tracks_ = log.tracks.value_or(Tracks());
    if (tracks_.labels.empty()) throw std::runtime_error("has no audio track");
    if (log.tracks) require_one_of(std::ssize(tracks_.labels), track.value_or(0), "audio track");
    if (!sound_) throw std::runtime_error(what + ", and ffmpeg failed: " + complaint);
    start_after(log.lead_seconds);
  }

  void start_after(double seconds) {
    // Less than a tenth of a second is a codec's delay. ffmpeg leaves such gaps alone too.
    constexpr double kLeastSeconds = 0.1, kMostSeconds = 3600;
    if (seconds > kMostSeconds) {
      throw std::runtime_error("has no audio for over an hour; cut it where the audio starts");
    }
    if (seconds >= kLeastSeconds) lead_ = std::llround(seconds * info_.samplerate);
  }

  void check_end() {
    if (ffmpeg_) {
      const auto complaint = ffmpeg_->finish();
      if (const auto gap = ffmpeg_->log().gap_seconds) {
        throw std::runtime_error(
            "has a gap of " + std::to_string(std::llround(*gap)) + " s in its audio at " +
            std::to_string(std::llround(position_ / static_cast<double>(sample_rate()))) +
            " s, which is too long to fill; cut the file there");
      }
      if (complaint) {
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
    if (sf_error(sound_.get()) != SF_ERR_NO_ERROR) {
      throw std::runtime_error("is damaged after sample " + std::to_string(position_) + ": " +
                               without_full_stop(sf_strerror(sound_.get())));
    }
  }

  File file_;
  View view_;
  std::unique_ptr<Ffmpeg> ffmpeg_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_{nullptr, sf_close};
  Tracks tracks_;
  // The samples of silence before a track that starts later than its video.
  int64_t lead_ = 0;
  int64_t position_ = 0;
  bool past_end_ = false;
};

}  // namespace

std::unique_ptr<Section> open_sndfile_section(File file, std::optional<int64_t> track,
                                              const Part& part) {
  return std::make_unique<SndfileSection>(std::move(file), track, part);
}

}  // namespace tutti::decoding
