#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Just enough drawing for a picture of features. picture.h decides what is drawn.
namespace tutti::audio::tool {

using Colour = std::array<uint8_t, 3>;

// A white image whose origin is at the top left. Whatever falls outside is dropped.
class Canvas {
 public:
  static constexpr int kLetterWidth = 12;
  static constexpr int kLetterHeight = 14;

  Canvas(int width, int height);

  void fill(int x, int y, int width, int height, Colour colour = {0, 0, 0});

  // The font has digits and the letters of the axes' titles. Upward text starts at its bottom.
  void write(int x, int y, std::string_view text, bool upward = false);

  std::string png() const;

 private:
  int width_;
  int height_;
  std::vector<Colour> pixels_;
};

}  // namespace tutti::audio::tool
