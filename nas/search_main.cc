#include <absl/flags/flag.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/flags.h"
#include "tutti/kernels/stock.h"
#include "tutti/nas/internal/jobs/candidate_files.h"
#include "tutti/nas/internal/jobs/flags.h"
#include "tutti/nas/internal/jobs/search_job.h"

ABSL_FLAG(std::string, method, "",
          "screen, the default, trains nothing. halving then trains the best, and is the default "
          "with a flag for training. random and evolution train single paths. DARTS's space also "
          "has darts (its default without a cap), darts2 (second order), pcdarts and gumbel.");
ABSL_FLAG(std::optional<int64_t>, nodes, std::nullopt, "The nodes of a cell, 4 by default.");
ABSL_FLAG(std::vector<std::string>, ops, {},
          "The operations to choose from, with commas. By default none, max_pool_3x3, "
          "avg_pool_3x3, skip_connect, sep_conv_3x3, sep_conv_5x5, dil_conv_3x3 and dil_conv_5x5.");
ABSL_FLAG(std::optional<int64_t>, partial_channels, std::nullopt,
          "One in this many channels goes through the operations. 4 for pcdarts, and otherwise 1.");
ABSL_FLAG(std::optional<bool>, edge_norms, std::nullopt,
          "true also learns a weight for each edge, as pcdarts does.");
ABSL_FLAG(std::optional<double>, arch_learning_rate, std::nullopt,
          "Overrides the architecture's rate.");
ABSL_FLAG(
    std::optional<int64_t>, warmup_epochs, std::nullopt,
    "Overrides the first epochs, which train only the weights. A resumed search keeps its number.");
ABSL_FLAG(double, flops_penalty, 0,
          "What the costliest architecture adds to the loss, or takes from an accuracy of 1. "
          "Cheaper ones pay their share.");
ABSL_FLAG(std::optional<int64_t>, rollout, std::nullopt,
          "For gumbel: the architectures drawn for one batch, 4 by default.");
ABSL_FLAG(std::optional<double>, temperature, std::nullopt,
          "For gumbel: it starts at this, 2 by default, and falls to a tenth.");
ABSL_FLAG(std::optional<int64_t>, candidates, std::nullopt,
          "For screen, halving, random and evolution: overrides how many genotypes are scored.");
ABSL_FLAG(std::optional<int64_t>, population, std::nullopt,
          "For random and evolution: overrides the genotypes in a generation.");
ABSL_FLAG(std::optional<int64_t>, finalists, std::nullopt,
          "For halving: overrides how many of the candidates are trained.");

namespace {

namespace nas = tutti::nas::internal;
namespace app = tutti::app;
namespace trainer = tutti::trainer;

constexpr size_t kRunnersUp = 4;
constexpr const char* kUsage =
    "Searches for an image classifier that fits a budget, on any number of devices and "
    "processes.\n\n"
    "Usage: search [--data=FOLDER] [--max_flops=N] [--max_latency_ms=MS]\n"
    "              [--space=NAME] [--method=NAME] [--out=DIR [--resume]] [--devices=SPEC]";

void read_space(tutti::nas::SearchSpace& space) {
  trainer::override_with(FLAGS_nodes, 1, tutti::nas::kMostNodes, space.nodes);
  if (absl::GetFlag(FLAGS_ops).empty()) return;
  space.ops.clear();
  try {
    for (const std::string& name : absl::GetFlag(FLAGS_ops))
      space.ops.push_back(tutti::nas::parse_op(absl::StripAsciiWhitespace(name)));
    space.check();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::string("--ops: ") + error.what());
  }
}

nas::SpaceName space_for(const std::optional<nas::Method>& method,
                         const trainer::RunOptions& options) {
  if (const auto given = nas::space_from_flags()) return *given;
  const bool needs_cells = (method && nas::SearchRecipe{.method = *method}.is_differentiable()) ||
                           nas::flags_shape_cells() || !absl::GetFlag(FLAGS_ops).empty() ||
                           nas::any_given(FLAGS_nodes, FLAGS_partial_channels, FLAGS_edge_norms,
                                          FLAGS_arch_learning_rate, FLAGS_warmup_epochs);
  return nas::recorded_space(options).value_or(needs_cells ? nas::SpaceName::kDarts
                                                           : nas::SpaceName::kMacro);
}

nas::Method default_method(nas::SpaceName space) {
  if (nas::any_given(FLAGS_finalists)) return nas::Method::kHalving;
  if (space == nas::SpaceName::kDarts && !nas::budget_from_flags().is_capped())
    return nas::Method::kDarts;
  return nas::given_training_flag().empty() ? nas::Method::kScreen : nas::Method::kHalving;
}

void refuse_unused_flags(const nas::SearchRecipe& r, nas::SpaceName space) {
  using nas::refuse_unless;
  const std::string user = "--method=" + std::string(nas::name_of(r.method)) +
                           (absl::GetFlag(FLAGS_method).empty() ? ", the default here," : "");
  if (space == nas::SpaceName::kMacro) {
    if (r.is_differentiable()) throw std::invalid_argument(user + " needs --space=darts");
    if (!absl::GetFlag(FLAGS_ops).empty())
      throw std::invalid_argument("--space=macro has no use for --ops");
    refuse_unless(false, "--space=macro", FLAGS_nodes, FLAGS_partial_channels);
  }
  if (r.method == nas::Method::kScreen) nas::refuse_flag(user, nas::given_training_flag());
  refuse_unless(r.method == nas::Method::kGumbel, user, FLAGS_rollout, FLAGS_temperature);
  refuse_unless(!r.is_differentiable(), user, FLAGS_candidates);
  refuse_unless(r.is_single_path(), user, FLAGS_population);
  refuse_unless(r.method == nas::Method::kHalving, user, FLAGS_finalists);
  refuse_unless(r.is_differentiable(), user, FLAGS_edge_norms, FLAGS_arch_learning_rate,
                FLAGS_warmup_epochs);
  if (r.screens() && absl::GetFlag(FLAGS_flops_penalty) != 0)
    throw std::invalid_argument(
        user + " has no use for --flops_penalty: give --max_flops, or another --method");
}

nas::SearchRecipe recipe_from_flags(nas::SpaceName space, nas::Method method) {
  using trainer::override_with;
  nas::SearchRecipe r = nas::search_preset(nas::preset_from_flags(), method);
  refuse_unused_flags(r, space);
  r.budget = nas::budget_from_flags();
  nas::override_from_flags(r.weights, space);
  read_space(r.space);
  r.edge_norms = absl::GetFlag(FLAGS_edge_norms).value_or(r.edge_norms);
  r.flops_penalty = app::within("flops_penalty", absl::GetFlag(FLAGS_flops_penalty), 0, 1000);
  r.is_warmup_given = nas::any_given(FLAGS_warmup_epochs);
  override_with(FLAGS_warmup_epochs, 0, r.weights.epochs - 1, r.warmup_epochs);
  override_with(FLAGS_partial_channels, 1, 512, r.partial_channels);
  override_with(FLAGS_arch_learning_rate, 0, 10, r.arch_learning_rate);
  override_with(FLAGS_rollout, 1, 100000, r.rollout);
  override_with(FLAGS_temperature, 0.01, 1000, r.temperature);
  override_with(FLAGS_candidates, 1, 1000000, r.candidates);
  override_with(FLAGS_population, 1, 10000, r.population);
  override_with(FLAGS_finalists, 1, 10000, r.finalists);
  return r;
}

nas::SearchJob job_from_flags(const trainer::RunOptions& options) {
  const std::string name = absl::GetFlag(FLAGS_method);
  const auto method = name.empty() ? nas::recorded_method(options) : nas::parse_method(name);
  const nas::SpaceName space = space_for(method, options);
  nas::SearchJob job{nas::data_from_flags(), nas::image_size_from_flags(),
                     recipe_from_flags(space, method.value_or(default_method(space))), space,
                     nas::train_preset(nas::preset_from_flags()).weights.shape};
  if (job.recipe.budget.is_capped()) nas::override_shape_from_flags(job.network, space);
  return job;
}

void print(const nas::SearchResult& result) {
  const auto& [ranked, folder, budget] = result;
  std::cout << ranked[0].genotype << "\nIt takes " << nas::cost_of(ranked[0]).describe()
            << " for an image"
            << (budget.is_capped() ? ", of a budget of " + nas::describe(budget) : "") << ".\n";
  for (size_t i = 1; i < std::min(ranked.size(), kRunnersUp + 1) &&
                     (ranked[i].epochs > 0) == (ranked[0].epochs > 0);
       ++i) {
    // As comments, because //nas:train takes the last other genotype of a log.
    std::cout << (i == 1 ? "# Runners-up:\n" : "") << "#   " << ranked[i].genotype << "  "
              << nas::cost_of(ranked[i]).describe() << '\n';
  }
  std::cout << "To train it:\n  " << app::command_for("nas", "train")
            << " --genotype=" << app::shell_word(folder / "genotype.json")
            << nas::flags_for_training() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& arguments) {
    app::refuse_arguments(arguments);
    const trainer::RunOptions options = trainer::run_options_from_flags();
    const nas::SearchJob job = job_from_flags(options);
    if (job.space == nas::SpaceName::kMacro) tutti::kernels::accelerate_stock_layers();
    const nas::SearchResult result = nas::run_search(job, options);
    if (options.group.rank() == 0) print(result);
  });
}
