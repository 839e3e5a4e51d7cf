#pragma once

#include <string>
#include <vector>

#include "tutti/internal/io/json.h"

namespace tutti::app {

struct Series {
  std::string name;
  // For epochs 1, 2, ... Values that are not finite are left out.
  std::vector<double> values;
};

struct Chart {
  std::string title;
  std::vector<Series> series;
  // Needs positive values; others are left out.
  bool logarithmic = false;
  std::string axis = "Epoch";
};

// One field of every epoch's metrics.
Series series_of(const io::Json& history, const std::string& field);

// Line charts over the epochs, in a grid, as an SVG document. Charts with no values are left out.
std::string draw_charts(std::vector<Chart> charts, int columns = 2);

}  // namespace tutti::app
