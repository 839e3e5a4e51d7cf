#include "tutti/nas/internal/data/picture.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tutti/internal/io/files.h"

namespace tutti::nas::internal {
namespace {

at::Tensor canvas(int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1) throw std::runtime_error("the picture is truncated or empty");
  if (height * width > 1 << 27)
    throw std::runtime_error(absl::StrCat(width, "x", height, " pixels exceed the limit of 2^27"));
  return at::empty({height, width, channels}, at::kByte);
}

at::Tensor decode_png(std::string_view bytes) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&image, png_image_free);
  const auto check = [&](int success) {
    if (success == 0)
      throw std::runtime_error(
          absl::StrCat("the PNG file is truncated or damaged: ", image.message));
  };
  check(png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()));
  image.format = PNG_FORMAT_RGB;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  at::Tensor pixels = canvas(image.height, image.width, 3);
  const png_color white{255, 255, 255};
  check(png_image_finish_read(&image, &white, pixels.data_ptr(), /*row_stride=*/0,
                              /*colormap=*/nullptr));
  return pixels;
}

// Exif's tag 0x112, from 1 to 8; or 1 without one.
int orientation_of(std::string_view jpeg) {
  bool little = false;
  const auto number = [&](std::string_view from, size_t at, size_t bytes) {
    size_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= from.size(); ++i) {
      value = value * 256 + static_cast<uint8_t>(from[at + (little ? bytes - 1 - i : i)]);
    }
    return value;
  };
  for (size_t at = 2; number(jpeg, at, 2) >= 0xFFC0 && number(jpeg, at, 2) != 0xFFDA;
       at += 2 + number(jpeg, at + 2, 2)) {
    if (number(jpeg, at, 2) != 0xFFE1 || number(jpeg, at + 4, 6) != 0x457869660000) continue;
    const std::string_view tiff = jpeg.substr(at + 10);
    little = tiff.starts_with("II");
    const size_t table = number(tiff, 4, 4);
    for (size_t entry = table + 2; entry < table + 2 + 12 * number(tiff, table, 2); entry += 12) {
      const size_t value = number(tiff, entry + 8, 2);
      if (number(tiff, entry, 2) == 0x112 && value >= 1 && value <= 8)
        return static_cast<int>(value);
    }
    break;
  }
  return 1;
}

at::Tensor upright(at::Tensor pixels, int orientation) {
  if (orientation > 4) pixels = pixels.transpose(0, 1);
  if (orientation % 4 >= 2) pixels = pixels.flip(1);
  return orientation % 4 == 3 || orientation % 4 == 0 ? pixels.flip(0) : pixels;
}

at::Tensor decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> decoder(tj3Init(TJINIT_DECOMPRESS),
                                                             tj3Destroy);
  const auto check = [&](int status) {
    if (status == 0) return;
    // Cameras write files that draw other warnings and are whole.
    const std::string message = tj3GetErrorStr(decoder.get());
    if (tj3GetErrorCode(decoder.get()) == TJERR_WARNING &&
        !absl::StrContainsIgnoreCase(message, "premature end"))
      return;
    throw std::runtime_error("the JPEG file is truncated or damaged: " + message);
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  const int colours = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  at::Tensor pixels = canvas(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                             tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), inks ? 4 : 3);
  check(tj3Decompress8(decoder.get(), data, bytes.size(), pixels.data_ptr<uint8_t>(), /*pitch=*/0,
                       inks ? TJPF_CMYK : TJPF_RGB));
  // Inks are stored inverted, so each is the light that it lets through.
  if (inks)
    pixels = (pixels.narrow(2, 0, 3) * (pixels.narrow(2, 3, 1) / 255)).round().to(at::kByte);
  return upright(pixels, orientation_of(bytes));
}

}  // namespace

at::Tensor read_picture(const std::filesystem::path& path) {
  const std::string bytes = io::read_file(path, 512 << 20);
  return io::about_file(path, [&] {
    if (bytes.starts_with("\x89PNG")) return decode_png(bytes);
    if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes);
    throw std::runtime_error(bytes.empty() ? "the file is empty"
                                           : "it is neither a PNG nor a JPEG file");
  });
}

at::Tensor fit_square(const at::Tensor& picture, int64_t size) {
  const int64_t side = std::min(picture.size(0), picture.size(1));
  at::Tensor square = picture.narrow(0, (picture.size(0) - side) / 2, side)
                          .narrow(1, (picture.size(1) - side) / 2, side);
  if (side == size) return square;
  const at::Tensor planes = square.contiguous().unsqueeze(0).permute({0, 3, 1, 2});
  return at::_upsample_bilinear2d_aa(planes, at::IntArrayRef{size, size},
                                     /*align_corners=*/false)[0]
      .permute({1, 2, 0});
}

}  // namespace tutti::nas::internal
