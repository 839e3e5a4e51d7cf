#include "tutti/nas/internal/jobs/pictures.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tutti/internal/app/chart.h"
#include "tutti/internal/app/svg.h"
#include "tutti/internal/io/files.h"
#include "tutti/nas/internal/formats/macro_files.h"

namespace tutti::nas::internal {
namespace {

using app::Point;

// A cell has a column for each node and a lane for each edge, so that no labels collide. A state
// is a bar that spans the lanes which touch it.
constexpr double kColumn = 150;
constexpr double kLane = 30;
constexpr double kBar = 34;
constexpr double kMargin = 50;

std::string state_name(int64_t state) {
  return state < 2 ? absl::StrCat("c[k-", 2 - state, "]") : absl::StrCat("node ", state - 2);
}

double cell_height(const CellGenotype& cell) { return kLane * (cell.inputs.size() + 3); }

void draw_cell(const CellGenotype& cell, const std::string& title, double top, app::Svg& svg) {
  const auto x_of = [](int64_t state) { return kMargin + kColumn * state; };
  const auto y_of = [&](double lane) { return top + kLane * (lane + 2.5); };
  const auto arrow = [&](Point from, double to, const char* colour) {
    svg.line({from, {to, from.y}}, colour, 1.5);
    svg.line({{to - 8, from.y - 4}, {to, from.y}, {to - 8, from.y + 4}}, colour, 1.5);
  };
  svg.text({kMargin - kBar / 2, top + 24}, title, "start", 16);
  for (int64_t state = 0; state < cell.nodes() + 2; ++state) {
    std::vector<int64_t> lanes;
    for (int64_t i = 0; i < std::ssize(cell.inputs); ++i) {
      if (cell.inputs[i].source == state || i / 2 + 2 == state) lanes.push_back(i);
    }
    const double first = lanes.empty() ? 0 : lanes.front(), last = lanes.empty() ? 0 : lanes.back();
    const bool is_output = std::ranges::count(cell.concat, state) > 0;
    svg.box({x_of(state), y_of((first + last) / 2)}, kBar, kLane * (last - first + 0.8),
            state < 2   ? "#a6dcc9"
            : is_output ? "#9fcdea"
                        : "#dddddd");
    svg.text({x_of(state), y_of(first - 0.6)}, state_name(state), "middle");
  }
  for (int64_t i = 0; i < std::ssize(cell.inputs); ++i) {
    const double from = x_of(cell.inputs[i].source), to = x_of(i / 2 + 2) - kBar / 2;
    svg.box({from, y_of(i)}, 10, 10, "#000000");
    arrow({from, y_of(i)}, to, "#000000");
    svg.text({to - 12, y_of(i) - 5}, op_name(cell.inputs[i].op), "end");
  }
}

}  // namespace

std::string draw_cells(const Genotype& genotype) {
  const double first = cell_height(genotype.normal), second = cell_height(genotype.reduce);
  const int64_t nodes = std::max(genotype.normal.nodes(), genotype.reduce.nodes());
  app::Svg svg(2 * kMargin + kColumn * std::max<int64_t>(nodes + 1, 3), first + second + kLane);
  draw_cell(genotype.normal, "Normal cell", 0, svg);
  draw_cell(genotype.reduce, "Reduction cell", first, svg);
  svg.text({kMargin - kBar / 2, first + second + 12},
           "A node sums its two arrows. The cell's output, c[k], joins the blue nodes.", "start");
  return svg.document();
}

void save_genotype(const std::filesystem::path& folder, const Genotype& genotype) {
  io::write_file(folder / "genotype.json", {to_json_text(genotype)});
  io::write_file(folder / "cells.svg", {draw_cells(genotype)});
}

void save_genotype(const std::filesystem::path& folder, const Choices& layers) {
  io::write_file(folder / "genotype.json", {macro_json_text(layers)});
}

std::string draw_op_weights(const SearchSpace& space, const io::Json& records) {
  std::vector<app::Chart> charts;
  for (const int kind : {0, 1}) {
    for (int64_t node = 0; node < space.nodes; ++node) {
      for (int64_t source = 0; source < node + 2; ++source) {
        app::Chart chart{.title = absl::StrCat(kind == 0 ? "Normal: " : "Reduction: ",
                                               state_name(source), " to ", state_name(node + 2)),
                         .series = {},
                         .axis = "Epoch"};
        for (size_t op = 0; op < space.ops.size(); ++op) {
          app::Series& series = chart.series.emplace_back(std::string(op_name(space.ops[op])));
          for (const io::Json& record : records) {
            const io::Json::json_pointer place(absl::StrCat(
                "/op_weights/", kind, "/", SearchSpace::first_edge(node) + source, "/", op));
            series.values.push_back(record.contains(place) && record[place].is_number()
                                        ? record[place].get<double>()
                                        : NAN);
          }
        }
        charts.push_back(std::move(chart));
      }
    }
  }
  return app::draw_charts(std::move(charts), /*columns=*/4);
}

std::string draw_curves(const io::Json& history, const std::string& accuracy_title) {
  return app::draw_charts({{"Training loss", {app::series_of(history, "train_loss")}},
                           {accuracy_title, {app::series_of(history, "valid_accuracy")}}});
}

}  // namespace tutti::nas::internal
