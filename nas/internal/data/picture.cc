#include "tutti/nas/internal/data/picture.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <png.h>
#include <turbojpeg.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tutti/internal/io/files.h"
#include "tutti/nas/internal/data/bmp.h"

namespace tutti::nas::internal {
namespace {

constexpr std::string_view kExifMark("Exif\0\0", 6);

// RGBA to RGB.
at::Tensor on_white(const at::Tensor& rgba) {
  const at::Tensor rgb = allocate_picture(rgba.size(0), rgba.size(1), 3);
  const uint8_t* from = rgba.data_ptr<uint8_t>();
  uint8_t* to = rgb.data_ptr<uint8_t>();
  for (int64_t left = rgb.numel() / 3; left > 0; --left, from += 4) {
    for (int colour = 0; colour < 3; ++colour)
      *to++ = 255 - ((255 - from[colour]) * from[3] + 127) / 255;
  }
  return rgb;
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
  at::Tensor pixels = allocate_picture(image.height, image.width, 3);
  const png_color white{255, 255, 255};
  check(png_image_finish_read(&image, &white, pixels.data_ptr(), /*row_stride=*/0,
                              /*colormap=*/nullptr));
  return pixels;
}

// Zero past the end.
size_t number_at(std::string_view from, size_t at, size_t bytes, bool little = false) {
  size_t value = 0;
  for (size_t i = 0; i < bytes && at + bytes <= from.size(); ++i) {
    value = value * 256 + static_cast<uint8_t>(from[at + (little ? bytes - 1 - i : i)]);
  }
  return value;
}

// Tag 0x112, from 1 to 8; or 1 without one.
int orientation_of(std::string_view exif) {
  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  const auto number = [&](size_t at, size_t bytes) {
    return number_at(exif, at, bytes, /*little=*/exif.starts_with("II"));
  };
  const size_t table = number(4, 4);
  for (size_t entry = table + 2; entry < table + 2 + 12 * number(table, 2); entry += 12) {
    const size_t value = number(entry + 8, 2);
    if (number(entry, 2) == 0x112 && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

std::string_view exif_of_jpeg(std::string_view jpeg) {
  for (size_t at = 2; number_at(jpeg, at, 2) >= 0xFFC0 && number_at(jpeg, at, 2) != 0xFFDA;
       at += 2 + number_at(jpeg, at + 2, 2)) {
    if (number_at(jpeg, at, 2) == 0xFFE1 && jpeg.substr(at).substr(0, 10).ends_with(kExifMark)) {
      return jpeg.substr(at + 4);
    }
  }
  return {};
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
  at::Tensor pixels = allocate_picture(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                                       tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), inks ? 4 : 3);
  check(tj3Decompress8(decoder.get(), data, bytes.size(), pixels.data_ptr<uint8_t>(), /*pitch=*/0,
                       inks ? TJPF_CMYK : TJPF_RGB));
  // Inks are stored inverted, so each is the light that it lets through.
  if (inks)
    pixels = (pixels.narrow(2, 0, 3) * (pixels.narrow(2, 3, 1) / 255)).round().to(at::kByte);
  return upright(pixels, orientation_of(exif_of_jpeg(bytes)));
}

// Of an animation, the first frame.
at::Tensor decode_webp(std::string_view bytes) {
  const auto check = [](bool success) {
    if (!success) throw std::runtime_error("the WebP file is truncated or damaged");
  };
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  int width = 0, height = 0;
  check(WebPGetInfo(data.bytes, data.size, &width, &height) != 0);
  const at::Tensor pixels = allocate_picture(height, width, 4);
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  uint8_t* frame = nullptr;
  int milliseconds = 0;
  check(decoder && WebPAnimDecoderGetInfo(decoder.get(), &info) != 0 &&
        int64_t{4} * info.canvas_width * info.canvas_height == pixels.numel() &&
        WebPAnimDecoderGetNext(decoder.get(), &frame, &milliseconds) != 0);
  std::memcpy(pixels.data_ptr(), frame, pixels.nbytes());
  WebPChunkIterator exif{};
  WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif);
  return upright(on_white(pixels), orientation_of({reinterpret_cast<const char*>(exif.chunk.bytes),
                                                   exif.chunk.size}));
}

}  // namespace

at::Tensor allocate_picture(int64_t height, int64_t width, int64_t bytes) {
  if (height < 1 || width < 1) throw std::runtime_error("the picture is truncated or empty");
  if (height * width > 1 << 27)
    throw std::runtime_error(absl::StrCat(width, "x", height, " pixels exceed the limit of 2^27"));
  return at::empty({height, width, bytes}, at::kByte);
}

at::Tensor read_picture(const std::filesystem::path& path, std::optional<Levels> levels) {
  const std::string bytes = io::read_file(path, kMaxPictureBytes);
  return io::about_file(path, [&] {
    if (levels && is_16_bit_png(bytes)) return on_white(stretch_png(bytes, *levels));
    if (bytes.starts_with("\x89PNG")) return decode_png(bytes);
    if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes);
    if (bytes.starts_with("RIFF") && bytes.substr(0, 12).ends_with("WEBP"))
      return decode_webp(bytes);
    if (bytes.starts_with("BM")) return on_white(decode_bmp(bytes));
    throw std::runtime_error(bytes.empty() ? "the file is empty"
                                           : "it is not a PNG, JPEG, WebP or BMP file");
  });
}

at::Tensor fit_picture(const at::Tensor& picture, int64_t height, int64_t width) {
  const int64_t rows = std::clamp<int64_t>(picture.size(1) * height / width, 1, picture.size(0));
  const int64_t columns = std::clamp<int64_t>(picture.size(0) * width / height, 1, picture.size(1));
  at::Tensor centre = picture.narrow(0, (picture.size(0) - rows) / 2, rows)
                          .narrow(1, (picture.size(1) - columns) / 2, columns);
  if (rows == height && columns == width) return centre;
  const at::Tensor planes = centre.contiguous().unsqueeze(0).permute({0, 3, 1, 2});
  return at::_upsample_bilinear2d_aa(planes, at::IntArrayRef{height, width},
                                     /*align_corners=*/false)[0]
      .permute({1, 2, 0});
}

}  // namespace tutti::nas::internal
