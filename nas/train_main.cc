#include <absl/flags/flag.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/internal/app/program.h"
#include "tutti/internal/trainer/flags.h"
#include "tutti/nas/internal/jobs/flags.h"
#include "tutti/nas/internal/jobs/train_job.h"

ABSL_FLAG(std::string, genotype, "darts_v2",
          "A genotype.json or the search's folder; a Genotype(...) as DARTS prints it, given here "
          "or in a file; darts_v2; or random:SEED.");
ABSL_FLAG(std::optional<double>, drop_path, std::nullopt,
          "Overrides the probability that drop path reaches at the end; 0 turns it off.");
ABSL_FLAG(std::optional<double>, auxiliary_weight, std::nullopt,
          "Overrides the weight of the auxiliary head's loss; 0 leaves the head out.");

namespace {

namespace nas = tutti::nas;
namespace app = tutti::app;
namespace trainer = tutti::trainer;

constexpr const char* kUsage =
    "Trains the network of a genotype from scratch, on any number of devices and processes.\n\n"
    "Usage: train [--genotype=FILE] [--data=FOLDER] [--out=DIR [--resume]] [--devices=SPEC]";

nas::Genotype genotype_from_flags() {
  const std::string text = absl::GetFlag(FLAGS_genotype);
  if (absl::EqualsIgnoreCase(text, "darts_v2")) return nas::darts_v2();
  try {
    if (text.empty()) throw std::invalid_argument("it is empty");
    if (absl::StrContains(text, "Genotype(")) return nas::parse_genotype(text);
    if (text.starts_with("random:")) {
      uint64_t seed = 0;
      if (!absl::SimpleAtoi(text.substr(7), &seed))
        throw std::invalid_argument("give a seed, as in random:1");
      return nas::random_genotype({}, seed);
    }
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::string("--genotype: ") + error.what());
  }
  const std::filesystem::path path = app::user_path(text);
  if (!std::filesystem::exists(path)) {
    throw std::invalid_argument("--genotype: " + path.string() +
                                " does not exist. Give a file, a search's folder, a "
                                "Genotype(...), darts_v2 or random:SEED");
  }
  return nas::read_genotype(std::filesystem::is_directory(path) ? path / "genotype.json" : path);
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& arguments) {
    using namespace nas::internal;  // NOLINT(google-build-using-namespace)
    app::refuse_arguments(arguments);
    TrainJob job{data_from_flags(), image_size_from_flags(), genotype_from_flags(),
                 train_preset(preset_from_flags())};
    override_from_flags(job.recipe.weights);
    trainer::override_with(FLAGS_drop_path, 0, 0.9, job.recipe.drop_path);
    trainer::override_with(FLAGS_auxiliary_weight, 0, 10, job.recipe.auxiliary_weight);
    const trainer::RunOptions options = trainer::run_options_from_flags();
    const double accuracy = run_training(job, options);
    if (options.group.rank() == 0)
      std::cout << absl::StrFormat("Test accuracy: %.2f%%\n", accuracy);
  });
}
