#include "tutti/nas/internal/jobs/candidate_files.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "tutti/internal/app/svg.h"
#include "tutti/internal/app/ticks.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/format.h"

namespace tutti::nas::internal {
namespace {

constexpr io::Format kCandidatesFormat{"tutti_nas_candidates", 1};
constexpr io::Format kLatencyFormat{"tutti_nas_latency", 1};

// A panel, and the plot within it.
constexpr app::Point kPanel{480, 340};
constexpr app::Point kPlotCorner{60, 40};
constexpr app::Point kPlot{390, 250};

struct Scatter {
  std::string title;
  std::string axis;
  std::optional<double> cap;
  // The pick first, and then the other finalists.
  std::vector<app::Point> points = {};
  int64_t finalists = 0;
};

// With a margin.
struct Range {
  static Range of(const std::vector<double>& values) {
    const auto [low, high] = std::ranges::minmax(values);
    const double margin = std::max((high - low) / 15, std::max(std::abs(high), 1.0) / 1000);
    return {low - margin, high + margin};
  }
  double share(double value) const { return (value - low) / (high - low); }

  double low;
  double high;
};

void draw_scatter(const Scatter& scatter, app::Point corner, app::Svg& svg) {
  std::vector<double> costs, heights;
  for (const app::Point point : scatter.points) {
    costs.push_back(point.x);
    heights.push_back(point.y);
  }
  if (scatter.cap) costs.push_back(*scatter.cap);
  const Range x = Range::of(costs), y = Range::of(heights);
  const auto at = [&](double cost, double height, app::Point offset = {}) {
    return app::Point{corner.x + kPlotCorner.x + kPlot.x * x.share(cost) + offset.x,
                      corner.y + kPlotCorner.y + kPlot.y * (1 - y.share(height)) + offset.y};
  };
  svg.text(at((x.low + x.high) / 2, y.high, {0, -18}), scatter.title, "middle", 15);
  svg.text(at((x.low + x.high) / 2, y.low, {0, 36}), scatter.axis, "middle");
  for (const double tick : app::even_ticks(y.low, y.high, 6).values) {
    svg.line({at(x.low, tick), at(x.high, tick)}, "#dddddd", 1);
    svg.text(at(x.low, tick, {-6, 4}), absl::StrFormat("%g", tick + 0.0), "end");
  }
  for (const double tick : app::even_ticks(x.low, x.high, 6).values)
    svg.text(at(tick, y.low, {0, 18}), absl::StrFormat("%g", tick + 0.0), "middle");
  svg.line({at(x.low, y.high), at(x.low, y.low), at(x.high, y.low)}, "#000000", 1);
  if (scatter.cap) {
    svg.line({at(*scatter.cap, y.low), at(*scatter.cap, y.high)}, "#000000", 1.5);
    svg.text(at(*scatter.cap, y.high, {0, -4}), "cap", "middle");
  }
  for (int64_t i = std::ssize(scatter.points) - 1; i >= 0; --i) {
    const bool finalist = i < scatter.finalists;
    const double size = i == 0 ? 10 : finalist ? 6 : 3;
    svg.box(at(scatter.points[i].x, scatter.points[i].y), size, size,
            i == 0     ? "#d55e00"
            : finalist ? "#0072b2"
                       : "#999999");
  }
  const app::Point pick = scatter.points[0];
  const bool on_the_left = x.share(pick.x) < 0.5;
  svg.text(at(pick.x, pick.y, {on_the_left ? 9.0 : -9.0, -5}), "pick",
           on_the_left ? "start" : "end");
}

// A row for each cap.
std::string draw_scores(const Budget& budget, const std::vector<Candidate>& ranked) {
  std::vector<bool> rows_are_timed;
  if (budget.max_flops || !budget.max_latency_ms) rows_are_timed.push_back(false);
  if (budget.max_latency_ms) rows_are_timed.push_back(true);
  app::Svg svg(2 * kPanel.x, kPanel.y * rows_are_timed.size());
  for (double top = 0; const bool timed : rows_are_timed) {
    Scatter all{.title = "Score, with the trained candidates in blue",
                .axis = timed ? "Milliseconds" : "Millions of multiply-adds",
                .cap = timed ? budget.max_latency_ms : budget.max_flops};
    if (all.cap && !timed) *all.cap /= 1e6;
    Scatter trained{"Held-out accuracy in a candidate's last epoch (%)", all.axis, all.cap};
    for (const Candidate& each : ranked) {
      const double cost = timed ? each.latency_ms : static_cast<double>(each.multiply_adds) / 1e6;
      all.points.push_back({cost, each.score});
      if (each.epochs > 0) trained.points.push_back({cost, each.accuracy});
    }
    all.finalists = trained.finalists = std::ssize(trained.points);
    draw_scatter(all, {0, top}, svg);
    if (trained.finalists > 0) draw_scatter(trained, {kPanel.x, top}, svg);
    top += kPanel.y;
  }
  return svg.document();
}

}  // namespace

Cost cost_of(const Candidate& candidate) {
  return {static_cast<double>(candidate.multiply_adds), candidate.latency_ms};
}

void save_candidates(const std::filesystem::path& folder, const std::string& space,
                     const Budget& budget, const std::vector<Candidate>& ranked) {
  io::Json head = kCandidatesFormat.stamp({{"space", space}});
  if (budget.max_flops) head["max_flops"] = *budget.max_flops;
  if (budget.max_latency_ms) head["max_latency_ms"] = *budget.max_latency_ms;
  std::vector<std::string> lines;
  for (const Candidate& each : ranked) {
    io::Json line = {
        {"genotype", each.genotype}, {"multiply_adds", each.multiply_adds}, {"score", each.score}};
    if (budget.max_latency_ms) line["latency_ms"] = each.latency_ms;
    if (each.epochs > 0)
      line.update({{"epochs", each.epochs}, {"loss", each.loss}, {"accuracy", each.accuracy}});
    lines.push_back(line.dump());
  }
  // A line for each, so that `head` shows the runners-up.
  std::string opening = head.dump();
  opening.pop_back();
  io::write_file(folder / "candidates.json",
                 {opening, ",\"candidates\":[\n", absl::StrJoin(lines, ",\n"), "\n]}\n"});
  io::write_file(folder / "scores.svg", {draw_scores(budget, ranked)});
}

void save_latencies(const std::filesystem::path& folder, const CostMeter& meter,
                    c10::Device device) {
  if (!meter.budget().max_latency_ms) return;
  const io::Json table =
      kLatencyFormat.stamp({{"device", device.str()}, {"milliseconds", meter.table()}});
  io::write_file(folder / "latency.json", {table.dump(2), "\n"});
}

}  // namespace tutti::nas::internal
