#include "tutti/nas/internal/data/levels.h"

#include <png.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>

#include "tutti/internal/base/pipeline.h"
#include "tutti/internal/io/files.h"
#include "tutti/nas/internal/data/picture.h"

namespace tutti::nas::internal {
namespace {

constexpr int32_t kFullScale = 65535;

// The values as they are stored, in uint16 RGBA [H, W, 4]. libpng's simple interface would apply
// the file's gamma to them.
at::Tensor decode_16_bits(std::string_view bytes) {
  struct Reader {
    png_structp png = nullptr;
    png_infop info = nullptr;
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  } reader;
  png_structp png = reader.png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* message) {
        throw std::runtime_error(std::string("the PNG file is truncated or damaged: ") + message);
      },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = reader.info = png_create_info_struct(png);
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, [](png_structp from, png_bytep to, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(from));
    if (count > rest.size()) png_error(from, "it ends early");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
  });
  png_read_info(png, info);
  png_set_expand_16(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, kFullScale, PNG_FILLER_AFTER);
  png_set_swap(png);
  const int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
  const at::Tensor pixels = allocate_picture(height, width, 8);
  std::vector<png_bytep> rows(height);
  for (int64_t y = 0; y < height; ++y) rows[y] = pixels.data_ptr<uint8_t>() + y * width * 8;
  png_read_image(png, rows.data());
  return pixels.view(at::kUInt16);
}

// The values that some pictures use, with those at full scale counted apart.
struct UsedValues {
  int32_t least = kFullScale;
  int32_t most = 0;
  int64_t count = 0;
  int64_t saturated = 0;

  void add(const UsedValues& other) {
    least = std::min(least, other.least);
    most = std::max(most, other.most);
    count += other.count;
    saturated += other.saturated;
  }
};

UsedValues used_values(const at::Tensor& pixels) {
  UsedValues used;
  const auto* values = static_cast<const uint16_t*>(pixels.data_ptr());
  for (int64_t i = 0, count = pixels.numel(); i < count; i += 4) {
    if (values[i + 3] == 0) continue;
    for (const int32_t value : {values[i], values[i + 1], values[i + 2]}) {
      const bool saturated = value == kFullScale;
      used.add({.least = value, .most = saturated ? 0 : value, .count = 1, .saturated = saturated});
    }
  }
  return used;
}

}  // namespace

bool is_16_bit_png(std::string_view first_bytes) {
  return first_bytes.starts_with("\x89PNG") && first_bytes.size() > 24 && first_bytes[24] == 16;
}

std::vector<std::filesystem::path> with_16_bits(const std::vector<std::filesystem::path>& files) {
  std::vector<std::filesystem::path> found;
  std::ranges::copy_if(files, std::back_inserter(found), [](const std::filesystem::path& file) {
    std::string head(32, '\0');
    io::open_file(file).read(head.data(), std::ssize(head));
    return is_16_bit_png(head);
  });
  return found;
}

std::optional<Levels> measure_levels(const std::vector<std::filesystem::path>& files) {
  UsedValues all;
  std::mutex mutex;
  base_internal::concurrently(files.size(), [&](size_t i) {
    const std::string bytes = io::read_file(files[i], kMaxPictureBytes);
    const UsedValues used =
        used_values(io::about_file(files[i], [&] { return decode_16_bits(bytes); }));
    const std::scoped_lock lock(mutex);
    all.add(used);
  });
  // A few stuck pixels must not darken all the others.
  const int32_t white = all.saturated > all.count / 100 ? kFullScale : all.most;
  // Thermal cameras and CT scanners put a small range on top of a large offset.
  const int32_t black = all.least > white / 4 * 3 && all.least < white ? all.least : 0;
  if (white == 0 || white - black > kFullScale / 2) return std::nullopt;
  return Levels{.black = black, .white = white};
}

at::Tensor stretch_png(std::string_view bytes, Levels levels) {
  const at::Tensor stored = decode_16_bits(bytes);
  const at::Tensor pixels = allocate_picture(stored.size(0), stored.size(1), 4);
  const auto* from = static_cast<const uint16_t*>(stored.data_ptr());
  auto* to = pixels.data_ptr<uint8_t>();
  for (int64_t i = 0, count = pixels.numel(); i < count; ++i) {
    const auto [black, white] = i % 4 == 3 ? Levels() : levels;
    const int32_t range = white - black;
    to[i] = (std::clamp(from[i] - black, 0, range) * 255 + range / 2) / range;
  }
  return pixels;
}

}  // namespace tutti::nas::internal
