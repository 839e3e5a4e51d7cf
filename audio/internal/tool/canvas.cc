#include "tutti/audio/internal/tool/canvas.h"

#include <png.h>

#include <algorithm>
#include <stdexcept>

namespace tutti::audio::tool {
namespace {

struct Glyph {
  char letter;
  // Rows of five dots from the top, each followed by a space. Rows past the seventh descend.
  std::string_view dots;
};

constexpr Glyph kFont[] = {
    {'0', ".###. #...# #...# #...# #...# #...# .###."},
    {'1', "..#.. .##.. ..#.. ..#.. ..#.. ..#.. .###."},
    {'2', ".###. #...# ....# ...#. ..#.. .#... #####"},
    {'3', "####. ....# ....# .###. ....# ....# ####."},
    {'4', "...#. ..##. .#.#. #..#. ##### ...#. ...#."},
    {'5', "##### #.... ####. ....# ....# #...# .###."},
    {'6', ".###. #.... #.... ####. #...# #...# .###."},
    {'7', "##### ....# ...#. ...#. ..#.. ..#.. ..#.."},
    {'8', ".###. #...# #...# .###. #...# #...# .###."},
    {'9', ".###. #...# #...# .#### ....# ....# .###."},
    {'.', "..... ..... ..... ..... ..... ..... ..#.."},
    {'-', "..... ..... ..... .###."},
    {'(', "...#. ..#.. .#... .#... .#... ..#.. ...#."},
    {')', ".#... ..#.. ...#. ...#. ...#. ..#.. .#..."},
    {'B', "####. #...# #...# ####. #...# #...# ####."},
    {'C', ".###. #...# #.... #.... #.... #...# .###."},
    {'F', "##### #.... #.... ####. #.... #.... #...."},
    {'H', "#...# #...# #...# ##### #...# #...# #...#"},
    {'T', "##### ..#.. ..#.. ..#.. ..#.. ..#.. ..#.."},
    {'c', "..... ..... .#### #.... #.... #.... .####"},
    {'d', "....# ....# .#### #...# #...# #...# .####"},
    {'e', "..... ..... .###. #...# ##### #.... .####"},
    {'f', "..##. .#... ####. .#... .#... .#... .#..."},
    {'i', "..#.. ..... .##.. ..#.. ..#.. ..#.. .###."},
    {'m', "..... ..... ##.#. #.#.# #.#.# #.#.# #.#.#"},
    {'n', "..... ..... ####. #...# #...# #...# #...#"},
    {'o', "..... ..... .###. #...# #...# #...# .###."},
    {'q', "..... ..... .#### #...# #...# #...# .#### ....# ....#"},
    {'r', "..... ..... #.##. ##..# #.... #.... #...."},
    {'s', "..... ..... .#### #.... .###. ....# ####."},
    {'t', ".#... .#... ####. .#... .#... .#... ..##."},
    {'u', "..... ..... #...# #...# #...# #...# .####"},
    {'y', "..... ..... #...# #...# #...# #...# .#### ....# .###."},
    {'z', "..... ..... ##### ...#. ..#.. .#... #####"},
};

}  // namespace

Canvas::Canvas(int width, int height)
    : width_(width), height_(height), pixels_(width * height, {255, 255, 255}) {}

void Canvas::fill(int x, int y, int width, int height, Colour colour) {
  for (int row = std::max(y, 0); row < std::min(y + height, height_); ++row) {
    for (int column = std::max(x, 0); column < std::min(x + width, width_); ++column) {
      pixels_[row * width_ + column] = colour;
    }
  }
}

void Canvas::write(int x, int y, std::string_view text, bool upward) {
  for (int index = 0; index < std::ssize(text); ++index) {
    const auto* glyph = std::ranges::find(kFont, text[index], &Glyph::letter);
    if (glyph == std::end(kFont)) continue;
    for (int dot = 0; dot < std::ssize(glyph->dots); ++dot) {
      if (glyph->dots[dot] != '#') continue;
      const int along = index * kLetterWidth + dot % 6 * 2;
      const int down = dot / 6 * 2;
      fill(x + (upward ? down : along), y + (upward ? -along : down), 2, 2);
    }
  }
}

std::string Canvas::png() const {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = width_;
  image.height = height_;
  image.format = PNG_FORMAT_RGB;
  image.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels_.data(), 0, nullptr) == 0) {
    throw std::runtime_error(std::string("cannot encode a PNG: ") + image.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace tutti::audio::tool
