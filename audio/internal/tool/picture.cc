#include "tutti/audio/internal/tool/picture.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string_view>

#include "tutti/audio/internal/tool/canvas.h"
#include "tutti/internal/app/ticks.h"

namespace tutti::audio::tool {
namespace {

// The plot, in pixels.
constexpr int kLeft = 110;
constexpr int kTop = 30;
constexpr int kWidth = 900;
constexpr int kHeight = 400;
constexpr int kRight = kLeft + kWidth;
constexpr int kBottom = kTop + kHeight;
constexpr int kTick = 6;

// From dark to bright, so that it also reads in grey.
Colour colour_of(double share) {
  constexpr Colour kStops[] = {
      {5, 5, 20}, {70, 20, 120}, {185, 55, 110}, {250, 140, 60}, {255, 250, 200}};
  const double place = std::clamp(share, 0.0, 1.0) * 4;
  const int stop = std::min(static_cast<int>(place), 3);
  Colour colour{};
  for (int i = 0; i < 3; ++i) {
    colour[i] = static_cast<uint8_t>(std::lerp(kStops[stop][i], kStops[stop + 1][i], place - stop));
  }
  return colour;
}

struct Tick {
  double share;
  std::string label;
};

std::vector<Tick> linear_ticks(double low, double high) {
  const auto [step, values] = app::even_ticks(low, high, 8);
  const int decimals = std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9)));
  std::vector<Tick> ticks;
  for (const double value : values) {
    char label[64];
    std::snprintf(label, sizeof(label), "%.*f", decimals, value);
    ticks.push_back({(value - low) / (high - low), label});
  }
  return ticks;
}

// For an axis of any scale: the roundest numbers that have room.
std::vector<Tick> band_ticks(const std::vector<double>& positions) {
  std::vector<Tick> ticks;
  for (int unit = 10000; unit >= 1; unit /= 10) {
    for (const int multiple : {0, 1, 2, 4, 8, 6, 3, 5, 7, 9}) {
      const int value = unit * multiple;
      if (value < positions.front() || value > positions.back()) continue;
      const auto above = std::ranges::lower_bound(positions, value);
      double band = above - positions.begin();
      if (*above != value) band -= (*above - value) / (*above - above[-1]);
      const double share = (band + 0.5) / positions.size();
      const auto crowded = [&](const Tick& tick) { return std::abs(tick.share - share) < 0.08; };
      if (std::ranges::none_of(ticks, crowded)) ticks.push_back({share, std::to_string(value)});
    }
  }
  return ticks;
}

std::vector<Tick> coefficient_ticks(size_t count) {
  std::vector<Tick> ticks;
  const size_t step = count <= 10 ? 1 : 5 * (1 + count / 50);
  for (size_t i = 0; i < count; i += step) ticks.push_back({(i + 0.5) / count, std::to_string(i)});
  return ticks;
}

int width_of(std::string_view text) { return std::ssize(text) * Canvas::kLetterWidth; }

void draw_axes(const Picture& picture, int64_t frames, Canvas& canvas) {
  canvas.fill(kLeft - 1, kTop, 1, kHeight + 1);
  canvas.fill(kLeft, kBottom, kWidth, 1);
  const double end = picture.first_second + frames * picture.seconds_per_frame;
  for (const auto& [share, label] : linear_ticks(picture.first_second, end)) {
    const int x = kLeft + static_cast<int>(share * (kWidth - 1));
    canvas.fill(x, kBottom, 1, kTick);
    canvas.write(x - width_of(label) / 2, kBottom + 2 * kTick, label);
  }
  canvas.write(kLeft + (kWidth - width_of("Time (s)")) / 2, kBottom + 40, "Time (s)");
  const auto ticks = picture.in_hertz ? band_ticks(picture.positions)
                                      : coefficient_ticks(picture.positions.size());
  for (const auto& [share, label] : ticks) {
    const int y = kBottom - static_cast<int>(share * kHeight);
    canvas.fill(kLeft - kTick, y, kTick, 1);
    canvas.write(kLeft - 2 * kTick - width_of(label), y - Canvas::kLetterHeight / 2, label);
  }
  const std::string_view title = picture.in_hertz ? "Frequency (Hz)" : "Coefficient";
  canvas.write(10, kTop + (kHeight + width_of(title)) / 2, title, /*upward=*/true);
}

void draw_scale(double low, double high, bool decibels, Canvas& canvas) {
  constexpr int kBar = kRight + 20;
  for (int y = 0; y < kHeight; ++y) {
    canvas.fill(kBar, kBottom - 1 - y, 20, 1, colour_of((y + 0.5) / kHeight));
  }
  for (const auto& [share, label] : linear_ticks(low, high)) {
    const int y = kBottom - 1 - static_cast<int>(share * (kHeight - 1));
    canvas.fill(kBar + 20, y, kTick, 1);
    canvas.write(kBar + 20 + 2 * kTick, y - Canvas::kLetterHeight / 2, label);
  }
  if (decibels) canvas.write(kBar, kTop - Canvas::kLetterHeight - kTick, "dB");
}

}  // namespace

std::string draw_png(const Picture& picture) {
  const auto bands = std::ssize(picture.positions);
  const auto frames = std::ssize(picture.values) / bands;
  const bool decibels = picture.decibels != 0;
  const double scale = decibels ? picture.decibels : 1;
  const auto [least, most] = std::ranges::minmax(picture.values);
  const double high = most * scale;
  // A constant picture, such as one of silence, is dark.
  const double low = least == most ? high : decibels ? high - 80 : least;
  const double range = std::max(high - low, 1e-3);

  Canvas canvas(kRight + 120, kBottom + 70);
  for (int y = 0; y < kHeight; ++y) {
    const int64_t first_band = y * bands / kHeight;
    const int64_t last_band = std::max(first_band + 1, (y + 1) * bands / kHeight);
    for (int x = 0; x < kWidth; ++x) {
      // A pixel shows the largest of its values, so that a click in an hour stays visible.
      const int64_t first = x * frames / kWidth;
      const int64_t count = std::max<int64_t>(1, (x + 1) * frames / kWidth - first);
      float peak = least;
      for (int64_t band = first_band; band < last_band; ++band) {
        peak =
            std::max(peak, std::ranges::max(picture.values.subspan(band * frames + first, count)));
      }
      canvas.fill(kLeft + x, kBottom - 1 - y, 1, 1, colour_of((peak * scale - low) / range));
    }
  }
  draw_axes(picture, frames, canvas);
  draw_scale(low, low + range, decibels, canvas);
  return canvas.png();
}

}  // namespace tutti::audio::tool
