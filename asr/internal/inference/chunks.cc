#include "tutti/asr/internal/inference/chunks.h"

#include <ATen/ops/empty.h>

#include <exception>

namespace tutti::asr::internal {

ChunkReader::ChunkReader(std::span<const Utterance> recordings, int64_t sample_rate,
                         int64_t window_seconds, int64_t context_seconds)
    : recordings_(recordings),
      rate_(sample_rate),
      fresh_cutter_(sample_rate, window_seconds, context_seconds) {}

Chunk ChunkReader::read(const Utterance& recording) {
  if (!reader_) {
    file_.emplace(decoding::File::open(recording.audio));
    reader_.emplace(*file_, rate_, recording.offset_seconds, recording.duration_seconds,
                    decoding::Choice{.channel = recording.channel, .track = recording.track});
    cutter_.emplace(fresh_cutter_);
  }
  Chunk chunk{cutter_->next_from(*reader_)};
  if (chunk.total) {
    recording.check_unchanged();
    recording.check_end(static_cast<double>(*chunk.total) / rate_);
    chunk.warning = reader_->warning().value_or("");
  }
  return chunk;
}

Chunk ChunkReader::next() {
  Chunk chunk;
  try {
    chunk = read(recordings_[recording_]);
  } catch (const std::exception& error) {
    chunk = {{.wave = at::empty({0}), .total = 0}};
    chunk.error = error.what();
    if (dynamic_cast<const decoding::OffsetPastEnd*>(&error) != nullptr) {
      chunk.error += recordings_[recording_].advice_on_times();
    }
  }
  chunk.recording = recording_;
  if (chunk.total) {
    reader_.reset();
    file_.reset();
    ++recording_;
  }
  return chunk;
}

}  // namespace tutti::asr::internal
