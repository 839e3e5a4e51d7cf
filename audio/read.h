#pragma once

#include <torch/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tutti::audio {

struct Audio {
  torch::Tensor samples;  // [n], float32, mono, with full scale at 1
  int64_t sample_rate = 0;
};

struct ReadOptions {
  // The rate to resample to. Zero keeps the file's.
  int64_t sample_rate = 0;
  double offset_seconds = 0;
  // By default, and at most, up to the end.
  std::optional<double> duration_seconds = std::nullopt;
};

// Decodes a file, which is recognised by its content, and averages its channels. Thread-safe.
// Throws std::runtime_error, starting with the path, if it cannot be read.
Audio read(const std::filesystem::path& path, const ReadOptions& options = {});

// Resamples [..., n] on the CPU with soxr at high quality, to float32. Not differentiable.
torch::Tensor resample(const torch::Tensor& samples, int64_t from_rate, int64_t to_rate);

}  // namespace tutti::audio
