#include <absl/flags/flag.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "tutti/internal/app/program.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/trainer/flags.h"
#include "tutti/kernels/stock.h"
#include "tutti/nas/internal/formats/macro_files.h"
#include "tutti/nas/internal/jobs/flags.h"
#include "tutti/nas/internal/jobs/train_job.h"

ABSL_FLAG(std::string, genotype, "darts_v2",
          "A genotype.json or the search's folder; a Genotype(...) as DARTS prints it, given here "
          "or in a file; darts_v2; the eight digits of a macro network; or random:SEED, which "
          "keeps to the budget.");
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

using nas::internal::SpaceName;
using AnyGenotype = std::variant<nas::Genotype, nas::Choices>;

AnyGenotype parse_any(const std::string& text) {
  // What a search of the macro space prints starts with the pick.
  const std::string first(absl::StripAsciiWhitespace(text.substr(0, text.find('\n'))));
  if (first.size() == 8 && std::ranges::all_of(first, absl::ascii_isdigit))
    return nas::parse_macro_genotype(first);
  if (nas::internal::is_macro_genotype(text)) return nas::parse_macro_genotype(text);
  return nas::parse_genotype(text);
}

AnyGenotype read_any(const std::string& text) {
  if (absl::EqualsIgnoreCase(text, "darts_v2")) return nas::darts_v2();
  const std::filesystem::path path = app::user_path(text);
  // A folder may have a number for its name.
  const bool exists = !absl::StrContains(text, "Genotype(") && std::filesystem::exists(path);
  if (!exists) {
    if (text.empty()) throw std::invalid_argument("it is empty");
    if (absl::StrContains(text, "Genotype(") || nas::internal::is_macro_genotype(text))
      return parse_any(text);
    throw std::invalid_argument(path.string() +
                                " does not exist. Give a file, a search's folder, a "
                                "Genotype(...), eight digits, darts_v2 or random:SEED");
  }
  const std::filesystem::path file =
      std::filesystem::is_directory(path) ? path / "genotype.json" : path;
  try {
    return parse_any(tutti::io::read_file(file, 16 << 20));
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(file.string() + ": " + error.what());
  }
}

// Returns the genotype's space.
SpaceName set_genotype(nas::internal::TrainJob& job) {
  const std::string text = absl::GetFlag(FLAGS_genotype);
  const std::optional<SpaceName> stated = nas::internal::space_from_flags();
  try {
    if (text.starts_with("random:")) {
      if (!absl::SimpleAtoi(text.substr(7), &job.random_seed.emplace()))
        throw std::invalid_argument("give a seed, as in random:1");
      if (stated == SpaceName::kMacro) job.genotype = nas::Choices();
    } else {
      job.genotype = read_any(text);
    }
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::string("--genotype: ") + error.what());
  }
  const bool macro = std::holds_alternative<nas::Choices>(job.genotype);
  const SpaceName space = macro ? SpaceName::kMacro : SpaceName::kDarts;
  if (stated.value_or(space) == space) return space;
  throw std::invalid_argument(macro ? "--genotype is of the macro space: leave out --space=darts"
                                    : "--space=macro needs a --genotype of that space: a search's "
                                      "folder, eight digits or random:SEED");
}

// A checkpoint that `adamw` trained may call that preset `small`, as release f63e42c did.
std::string preset_for(SpaceName space, const trainer::RunOptions& options) {
  std::string name = nas::internal::preset_from_flags();
  if (space != SpaceName::kMacro || name != "small") return name;
  const auto adamw = nas::internal::train_preset("adamw", space).weights.plan();
  return trainer::recorded(options, "--preset") == adamw["--preset"] ? "adamw" : name;
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_main(argc, argv, kUsage, [](const std::vector<std::string>& arguments) {
    using namespace nas::internal;  // NOLINT(google-build-using-namespace)
    app::refuse_arguments(arguments);
    TrainJob job{.data = data_from_flags(),
                 .image_size = image_size_from_flags(),
                 .budget = budget_from_flags()};
    const SpaceName space = set_genotype(job);
    const trainer::RunOptions options = trainer::run_options_from_flags();
    job.recipe = train_preset(preset_for(space, options), space);
    override_from_flags(job.recipe.weights, space);
    refuse_unless(space == SpaceName::kDarts, "--space=macro", FLAGS_drop_path,
                  FLAGS_auxiliary_weight);
    if (space == SpaceName::kMacro) tutti::kernels::accelerate_stock_layers();
    trainer::override_with(FLAGS_drop_path, 0, 0.9, job.recipe.drop_path);
    trainer::override_with(FLAGS_auxiliary_weight, 0, 10, job.recipe.auxiliary_weight);
    const double accuracy = run_training(job, options);
    if (options.group.rank() == 0)
      std::cout << absl::StrFormat("Test accuracy: %.2f%%\n", accuracy);
  });
}
