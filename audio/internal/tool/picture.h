#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// Draws features as a PNG file for people to look at. It needs no LibTorch.
namespace tutti::audio::tool {

struct Picture {
  // [positions.size(), frames], with the first band at the bottom. All finite.
  std::span<const float> values;
  // Each band's place on the vertical axis, rising.
  std::vector<double> positions;
  // Whether those are hertz, or only numbers.
  bool in_hertz = true;
  double first_second = 0;
  double seconds_per_frame = 0;
  // If not zero, the values times this are decibels, and the top 80 dB are shown.
  double decibels = 0;
};

// The bytes of a PNG file with labelled axes and a colour scale.
std::string draw_png(const Picture& picture);

}  // namespace tutti::audio::tool
