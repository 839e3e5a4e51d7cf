#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>

namespace tutti::nas::internal {

// A PNG or JPEG file of up to 2^27 pixels, whatever its name says, as uint8 RGB [H, W, 3]: on white
// where it is transparent, and upright by a JPEG's Exif tag. Thread-safe. Throws std::runtime_error
// with the path and the cause.
at::Tensor read_picture(const std::filesystem::path& path);

// The largest central square, scaled to [size, size, 3].
at::Tensor fit_square(const at::Tensor& picture, int64_t size);

}  // namespace tutti::nas::internal
