#pragma once

#include <torch/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <istream>
#include <optional>
#include <span>

namespace tutti::audio {

struct Audio {
  torch::Tensor samples;  // [n], float32, mono, with full scale at 1
  int64_t sample_rate = 0;
};

struct ReadOptions {
  // The rate to resample to. Zero keeps the one that the file starts with.
  int64_t sample_rate = 0;
  double offset_seconds = 0;
  // By default, and at most, up to the end.
  std::optional<double> duration_seconds = std::nullopt;
  // The channel to read, counted from 0. By default, the average of all.
  std::optional<int64_t> channel = std::nullopt;
  // The audio track to read, counted from 0. By default, the one that the file marks.
  std::optional<int64_t> track = std::nullopt;
};

// Decodes a file or a pipe, which is recognised by its content. A file that was joined from several
// is read to its end. What libsndfile and libmpg123 cannot open goes through `ffmpeg` if that is on
// the PATH. A video's audio follows the video's clock, with silence where it has none. Thread-safe.
//
// Channels that would cancel each other in the average are put in phase first, with a warning
// through TORCH_WARN. Another says which of several tracks was read, unless `track` chose it.
//
// Throws std::invalid_argument for impossible options. Throws std::runtime_error if the audio is
// missing, unknown, truncated or not finite, lacks the channel or the track, or ends before the
// offset. Messages start with the path.
Audio read(const std::filesystem::path& path, const ReadOptions& options = {});

// The same for the rest of a stream, such as std::cin.
Audio read(std::istream& stream, const ReadOptions& options = {});

// The same for a file's bytes.
Audio decode(std::span<const std::byte> bytes, const ReadOptions& options = {});

// Resamples [..., n] on the CPU with soxr at high quality, to float32; the length rounds up. Not
// differentiable. Throws std::invalid_argument if the rates differ more than 256-fold.
torch::Tensor resample(const torch::Tensor& samples, int64_t from_rate, int64_t to_rate);

}  // namespace tutti::audio
