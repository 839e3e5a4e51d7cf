#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

// Cameras and scanners store 10 or 12 bits in a 16-bit PNG file, which is almost black as bytes.
// One stretch for a whole data set gives its pictures contrast, and keeps a brighter one brighter.
// Everything here throws std::runtime_error.
namespace tutti::nas::internal {

// The 16-bit values that become 0 and 255.
struct Levels {
  int32_t black = 0;
  int32_t white = 65535;
};

bool is_16_bit_png(std::string_view first_bytes);

// Those of the files that are 16-bit PNG.
std::vector<std::filesystem::path> with_16_bits(const std::vector<std::filesystem::path>& files);

// The levels for these 16-bit PNG files. Nothing if they use most of their range as they are.
std::optional<Levels> measure_levels(const std::vector<std::filesystem::path>& files);

// A 16-bit PNG file's pixels, as uint8 RGBA [H, W, 4].
at::Tensor stretch_png(std::string_view bytes, Levels levels);

}  // namespace tutti::nas::internal
