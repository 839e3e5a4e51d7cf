#include "tutti/nas/internal/jobs/search_job.h"

#include <absl/strings/str_format.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/jobs/methods.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/macro.h"

namespace tutti::nas::internal {
namespace {

constexpr int64_t kHalvingShards = 4;

// The default warm-up depends on the epochs, which a resumed search may change. So the checkpoint's
// takes its place.
void keep_recorded_warmup(SearchRecipe& recipe, const trainer::Run& run) {
  const std::optional<int64_t> recorded = run.recorded("--warmup_epochs", INT32_MAX);
  if (recipe.is_warmup_given) return;
  // At least one epoch must train the architecture.
  recipe.warmup_epochs =
      recorded.value_or(std::min(recipe.warmup_epochs, recipe.weights.epochs - 1));
  if (recipe.warmup_epochs < recipe.weights.epochs) return;
  throw std::invalid_argument(absl::StrFormat(
      "%s has a search with --warmup_epochs=%d, so no epoch would train the architecture: give "
      "at least %d as --epochs",
      run.options().out.string(), recipe.warmup_epochs, recipe.warmup_epochs + 1));
}

void take_cells(const Space& space, SearchRecipe& recipe) {
  const auto* cells = dynamic_cast<const CellSpace*>(&space);
  if (cells == nullptr)
    throw std::invalid_argument("a differentiable method needs DARTS's cells, a nas::CellSpace");
  recipe.space = cells->supernet_options().space;
  recipe.weights.shape = cells->supernet_options().shape;
  recipe.partial_channels = cells->supernet_options().partial_channels;
}

SearchResult search_macro(SearchJob job, ImageSet set, trainer::Run& run) {
  const MacroSpace space(task_of(set));
  // Without a cap, the pick would only be the largest network.
  if (!job.recipe.budget.is_capped() && trainer::recorded(run.options(), "--max_flops") != 0) {
    job.recipe.budget.max_flops = default_cap(space);
    LOG(INFO) << "No cap was given, so the budget is " << describe(job.recipe.budget)
              << " for an image. --max_flops and --max_latency_ms set another";
  }
  const auto save = [](const auto& folder, const Choices& pick) { save_genotype(folder, pick); };
  return search_space({.space = &space, .name = "macro", .save_pick = save}, std::move(set),
                      job.recipe, run, introduce_images(job.data));
}

SearchResult search_cells(const SearchJob& job, ImageSet set, trainer::Run& run) {
  const SearchRecipe& recipe = job.recipe;
  const CellSpace space({{recipe.space, recipe.weights.shape, recipe.partial_channels},
                         job.network,
                         set.pixels.size(1),
                         set.pixels.size(2)});
  const auto save = [&](const auto& folder, const Choices& pick) {
    save_genotype(folder, space.cells(pick));
  };
  const io::Json flags = recipe.plan();
  const io::Json plan = {{"--nodes", flags["--nodes"]},
                         {"--ops", flags["--ops"]},
                         {"--partial_channels", flags["--partial_channels"]},
                         {"supernet", shape_to_json(recipe.weights.shape)},
                         {"network", shape_to_json(job.network)}};
  return search_space({&space, "darts", plan, save}, std::move(set), recipe, run,
                      introduce_images(job.data));
}

}  // namespace

SearchResult search_space(const NamedSpace& space, ImageSet set, SearchRecipe recipe,
                          trainer::Run& run, const char* introduction) {
  if (recipe.is_differentiable()) {
    take_cells(*space.space, recipe);
    keep_recorded_warmup(recipe, run);
  }
  // Shuffling copies the images, and screening has no use for their order.
  if (recipe.method != Method::kScreen || recipe.weights.train_size < set.size())
    set = shuffled(set, run.options().seed, recipe.weights.train_size);
  Search search(space, set, recipe, run);
  LOG(INFO) << introduction << set.size() << ", in " << set.describe_classes();
  const auto method = recipe.is_differentiable()         ? search_by_gradients
                      : recipe.is_single_path()          ? search_by_single_paths
                      : recipe.method == Method::kScreen ? search_by_screening
                                                         : search_by_halving;
  std::vector<Candidate> ranked = method(search);
  return {std::move(ranked), run.folder(), recipe.budget};
}

trainer::RunOptions options_for(Method method, trainer::RunOptions options) {
  if (!trainer::will_resume(options) && !options.shards && method == Method::kHalving)
    options.shards = kHalvingShards;
  return options;
}

std::optional<Method> recorded_method(const trainer::RunOptions& options) {
  const io::Json name = trainer::recorded(options, "--method");
  if (!name.is_string()) return std::nullopt;
  if (name != kEitherSinglePath) return parse_method(name.get<std::string>());
  throw std::invalid_argument(options.out.string() +
                              " has a single-path search: give --method=random or evolution");
}

std::optional<SpaceName> recorded_space(const trainer::RunOptions& options) {
  if (trainer::recorded(options, "--method").is_null()) return std::nullopt;
  return trainer::recorded(options, "--space") == "macro" ? SpaceName::kMacro : SpaceName::kDarts;
}

SearchResult run_search(SearchJob job, const trainer::RunOptions& options) {
  trainer::Run run("nas-search", options_for(job.recipe.method, options));
  ImageSet set;
  job::on_every_rank(run.group(),
                     [&] { set = read_images(job.data, Part::kTrain, job.image_size); });
  for (Shape* shape : {&job.recipe.weights.shape, &job.network}) {
    shape->classes = std::ssize(set.classes);
    shape->input_channels = set.pixels.size(3);
  }
  return job.space == SpaceName::kMacro ? search_macro(job, std::move(set), run)
                                        : search_cells(job, std::move(set), run);
}

}  // namespace tutti::nas::internal
