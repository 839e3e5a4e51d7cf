#include "tutti/internal/decoding/decoder.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/decoding/mpeg_section.h"
#include "tutti/internal/decoding/sndfile_section.h"

namespace tutti::decoding {
namespace {

constexpr int64_t kBlockValues = 1 << 14;

}  // namespace

Decoder::Decoder(const File& file, const Choice& choice) : file_(file), choice_(choice) {
  if (file.size() == 0) throw std::runtime_error("is empty");
  parts_ = find_parts(file);
  start(open_part());
}

std::string Decoder::part_name() const {
  if (parts_.size() == 1) return "";
  return "part " + std::to_string(part_ + 1) + " of " + std::to_string(parts_.size()) + " ";
}

std::unique_ptr<Section> Decoder::open_part() const {
  const Part& part = parts_[part_];
  try {
    File bytes = file_.slice(part.begin, part.end - part.begin);
    std::unique_ptr<Section> section = open_mpeg_section(bytes);
    if (!section) section = open_sndfile_section(std::move(bytes), choice_.track, part);
    require_one_of(std::ssize(section->tracks().labels), choice_.track.value_or(0), "audio track");
    return section;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(part_name() + error.what());
  }
}

void Decoder::start(std::unique_ptr<Section> section) {
  section_ = std::move(section);
  position_ = 0;
  ended_ = false;
  const int64_t channels = section_->channels();
  if (!choice_.track && !unchosen_tracks_ && section_->tracks().labels.size() > 1) {
    unchosen_tracks_ = section_->tracks();
  }
  downmix_.reset();
  if (!choice_.channel && channels > 1) downmix_.emplace(sample_rate(), channels);
  block_.resize(downmix_ ? downmix_->window() * channels : std::max(kBlockValues, channels));
}

bool Decoder::next_section() {
  std::unique_ptr<Section> next = section_->successor();
  if (!next && part_ + 1 < parts_.size()) {
    ++part_;
    next = open_part();
  }
  if (!next) return false;
  earlier_seconds_ = seconds();
  start(std::move(next));
  return true;
}

void Decoder::skip_to(int64_t sample) {
  if (sample <= position_) return;
  position_ = section_->seek(sample).value_or(position_);
  while (position_ < sample && !ended_) position_ += fill(sample - position_);
}

int64_t Decoder::fill(int64_t most) {
  const int64_t channels = section_->channels();
  most = std::min(most, std::ssize(block_) / channels);
  int64_t count = 0;
  try {
    while (count < most && !ended_) {
      const int64_t got = section_->read(&block_[count * channels], most - count);
      ended_ = got == 0;
      count += got;
    }
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(part_name() + error.what());
  }
  return count;
}

void Decoder::make_mono(int64_t count) {
  const int64_t channels = section_->channels();
  if (downmix_) {
    const bool inverted = downmix_->mix(std::span(block_).first(count * channels));
    if (inverted && !inverted_at_) inverted_at_ = seconds();
  } else if (choice_.channel) {
    require_one_of(channels, *choice_.channel, "channel");
    for (int64_t i = 0; i < count; ++i) block_[i] = block_[i * channels + *choice_.channel];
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
