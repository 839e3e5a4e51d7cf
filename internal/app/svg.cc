#include "tutti/internal/app/svg.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

namespace tutti::app {

Svg::Svg(double width, double height)
    : body_(absl::StrFormat(
          R"(<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" font-family="sans-serif">
<rect width="100%%" height="100%%" fill="#ffffff"/>
)",
          width, height)) {}

void Svg::line(const std::vector<Point>& points, std::string_view colour, double thickness) {
  body_ += "<polyline points=\"";
  for (const Point& point : points) absl::StrAppendFormat(&body_, "%.1f,%.1f ", point.x, point.y);
  absl::StrAppendFormat(&body_,
                        "\" fill=\"none\" stroke=\"%s\" stroke-width=\"%g\" "
                        "stroke-linecap=\"round\" stroke-linejoin=\"round\"/>\n",
                        colour, thickness);
}

void Svg::box(Point centre, double width, double height, std::string_view colour) {
  absl::StrAppendFormat(
      &body_, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%g\" height=\"%g\" rx=\"5\" fill=\"%s\"/>\n",
      centre.x - width / 2, centre.y - height / 2, width, height, colour);
}

void Svg::text(Point at, std::string_view text, std::string_view anchor, double size) {
  absl::StrAppendFormat(
      &body_, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\" font-size=\"%g\">%s</text>\n", at.x,
      at.y, anchor, size, absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}}));
}

}  // namespace tutti::app
