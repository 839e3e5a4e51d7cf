#include "tutti/internal/app/chart.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

#include "tutti/internal/app/svg.h"
#include "tutti/internal/app/ticks.h"

namespace tutti::app {
namespace {

// A chart's cell, and the plot within it.
constexpr double kCellWidth = 460;
constexpr double kCellHeight = 300;
constexpr double kLeft = 60;
constexpr double kTop = 40;
constexpr double kWidth = 380;
constexpr double kHeight = 210;
constexpr double kLegendRow = 20;

// Okabe and Ito's, which stay apart for colour-blind readers.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                 "#e69f00", "#56b4e9", "#000000", "#999999"};

// The values' heights: logarithms for such a chart.
double height_of(const Chart& chart, double value) {
  return chart.logarithmic ? std::log10(value) : value;
}

// Low above high if there are no values.
std::pair<double, double> range_of(const Chart& chart) {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const Series& series : chart.series) {
    for (const double value : series.values) {
      if (!std::isfinite(height_of(chart, value))) continue;
      low = std::min(low, height_of(chart, value));
      high = std::max(high, height_of(chart, value));
    }
  }
  if (low > high) return {low, high};
  if (chart.logarithmic) return {std::floor(low), std::floor(high) + 1};
  const double margin = std::max((high - low) / 20, std::max(std::abs(high), 1.0) / 1000);
  return {low - margin, high + margin};
}

void draw_chart(const Chart& chart, Point corner, Svg& svg) {
  const auto [low, high] = range_of(chart);
  size_t epochs = 2;
  for (const Series& series : chart.series) epochs = std::max(epochs, series.values.size());
  const auto at = [&](double epoch, double height) {
    return Point{corner.x + kLeft + kWidth * (epoch - 1) / (epochs - 1),
                 corner.y + kTop + kHeight * (high - height) / (high - low)};
  };
  svg.text({corner.x + kLeft + kWidth / 2, corner.y + 24}, chart.title, "middle", 15);
  svg.text({corner.x + kLeft + kWidth / 2, corner.y + kTop + kHeight + 36}, chart.axis, "middle");
  for (const double tick : even_ticks(low, high, 6, chart.logarithmic ? 1 : 0).values) {
    const Point start = at(1, tick);
    svg.line({start, at(epochs, tick)}, "#dddddd", 1);
    svg.text({start.x - 6, start.y + 4},
             absl::StrFormat("%g", chart.logarithmic ? std::pow(10, tick) : tick + 0.0), "end");
  }
  for (const double tick : even_ticks(1, epochs, 6, 1).values) {
    svg.text({at(tick, low).x, at(tick, low).y + 18}, absl::StrFormat("%g", tick), "middle");
  }
  svg.line({at(1, high), at(1, low), at(epochs, low)}, "#000000", 1);
  for (size_t i = 0; i < chart.series.size(); ++i) {
    std::vector<Point> points;
    double epoch = 0;
    for (const double value : chart.series[i].values) {
      const double height = height_of(chart, value);
      ++epoch;
      if (std::isfinite(height)) points.push_back(at(epoch, height));
    }
    // A line of one point shows only if it is given twice.
    if (points.size() == 1) points.push_back(points[0]);
    svg.line(points, kColours[i % kColours.size()], 2.5);
  }
}

}  // namespace

Series series_of(const io::Json& history, const std::string& field) {
  Series series{.name = field, .values = {}};
  for (const io::Json& record : history) {
    const io::Json value = record.value(field, io::Json());
    series.values.push_back(value.is_number() ? value.get<double>() : NAN);
  }
  return series;
}

std::string draw_charts(std::vector<Chart> charts, int columns) {
  std::erase_if(charts, [](const Chart& c) { return range_of(c).first > range_of(c).second; });
  const int count = static_cast<int>(charts.size());
  const int rows = (count + columns - 1) / columns;
  // Charts of several series share the first one's legend.
  const size_t named = count > 0 && charts[0].series.size() > 1 ? charts[0].series.size() : 0;
  const size_t legend_rows = (named + 2) / 3;
  Svg svg(std::clamp(count, 1, columns) * kCellWidth,
          rows * kCellHeight + legend_rows * kLegendRow);
  for (size_t i = 0; i < named; ++i) {
    const size_t row = i / 3;
    const Point start{kLeft + 130.0 * (i % 3), 16 + kLegendRow * row};
    svg.line({start, {start.x + 16, start.y}}, kColours[i % kColours.size()], 2.5);
    svg.text({start.x + 22, start.y + 4}, charts[0].series[i].name, "start");
  }
  for (int i = 0; i < count; ++i) {
    const int row = i / columns;
    draw_chart(charts[i], {i % columns * kCellWidth, row * kCellHeight + legend_rows * kLegendRow},
               svg);
  }
  return svg.document();
}

}  // namespace tutti::app
