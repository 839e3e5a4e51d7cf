#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::app {

// In pixels from the top left.
struct Point {
  double x = 0;
  double y = 0;
};

// A picture on a white ground. Later shapes cover earlier ones.
class Svg {
 public:
  Svg(double width, double height);

  void line(const std::vector<Point>& points, std::string_view colour, double thickness);
  void box(Point centre, double width, double height, std::string_view colour);
  // `anchor` is "start", "middle" or "end"; `at` is on the baseline.
  void text(Point at, std::string_view text, std::string_view anchor, double size = 12);

  std::string document() const { return body_ + "</svg>\n"; }

 private:
  std::string body_;
};

}  // namespace tutti::app
