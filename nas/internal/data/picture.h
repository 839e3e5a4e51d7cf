#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "tutti/nas/internal/data/levels.h"

namespace tutti::nas::internal {

inline constexpr int64_t kMaxPictureBytes = 512 << 20;

// A PNG, JPEG, WebP or BMP file of up to 2^27 pixels, whatever its name says, as uint8 RGB [H, W,
// 3]: on white where it is transparent, and upright by a JPEG's or WebP's Exif tag. A 16-bit PNG
// file is stretched to `levels`, if given. Thread-safe. Throws std::runtime_error with the path and
// the cause.
at::Tensor read_picture(const std::filesystem::path& path,
                        std::optional<Levels> levels = std::nullopt);

// For the decoders: uint8 [height, width, bytes]. Throws std::runtime_error past that limit.
at::Tensor allocate_picture(int64_t height, int64_t width, int64_t bytes);

// The largest central part with those proportions, scaled to [height, width, 3].
at::Tensor fit_picture(const at::Tensor& picture, int64_t height, int64_t width);

}  // namespace tutti::nas::internal
