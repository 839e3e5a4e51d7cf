#include "tutti/internal/decoding/block_reader.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <sstream>

namespace tutti::decoding {

BlockReader::BlockReader(const File& file, int64_t sample_rate, double offset_seconds,
                         std::optional<double> duration_seconds, const Choice& choice)
    : decoder_(file, choice),
      rate_(sample_rate == 0 ? decoder_.sample_rate() : sample_rate),
      resampler_(decoder_.sample_rate(), rate_) {
  for (;;) {
    const int64_t first = samples_in(offset_seconds - decoder_.seconds());
    decoder_.skip_to(first);
    if (decoder_.position() >= first) break;
    if (decoder_.next_section()) continue;
    std::ostringstream message;
    message << "ends at " << decoder_.seconds() << " s, before the offset of " << offset_seconds
            << " s";
    throw OffsetPastEnd(message.str());
  }
  resampler_.change_input_rate(decoder_.sample_rate());
  left_ = samples_in(duration_seconds.value_or(HUGE_VAL));
}

int64_t BlockReader::samples_in(double seconds) const {
  return std::llround(std::min(seconds * static_cast<double>(decoder_.sample_rate()), 0x1p61));
}

bool BlockReader::decode_block() {
  const auto block = decoder_.next(left_);
  resampler_.push(block);
  left_ -= std::ssize(block);
  if (!block.empty()) return true;
  const double seconds_left = static_cast<double>(left_) / decoder_.sample_rate();
  ended_ = left_ == 0 || !decoder_.next_section();
  if (ended_) return false;
  resampler_.change_input_rate(decoder_.sample_rate());
  left_ = samples_in(seconds_left);
  return true;
}

Samples BlockReader::next() { return decode_block() ? resampler_.take() : resampler_.finish(); }

Samples BlockReader::rest() {
  while (!ended_) decode_block();
  return resampler_.finish();
}

std::optional<std::string> BlockReader::warning() const {
  std::ostringstream message;
  if (const std::optional<Tracks>& tracks = decoder_.unchosen_tracks()) {
    message << "has " << tracks->labels.size() << " audio tracks:";
    for (size_t track = 0; track < tracks->labels.size(); ++track) {
      message << (track == 0 ? " " : ", ") << track;
      if (!tracks->labels[track].empty()) message << " (" << tracks->labels[track] << ")";
    }
    message << "; track " << tracks->chosen
            << " was read. For another, use --track where there is that flag, or extract the track";
    if (decoder_.inverted_at()) message << ". It ";
  }
  if (decoder_.inverted_at()) {
    message
        << "has channels in opposite phase, first at " << *decoder_.inverted_at()
        << " s; they were put in phase before averaging. Choose a channel to read only that one";
  }
  return message.view().empty() ? std::nullopt : std::optional(message.str());
}

}  // namespace tutti::decoding
