#include "tutti/internal/decoding/block_reader.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace tutti::decoding {

BlockReader::BlockReader(const File& file, int64_t sample_rate, double offset_seconds,
                         std::optional<double> duration_seconds)
    : decoder_(file),
      rate_(sample_rate == 0 ? decoder_.sample_rate() : sample_rate),
      resampler_(decoder_.sample_rate(), rate_) {
  const auto rate = static_cast<double>(decoder_.sample_rate());
  const auto samples = [&](double seconds) {
    return std::llround(std::min(seconds * rate, 0x1p61));
  };
  const int64_t first = samples(offset_seconds);
  last_ = first + samples(duration_seconds.value_or(HUGE_VAL));
  decoder_.skip_to(first);
  if (decoder_.position() < first) {
    std::ostringstream message;
    message << "ends at " << decoder_.position() / rate << " s, before the offset of "
            << offset_seconds << " s";
    throw std::runtime_error(message.str());
  }
}

bool BlockReader::decode_block() {
  const auto block = decoder_.next(last_ - decoder_.position());
  resampler_.push(block);
  ended_ = block.empty();
  return !ended_;
}

Samples BlockReader::next() { return decode_block() ? resampler_.take() : resampler_.finish(); }

Samples BlockReader::rest() {
  while (!ended_) decode_block();
  return resampler_.finish();
}

}  // namespace tutti::decoding
