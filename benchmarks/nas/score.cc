// Scores searches against the true accuracies of NAS-Bench-Macro or Channel-Bench-Macro.

#include <absl/flags/flag.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/benchmarks/nas/width_space.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/nas/macro.h"

ABSL_FLAG(std::string, table, "",
          "NAS-Bench-Macro's nas-bench-macro_cifar10.json, or Channel-Bench-Macro's "
          "Results_MobileNet.json.");

namespace {

namespace app = tutti::app;
namespace io = tutti::io;
namespace nas = tutti::nas;

constexpr const char* kUsage =
    "Checks the sizes of a space's networks against the table, and scores the picks of "
    "searches under --max_flops.\n\nUsage: score --table=FILE [SEARCH_FOLDER...]";

// What differs between the two tables.
struct Bench {
  static Bench of(const io::Json& table) {
    if (!table.is_object() || table.empty()) throw std::runtime_error("--table has no networks");
    if (std::ssize(table.begin().key()) == nas::kMacroLayers)
      return {table, std::make_shared<nas::MacroSpace>(), "macro", '0', "mean_acc"};
    return {table, std::make_shared<tutti::benchmarks::WidthSpace>(), "custom", '1', "mean"};
  }

  double accuracy_of(const std::string& digits) const {
    return table.at(digits).at(accuracy).get<double>();
  }

  const io::Json& table;
  std::shared_ptr<nas::Space> space;
  // In candidates.json.
  std::string name;
  char first_digit;
  std::string accuracy;
};

// Building every network would take minutes, so most are counted by their layers.
void check_sizes(const Bench& bench) {
  std::map<std::string, int64_t> by_layer;
  for (int64_t number = 0; const auto& [digits, row] : bench.table.items()) {
    nas::Choices choices;
    for (const char digit : digits) choices.push_back(digit - bench.first_digit);
    bench.space->check(choices);
    const std::vector<nas::Layer> layers = bench.space->layers(choices);
    int64_t parameters = 0;
    for (const nas::Layer& layer : layers) {
      if (!by_layer.contains(layer.name))
        by_layer[layer.name] = io::count_parameters(*layer.make());
      parameters += by_layer[layer.name];
    }
    const bool whole_differs =
        number++ % 101 == 0 && io::count_parameters(*bench.space->network(choices)) != parameters;
    if (whole_differs || parameters != row.at("params") || multiply_adds(layers) != row.at("flops"))
      throw std::runtime_error("the size of " + digits + " differs from the table's");
  }
  std::cout << "Parameters and multiply-adds equal the table's for " << bench.table.size()
            << " networks.\n";
}

// Tau-b, which allows for ties.
double kendall_tau(const std::vector<std::pair<double, double>>& pairs) {
  const auto sign = [](double x) { return x > 0 ? 1.0 : x < 0 ? -1.0 : 0.0; };
  double agreement = 0, untied_first = 0, untied_second = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const double first = sign(pairs[i].first - pairs[j].first);
      const double second = sign(pairs[i].second - pairs[j].second);
      agreement += first * second;
      untied_first += first * first;
      untied_second += second * second;
    }
  }
  return agreement / std::sqrt(untied_first * untied_second);
}

// The expected greatest of ten distinct draws.
double best_of_ten(const std::vector<double>& ascending) {
  double sum = 0, none_yet = 1;
  for (int64_t left = std::ssize(ascending); left > 0; --left) {
    const double drawn = std::min(10.0 / left, 1.0);
    sum += none_yet * drawn * ascending[left - 1];
    none_yet *= 1 - drawn;
  }
  return sum;
}

double mean_of(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / std::ssize(values);
}

// The mean accuracy of the ten with the most of something.
double ten_greatest(std::vector<std::pair<double, double>> by_size) {
  std::ranges::sort(by_size, std::greater());
  std::vector<double> ten;
  for (size_t i = 0; i < std::min<size_t>(by_size.size(), 10); ++i)
    ten.push_back(by_size[i].second);
  return mean_of(ten);
}

struct Search {
  std::string folder;
  io::Json candidates;
};

// Prints a line about it, and returns its pick's accuracy.
double report_pick(const Bench& bench, const Search& search, const std::vector<double>& ascending) {
  std::vector<std::pair<double, double>> scored;
  for (const io::Json& each : search.candidates)
    scored.emplace_back(each.at("score").get<double>(), bench.accuracy_of(each.at("genotype")));
  const double pick = scored.at(0).second;
  std::cout << absl::StrFormat(
      "  %s: picks %s, %.2f%%; %d are better. The top score has %.2f%%. Tau %.2f over %d\n",
      search.folder, search.candidates[0].at("genotype").get<std::string>(), pick,
      ascending.end() - std::ranges::upper_bound(ascending, pick),
      std::ranges::max(scored, {}, &std::pair<double, double>::first).second, kendall_tau(scored),
      scored.size());
  return pick;
}

void report(const Bench& bench, double cap, const std::vector<Search>& searches) {
  std::vector<std::pair<double, double>> by_cost, by_parameters;
  std::vector<double> all, picks;
  std::map<int64_t, std::vector<double>> by_identities;
  for (const auto& [digits, row] : bench.table.items()) {
    if (row.at("flops").get<double>() > cap) continue;
    all.push_back(bench.accuracy_of(digits));
    by_cost.emplace_back(row.at("flops").get<double>(), all.back());
    by_parameters.emplace_back(row.at("params").get<double>(), all.back());
    by_identities[std::ranges::count(digits, '0')].push_back(all.back());
  }
  std::ranges::sort(all);
  std::cout << absl::StrFormat("\nUnder %gM multiply-adds, %d networks\n", cap / 1e6, all.size());
  for (const Search& search : searches) picks.push_back(report_pick(bench, search, all));
  const auto line = [](const char* name, double accuracy) {
    std::cout << absl::StrFormat("  %-24s %.2f\n", name, accuracy);
  };
  line("Median", (all[(all.size() - 1) / 2] + all[all.size() / 2]) / 2);
  line("The ten costliest", ten_greatest(by_cost));
  line("The ten most parameters", ten_greatest(by_parameters));
  if (bench.name == "macro") line("The deepest", mean_of(by_identities.begin()->second));
  line("Best of ten at random", best_of_ten(all));
  line("Mean of the picks", mean_of(picks));
  line("The top 1% starts at", all[all.size() * 99 / 100]);
  line("Best", all.back());
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& folders) {
    if (absl::GetFlag(FLAGS_table).empty()) throw std::invalid_argument("give --table");
    const io::Json table = io::read_json(app::user_path(absl::GetFlag(FLAGS_table)));
    const Bench bench = Bench::of(table);
    check_sizes(bench);
    std::map<double, std::vector<Search>> by_cap;
    for (const std::string& folder : folders) {
      const std::filesystem::path path = app::user_path(folder) / "candidates.json";
      const io::Json found = io::read_json(path);
      if (!found.contains("max_flops") || found.value("space", "") != bench.name)
        throw std::runtime_error(path.string() + ": it needs the table's space and --max_flops");
      by_cap[found["max_flops"].get<double>()].push_back({folder, found.at("candidates")});
    }
    for (const auto& [cap, searches] : by_cap) report(bench, cap, searches);
  });
}
