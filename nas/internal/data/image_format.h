#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tutti/internal/io/json.h"
#include "tutti/internal/io/json_fields.h"
#include "tutti/nas/internal/data/image_set.h"
#include "tutti/nas/internal/data/levels.h"

namespace tutti::nas::internal {

// Gives each channel zero mean and unit deviation. In units of 0 to 1.
struct Scaling {
  static Scaling of(const ImageSet& set);

  std::vector<double> mean;
  std::vector<double> deviation;
};

// What a network's inputs and outputs mean: the `images` of its config.json.
struct ImageFormat {
  // Throws std::runtime_error with the field's name.
  static ImageFormat from_json(const io::JsonFields& fields);
  io::Json to_json() const;

  int64_t channels() const { return std::ssize(scaling.mean); }

  // A picture file as uint8 [height, width, channels], prepared as the training set was.
  // Thread-safe. Throws std::runtime_error with the path and the cause.
  at::Tensor read(const std::filesystem::path& file) const;

  int64_t height = 0;
  int64_t width = 0;
  Scaling scaling = {};
  std::vector<std::string> classes = {};
  std::optional<Levels> levels = std::nullopt;
  // Releases up to f63e42c did not record the levels.
  bool knows_levels = true;
};

}  // namespace tutti::nas::internal
