#include "tutti/internal/decoding/live_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sndfile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <vector>

#include "tutti/internal/decoding/downmix.h"

namespace tutti::decoding {
namespace {

bool is_wave_header(std::string_view bytes) {
  return bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WAVE";
}

// A writer that cannot seek may leave the length as that of a bare header, or at 0.
bool announces_samples(std::string_view header) {
  constexpr uint32_t kLongestBareHeader = 128;
  uint32_t length = 0;
  std::memcpy(&length, &header[4], sizeof length);
  return length > kLongestBareHeader;
}

// tee() copies a pipe's first bytes and leaves them there. It fails for anything but a pipe.
bool pipe_starts_with_wave() {
  std::array<int, 2> ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  const File out(ends[0]), in(ends[1]);
  std::string header(12, '\0');
  for (pollfd input{STDIN_FILENO, 0, 0};; ::poll(&input, 1, /*timeout=*/10)) {
    const ssize_t count = ::tee(STDIN_FILENO, in.descriptor(), header.size(), 0);
    if (count <= 0 || ::read(out.descriptor(), header.data(), count) != count) return false;
    if (count == std::ssize(header) || input.revents != 0)
      return is_wave_header(std::string_view(header).substr(0, count)) && announces_samples(header);
  }
}

}  // namespace

class LiveReader::Wave {
 public:
  Wave(int64_t rate, const Choice& choice)
      : sound_(open(info_), sf_close),
        channel_(choice.channel),
        downmix_(info_.samplerate, info_.channels),
        resampler_(info_.samplerate, rate),
        block_(downmix_.window() * info_.channels) {
    if (channel_ >= info_.channels)
      throw std::runtime_error("has no channel " + std::to_string(*channel_) + ", but " +
                               std::to_string(info_.channels) + ", counted from 0");
    if (choice.track > 0) throw std::runtime_error("has only the audio track 0");
  }

  // Returns false at the end.
  bool decode_block(bool& has_inverted) {
    const int64_t count = sf_readf_float(sound_.get(), block_.data(), downmix_.window());
    if (sf_error(sound_.get()) != SF_ERR_NO_ERROR)
      throw std::runtime_error(sf_strerror(sound_.get()));
    const std::span samples = std::span(block_).first(count * info_.channels);
    if (!std::ranges::all_of(samples, [](float x) { return std::isfinite(x); }))
      throw std::runtime_error("has samples that are not finite");
    for (int64_t i = 0; channel_ && i < count; ++i)
      samples[i] = samples[i * info_.channels + *channel_];
    if (!channel_ && count > 0) has_inverted |= downmix_.mix(samples);
    resampler_.push(samples.first(count));
    return count == downmix_.window();
  }

  Resampler& resampler() { return resampler_; }

 private:
  static SNDFILE* open(SF_INFO& info) {
    SNDFILE* sound = sf_open_fd(STDIN_FILENO, SFM_READ, &info, /*close_desc=*/SF_FALSE);
    if (sound == nullptr)
      throw std::runtime_error(std::string("is a WAV that cannot be read from a pipe: ") +
                               sf_strerror(nullptr));
    return sound;
  }

  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> sound_;
  std::optional<int64_t> channel_;
  Downmix downmix_;
  Resampler resampler_;
  std::vector<float> block_;
};

LiveReader::LiveReader(int64_t sample_rate, const Choice& choice)
    : rate_(sample_rate), choice_(choice) {
  if (::isatty(STDIN_FILENO) != 0) throw std::runtime_error("is a terminal: pipe audio into it");
  if (pipe_starts_with_wave()) {
    wave_ = std::make_unique<Wave>(rate_, choice_);
  } else {
    reader_.emplace(file_.emplace(File::from_stream(std::cin)), rate_, 0, std::nullopt, choice_);
  }
}

LiveReader::~LiveReader() = default;

// After the samples may come tags, and then further files that were joined to the first.
void LiveReader::read_rest() {
  constexpr int64_t kMostBytesOfTags = 1 << 14;
  const File rest = File::from_stream(std::cin);
  const std::string start = rest.read(0, kMostBytesOfTags);
  for (size_t at = start.find("RIFF"); at != std::string::npos; at = start.find("RIFF", at + 1)) {
    if (!is_wave_header(std::string_view(start).substr(at))) continue;
    const auto offset = static_cast<int64_t>(at);
    reader_.emplace(file_.emplace(rest.slice(offset, rest.size() - offset)), rate_, 0, std::nullopt,
                    choice_);
    return;
  }
  if (rest.size() > kMostBytesOfTags)
    throw std::runtime_error(
        "goes on after the samples that its WAV header announces. Save it as a file first");
}

Samples LiveReader::next() {
  if (wave_ == nullptr) return reader_.value().next();
  if (wave_->decode_block(has_inverted_)) return wave_->resampler().take();
  Samples last = wave_->resampler().finish();
  wave_.reset();
  read_rest();
  return last;
}

std::optional<std::string> LiveReader::warning() const {
  if (has_inverted_)
    return "has channels in opposite phase; they were put in phase before averaging";
  return reader_ ? reader_->warning() : std::nullopt;
}

}  // namespace tutti::decoding
