#include "tutti/nas/internal/data/bmp.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "tutti/nas/internal/data/picture.h"

namespace tutti::nas::internal {
namespace {

class Bmp {
 public:
  explicit Bmp(std::string_view bytes) : bytes_(bytes), header_size_(number(14, 4)) {
    const bool os2 = header_size_ == 12;
    width_ = os2 ? int64_t{number(18, 2)} : static_cast<int32_t>(number(18, 4));
    const int64_t height = os2 ? int64_t{number(20, 2)} : static_cast<int32_t>(number(22, 4));
    height_ = std::abs(height);
    top_down_ = height < 0;
    bits_ = number(os2 ? 24 : 28, 2);
    coding_ = os2 ? kPlain : number(30, 4);
    palette_entry_size_ = os2 ? 3 : 4;
    if (coding_ == kBitFields && (bits_ == 16 || bits_ == 32)) {
      for (int i = 0; i < (header_size_ >= 56 ? 4 : 3); ++i) masks_[i] = number(54 + 4 * i, 4);
    } else if (coding_ == kPlain && bits_ == 16) {
      masks_ = {0x7c00, 0x3e0, 0x1f, 0};
    } else if (!has_runs() &&
               (coding_ != kPlain || bits_ > 32 || (bits_ != 24 && !std::has_single_bit(bits_)))) {
      throw std::runtime_error("the BMP file has " + std::to_string(bits_) +
                               " bits a pixel and compression " + std::to_string(coding_) +
                               ", which cannot be read; convert it to PNG");
    }
  }

  at::Tensor decode() {
    const at::Tensor pixels = allocate_picture(height_, width_, 4).zero_();
    pixels_ = pixels.data_ptr<uint8_t>();
    has_runs() ? decode_runs() : decode_rows();
    // Some programs declare an alpha channel, and leave it at zero.
    const at::Tensor alpha = pixels.select(2, 3);
    if (!alpha.any().item<bool>()) alpha.fill_(255);
    return pixels;
  }

 private:
  static constexpr uint32_t kPlain = 0, kRuns8 = 1, kRuns4 = 2, kBitFields = 3;

  bool has_runs() const {
    return (coding_ == kRuns8 && bits_ == 8) || (coding_ == kRuns4 && bits_ == 4);
  }

  uint32_t number(size_t offset, size_t size) const {
    if (offset + size > bytes_.size()) throw std::runtime_error("the BMP file is truncated");
    uint32_t value = 0;
    while (size > 0) value = value << 8 | static_cast<uint8_t>(bytes_[offset + --size]);
    return value;
  }

  // Of the pixels that are packed from `offset` on.
  uint32_t packed(size_t offset, int64_t index) const {
    const int64_t bit = index * bits_;
    if (bits_ >= 8) return number(offset + bit / 8, bits_ / 8);
    return number(offset + bit / 8, 1) >> (8 - bits_ - bit % 8) & ((1 << bits_) - 1);
  }

  void put(int64_t row, int64_t column, uint32_t value) {
    // Runs may cover a row's padding.
    if (row >= height_ || column >= width_) return;
    if (bits_ <= 8) value = number(size_t{14} + header_size_ + value * palette_entry_size_, 3);
    uint8_t* pixel = pixels_ + 4 * ((top_down_ ? row : height_ - 1 - row) * width_ + column);
    for (const uint64_t mask : masks_) {
      *pixel++ = mask == 0 ? 255 : ((value & mask) * 255 + mask / 2) / mask;
    }
  }

  void decode_rows() {
    const int64_t stride = (width_ * bits_ + 31) / 32 * 4;
    const size_t start = number(10, 4);
    for (int64_t row = 0; row < height_; ++row) {
      for (int64_t x = 0; x < width_; ++x) put(row, x, packed(start + row * stride, x));
    }
  }

  // Pixels that the runs skip stay transparent.
  void decode_runs() {
    constexpr uint32_t kEndOfRow = 0, kEndOfPicture = 1, kJump = 2;
    int64_t row = 0, x = 0;
    for (size_t offset = number(10, 4); row < height_; offset += 2) {
      const uint32_t count = number(offset, 1), code = number(offset + 1, 1);
      if (count > 0) {
        for (uint32_t i = 0; i < count; ++i) put(row, x++, packed(offset + 1, i % (8 / bits_)));
      } else if (code == kEndOfRow) {
        x = 0;
        ++row;
      } else if (code == kEndOfPicture) {
        return;
      } else if (code == kJump) {
        offset += 2;
        x += number(offset, 1);
        row += number(offset + 1, 1);
      } else {
        for (uint32_t i = 0; i < code; ++i) put(row, x++, packed(offset + 2, i));
        offset += (code * bits_ + 15) / 16 * 2;
      }
    }
  }

  std::string_view bytes_;
  uint32_t header_size_;
  int64_t width_ = 0;
  int64_t height_ = 0;
  bool top_down_ = false;
  uint32_t bits_ = 0;
  uint32_t coding_ = kPlain;
  uint32_t palette_entry_size_ = 4;
  // The bits of red, green, blue and alpha in a pixel or in an entry of the palette.
  std::array<uint32_t, 4> masks_ = {0xff0000, 0xff00, 0xff, 0};
  uint8_t* pixels_ = nullptr;
};

}  // namespace

at::Tensor decode_bmp(std::string_view bytes) { return Bmp(bytes).decode(); }

}  // namespace tutti::nas::internal
