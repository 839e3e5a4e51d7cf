#include "tutti/internal/decoding/decoder.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/decoding/mpeg_track.h"
#include "tutti/internal/decoding/sndfile_track.h"

namespace tutti::decoding {
namespace {

constexpr int64_t kBlockValues = 1 << 14;

}  // namespace

Decoder::Decoder(const File& file, std::optional<int64_t> channel)
    : file_(file), channel_(channel) {
  if (file.size() == 0) throw std::runtime_error("is empty");
  std::unique_ptr<Track> mpeg = open_mpeg_track(file);
  if (!mpeg) parts_ = find_parts(file);
  start(mpeg ? std::move(mpeg) : open_part(0));
}

std::unique_ptr<Track> Decoder::open_part(size_t part) const {
  const auto [begin, end] = parts_[part];
  try {
    return open_sndfile_track(file_.slice(begin, end - begin));
  } catch (const std::runtime_error& error) {
    if (parts_.size() == 1) throw;
    throw std::runtime_error("part " + std::to_string(part + 1) + " of " +
                             std::to_string(parts_.size()) + " " + error.what());
  }
}

void Decoder::start(std::unique_ptr<Track> track) {
  track_ = std::move(track);
  position_ = 0;
  ended_ = false;
  const int64_t channels = track_->channels();
  downmix_.reset();
  if (!channel_ && channels > 1) downmix_.emplace(sample_rate(), channels);
  block_.resize(downmix_ ? downmix_->window() * channels : std::max(kBlockValues, channels));
}

bool Decoder::next_track() {
  std::unique_ptr<Track> next = track_->successor();
  if (!next && part_ + 1 < parts_.size()) next = open_part(++part_);
  if (!next) return false;
  earlier_seconds_ = seconds();
  start(std::move(next));
  return true;
}

void Decoder::skip_to(int64_t sample) {
  if (sample <= position_) return;
  position_ = track_->seek(sample).value_or(position_);
  while (position_ < sample && !ended_) position_ += fill(sample - position_);
}

int64_t Decoder::fill(int64_t most) {
  const int64_t channels = track_->channels();
  most = std::min(most, std::ssize(block_) / channels);
  int64_t count = 0;
  while (count < most && !ended_) {
    const int64_t got = track_->read(&block_[count * channels], most - count);
    ended_ = got == 0;
    count += got;
  }
  return count;
}

void Decoder::make_mono(int64_t count) {
  const int64_t channels = track_->channels();
  if (downmix_) {
    const bool inverted = downmix_->mix(std::span(block_).first(count * channels));
    if (inverted && !inverted_at_) inverted_at_ = seconds();
  } else if (channel_) {
    if (*channel_ < 0 || *channel_ >= channels) {
      throw std::runtime_error("has no channel " + std::to_string(*channel_) + ": it has " +
                               std::to_string(channels) + ", and they count from 0");
    }
    for (int64_t i = 0; i < count; ++i) block_[i] = block_[i * channels + *channel_];
  }
}

std::span<const float> Decoder::next(int64_t most) {
  const int64_t count = fill(most);
  if (count == 0) return {};
  make_mono(count);
  const std::span<const float> mono(block_.data(), count);
  const auto bad = std::ranges::find_if(mono, [](float sample) { return !std::isfinite(sample); });
  if (bad != mono.end()) {
    throw std::runtime_error("sample " + std::to_string(position_ + (bad - mono.begin())) + " is " +
                             (std::isnan(*bad) ? "NaN" : "infinite"));
  }
  position_ += count;
  return mono;
}

}  // namespace tutti::decoding
