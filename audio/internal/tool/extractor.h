#pragma once

#include <torch/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "tutti/audio/read.h"

// Builds the feature module that the flags of //audio:features ask for, and runs it on one file at
// a time.
namespace tutti::audio::tool {

// The flags of the same names.
struct Settings {
  std::string feature = "log_mel";
  ReadOptions reading = {.sample_rate = 16000};
  int64_t n_fft = 400;
  int64_t hop_length = 160;
  std::optional<int64_t> bands = std::nullopt;
  std::optional<double> fmin = std::nullopt;
  std::optional<double> fmax = std::nullopt;
  bool normalize = false;
  double gamma = 0;
};

// One feature on one device. Thread-safe.
class Extractor {
 public:
  // Throws std::invalid_argument for impossible settings.
  Extractor(const Settings& settings, c10::Device device);

  // Writes [bands, frames] as a picture if `output` ends in .png, and otherwise as a NumPy array.
  void write(const torch::Tensor& samples, const std::filesystem::path& output) const;

 private:
  std::string picture(const torch::Tensor& features) const;

  Settings settings_;
  c10::Device device_;
  std::function<torch::Tensor(const torch::Tensor&)> forward_;
  // Each band's frequency, or its number.
  torch::Tensor positions_;
};

}  // namespace tutti::audio::tool
