// Scores searches of the macro space against the true accuracies of NAS-Bench-Macro.

#include <absl/flags/flag.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/app/program.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/nas/macro.h"

ABSL_FLAG(std::string, table, "", "NAS-Bench-Macro's nas-bench-macro_cifar10.json.");

namespace {

namespace app = tutti::app;
namespace io = tutti::io;
namespace nas = tutti::nas;

constexpr const char* kUsage =
    "Checks the sizes of the macro space's networks against the table, and scores the picks of "
    "searches under --max_flops.\n\nUsage: score --table=FILE [SEARCH_FOLDER...]";

// Building every network would take a minute, so most are counted by their layers.
void check_sizes(const io::Json& table) {
  const nas::MacroSpace space;
  std::map<std::string, int64_t> by_layer;
  for (int64_t number = 0; const auto& [digits, row] : table.items()) {
    const nas::Choices choices = nas::parse_macro_genotype(digits);
    const std::vector<nas::Layer> layers = space.layers(choices);
    int64_t parameters = 0;
    for (const nas::Layer& layer : layers) {
      if (!by_layer.contains(layer.name))
        by_layer[layer.name] = io::count_parameters(*layer.make());
      parameters += by_layer[layer.name];
    }
    const bool whole_differs =
        number++ % 41 == 0 && io::count_parameters(*nas::MacroNetwork(choices)) != parameters;
    if (whole_differs || parameters != row.at("params") || multiply_adds(layers) != row.at("flops"))
      throw std::runtime_error("the size of " + digits + " differs from the table's");
  }
  std::cout << "Parameters and multiply-adds equal the table's for " << table.size()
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

double accuracy_of(const io::Json& table, const io::Json& candidate) {
  return table.at(candidate.at("genotype").get<std::string>()).at("mean_acc").get<double>();
}

struct Search {
  std::string folder;
  io::Json candidates;
};

void report(const io::Json& table, double cap, const std::vector<Search>& searches) {
  std::vector<std::pair<double, double>> by_cost;
  std::vector<double> all;
  std::map<int64_t, std::vector<double>> by_identities;
  for (const auto& [digits, row] : table.items()) {
    if (row.at("flops").get<double>() > cap) continue;
    all.push_back(row.at("mean_acc").get<double>());
    by_cost.emplace_back(row.at("flops").get<double>(), all.back());
    by_identities[std::ranges::count(digits, '0')].push_back(all.back());
  }
  const std::vector<double>& deepest = by_identities.begin()->second;
  std::ranges::sort(all);
  std::ranges::sort(by_cost, std::greater());
  by_cost.resize(std::min<size_t>(by_cost.size(), 10));
  double costliest = 0;
  for (const auto& [flops, accuracy] : by_cost) costliest += accuracy / std::ssize(by_cost);

  std::cout << absl::StrFormat("\nUnder %gM multiply-adds, %d networks\n", cap / 1e6, all.size());
  double mean = 0;
  for (const auto& [folder, candidates] : searches) {
    std::vector<std::pair<double, double>> scored;
    for (const io::Json& each : candidates)
      scored.emplace_back(each.at("score").get<double>(), accuracy_of(table, each));
    const double pick = scored.at(0).second;
    mean += pick / std::ssize(searches);
    std::cout << absl::StrFormat(
        "  %s: picks %s, %.2f%%; %d are better. Without training %.2f%%. Tau %.2f over %d\n",
        folder, candidates[0].at("genotype").get<std::string>(), pick,
        all.end() - std::ranges::upper_bound(all, pick),
        std::ranges::max(scored, {}, &std::pair<double, double>::first).second, kendall_tau(scored),
        scored.size());
  }
  for (const auto& [name, accuracy] :
       {std::pair("Median", (all[(all.size() - 1) / 2] + all[all.size() / 2]) / 2),
        {"The ten costliest", costliest},
        {"The deepest", std::reduce(deepest.begin(), deepest.end()) / std::ssize(deepest)},
        {"Best of ten at random", best_of_ten(all)},
        {"Mean of the picks", mean},
        {"The top 1% starts at", all[all.size() * 99 / 100]},
        {"Best", all.back()}}) {
    std::cout << absl::StrFormat("  %-22s %.2f\n", name, accuracy);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& folders) {
    if (absl::GetFlag(FLAGS_table).empty()) throw std::invalid_argument("give --table");
    const io::Json table = io::read_json(app::user_path(absl::GetFlag(FLAGS_table)));
    check_sizes(table);
    std::map<double, std::vector<Search>> by_cap;
    for (const std::string& folder : folders) {
      const std::filesystem::path path = app::user_path(folder) / "candidates.json";
      const io::Json found = io::read_json(path);
      if (!found.contains("max_flops") || found.value("space", "") != "macro")
        throw std::runtime_error(path.string() + ": it needs --space=macro and --max_flops");
      by_cap[found["max_flops"].get<double>()].push_back({folder, found.at("candidates")});
    }
    for (const auto& [cap, searches] : by_cap) report(table, cap, searches);
  });
}
