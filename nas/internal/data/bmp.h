#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace tutti::nas::internal {

// A BMP file's pixels, as uint8 RGBA [H, W, 4]. Throws std::runtime_error with the cause.
//
// libjpeg-turbo has a reader too, but it refuses the headers that GIMP and ImageMagick write, rows
// from the top down, bit fields, run lengths, and fewer than 8 bits.
at::Tensor decode_bmp(std::string_view bytes);

}  // namespace tutti::nas::internal
