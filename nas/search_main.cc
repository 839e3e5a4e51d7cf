#include <absl/flags/flag.h>
#include <absl/strings/ascii.h>

#include <cstdint>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/flags.h"
#include "tutti/nas/internal/jobs/flags.h"
#include "tutti/nas/internal/jobs/search_job.h"

ABSL_FLAG(std::string, method, "darts",
          "darts (first order), darts2 (second order), pcdarts, gumbel, or single-path training "
          "followed by random or evolution.");
ABSL_FLAG(int64_t, nodes, 4, "The nodes of a cell.");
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
          "For random and evolution: overrides how many genotypes are scored.");
ABSL_FLAG(std::optional<int64_t>, population, std::nullopt,
          "For random and evolution: overrides the genotypes in a generation.");

namespace {

namespace nas = tutti::nas::internal;
namespace app = tutti::app;
namespace trainer = tutti::trainer;

constexpr const char* kUsage =
    "Searches for a normal and a reduction cell, on any number of devices and processes.\n\n"
    "Usage: search [--data=FOLDER] [--method=NAME] [--out=DIR [--resume]] [--devices=SPEC]";

void read_space(tutti::nas::SearchSpace& space) {
  space.nodes = app::within("nodes", absl::GetFlag(FLAGS_nodes), 1, tutti::nas::kMostNodes);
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

void refuse_unused_flags(const nas::SearchRecipe& r) {
  const auto only_if = [](bool used, const auto&... flags) {
    const auto check = [&](const auto& flag) {
      if (used || !absl::GetFlag(flag)) return;
      throw std::invalid_argument(absl::StrCat("--method=", absl::GetFlag(FLAGS_method),
                                               " has no use for --",
                                               absl::GetFlagReflectionHandle(flag).Name()));
    };
    (check(flags), ...);
  };
  only_if(r.method == nas::Method::kGumbel, FLAGS_rollout, FLAGS_temperature);
  only_if(r.is_single_path(), FLAGS_candidates, FLAGS_population);
  only_if(!r.is_single_path(), FLAGS_edge_norms, FLAGS_arch_learning_rate, FLAGS_warmup_epochs);
}

nas::SearchRecipe recipe_from_flags() {
  using trainer::override_with;
  nas::SearchRecipe r =
      nas::search_preset(nas::preset_from_flags(), nas::parse_method(absl::GetFlag(FLAGS_method)));
  refuse_unused_flags(r);
  nas::override_from_flags(r.weights);
  read_space(r.space);
  r.edge_norms = absl::GetFlag(FLAGS_edge_norms).value_or(r.edge_norms);
  r.flops_penalty = app::within("flops_penalty", absl::GetFlag(FLAGS_flops_penalty), 0, 1000);
  // At least one epoch must train the architecture.
  r.warmup_epochs = std::min(r.warmup_epochs, r.weights.epochs - 1);
  override_with(FLAGS_warmup_epochs, 0, r.weights.epochs - 1, r.warmup_epochs);
  override_with(FLAGS_partial_channels, 1, 512, r.partial_channels);
  override_with(FLAGS_arch_learning_rate, 0, 10, r.arch_learning_rate);
  override_with(FLAGS_rollout, 1, 100000, r.rollout);
  override_with(FLAGS_temperature, 0.01, 1000, r.temperature);
  override_with(FLAGS_candidates, 1, 1000000, r.candidates);
  override_with(FLAGS_population, 1, 10000, r.population);
  return r;
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& arguments) {
    app::refuse_arguments(arguments);
    const nas::SearchJob job{nas::data_from_flags(), nas::image_size_from_flags(),
                             recipe_from_flags(), absl::GetFlag(FLAGS_warmup_epochs).has_value()};
    const trainer::RunOptions options = trainer::run_options_from_flags();
    const auto [genotype, folder] = nas::run_search(job, options);
    if (options.group.rank() != 0) return;
    std::cout << to_darts_text(genotype) << "\nTo train it:\n  " << app::command_for("nas", "train")
              << " --genotype=" << app::shell_word(folder / "genotype.json")
              << nas::flags_for_training() << '\n';
  });
}
