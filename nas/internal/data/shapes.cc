#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "tutti/internal/trainer/random.h"
#include "tutti/nas/internal/data/formats.h"

namespace tutti::nas::internal {
namespace {

constexpr int64_t kSide = 24;

// Negative inside the shape, which spans about -1 to 1.
double distance(int64_t label, double x, double y) {
  const double radius = std::hypot(x, y), across = std::max(std::abs(x), std::abs(y));
  switch (label) {
    case 0:
      return radius - 0.9;
    case 1:
      return std::abs(radius - 0.8) - 0.2;
    case 2:
      return across - 0.75;
    case 3:
      return std::abs(across - 0.7) - 0.17;
    case 4:
      return std::max(0.866 * std::abs(x) + 0.5 * y, -y) - 0.55;
    default:
      return std::max(across - 1, std::min(std::abs(x), std::abs(y)) - 0.25);
  }
}

}  // namespace

ImageSet generate_shapes(Part part) {
  const std::vector<std::string> classes = {"disc", "ring", "square", "frame", "triangle", "cross"};
  const int64_t count = part == Part::kTrain ? 3000 : 600;
  const ImageSet set{at::empty({count, kSide, kSide, 1}, at::kByte),
                     at::arange(count, at::kLong).remainder(std::ssize(classes)), classes};
  std::mt19937_64 random =
      trainer::random_stream(0, trainer::Purpose::kSplit, static_cast<uint64_t>(part));
  const auto between = [&](double low, double high) {
    return std::lerp(low, high, (random() >> 11U) * 0x1p-53);
  };
  auto* pixel = set.pixels.data_ptr<uint8_t>();
  for (int64_t image = 0; image < count; ++image) {
    const double size = between(5, 9), angle = between(0, 2 * std::numbers::pi);
    const double row = between(size, kSide - size), column = between(size, kSide - size);
    const double ground = between(40, 90), ink = between(140, 215);
    const double cosine = std::cos(angle) / size, sine = std::sin(angle) / size;
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      const int64_t line = i / kSide;
      const double y = line + 0.5 - row, x = i % kSide + 0.5 - column;
      const double cover = 0.5 - size * distance(image % std::ssize(classes), x * cosine - y * sine,
                                                 x * sine + y * cosine);
      *pixel++ = static_cast<uint8_t>(std::lerp(ground, ink, std::clamp(cover, 0.0, 1.0)) +
                                      between(-40, 40));
    }
  }
  return set;
}

}  // namespace tutti::nas::internal
