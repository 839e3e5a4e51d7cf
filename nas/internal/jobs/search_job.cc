#include "tutti/nas/internal/jobs/search_job.h"

#include <ATen/Functions.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/trainer/random.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/jobs/candidate_files.h"
#include "tutti/nas/internal/jobs/halving_job.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/search/cell_budget.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/internal/search/searcher.h"
#include "tutti/nas/internal/search/selection.h"
#include "tutti/nas/macro.h"

namespace tutti::nas::internal {
namespace {

constexpr int64_t kValidationImages = 1000;
constexpr int64_t kCalibrationImages = 256;
constexpr int64_t kMostWarmupEpochs = 1'000'000'000;

// [2, edges, ops], to five places.
io::Json op_weights_of(const Architecture& architecture) {
  const at::Tensor both =
      at::stack({architecture.normal.op_weights, architecture.reduce.op_weights})
          .detach()
          .cpu()
          .to(at::kDouble);
  const at::Tensor rounded = both.round(5);
  io::Json cells = io::Json::array();
  for (const at::Tensor& cell : rounded.unbind()) {
    io::Json& edges = cells.emplace_back();
    for (const at::Tensor& edge : cell.unbind())
      edges.push_back(std::vector(edge.data_ptr<double>(), edge.data_ptr<double>() + edge.numel()));
  }
  return cells;
}

// The default warm-up depends on the epochs, which a resumed search may change. So the checkpoint's
// takes its place.
void keep_recorded_warmup(SearchJob& job, const trainer::Run& run,
                          const trainer::RunOptions& options) {
  SearchRecipe& recipe = job.recipe;
  const std::optional<int64_t> recorded = run.recorded("--warmup_epochs", kMostWarmupEpochs);
  job::on_every_rank(run.group(), [&] {
    if (!recorded || job.is_warmup_given || recipe.is_single_path()) return;
    recipe.warmup_epochs = *recorded;
    if (recipe.warmup_epochs < recipe.weights.epochs) return;
    throw std::invalid_argument(absl::StrFormat(
        "%s has a search with --warmup_epochs=%d, so no epoch would train the architecture: give "
        "at least %d as --epochs",
        options.out.string(), recipe.warmup_epochs, recipe.warmup_epochs + 1));
  });
}

const char* introduce_images(const SearchJob& job) {
  return job.data.empty() ? "No --data was given, so the images are generated shapes: "
                          : "Images: ";
}

CellSpaceOptions cell_space_of(const SearchJob& job, const ImageTask& task) {
  return {{job.recipe.space, job.recipe.weights.shape, job.recipe.partial_channels},
          job.network,
          task.height,
          task.width};
}

class SearchTask : public trainer::Task {
 public:
  SearchTask(Searcher& searcher, const Feed& training, const Feed& valid,
             const SearchRecipe& recipe, const trainer::RunOptions& options, CellBudget& budget)
      : searcher_(searcher),
        training_(training),
        valid_(valid),
        recipe_(recipe),
        options_(options),
        budget_(budget) {}

  io::Json plan() const override {
    io::Json plan = recipe_.plan();
    plan["--data"] = training_.checksum() + " and " + valid_.checksum();
    return plan;
  }

  void add_to(train::Checkpoints& checkpoints) override { searcher_.add_to(checkpoints); }

  int64_t begin_epoch(int64_t epoch) override {
    batches_ = training_.batches(recipe_.weights.batch_size, options_.seed, epoch);
    valid_batches_ = valid_.batches(recipe_.weights.batch_size, ~options_.seed, epoch);
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    const Augmentation& augmentation = recipe_.weights.augmentation;
    const double rate = recipe_.weights.schedule.at(step.progress);
    const Batch batch =
        training_.take(batches_[step.index], augmentation, options_.seed, 2 * step.number);
    if (recipe_.is_single_path()) return searcher_.train_path(batch, path(step.number), rate);
    const auto draw = [&] {
      if (recipe_.method != Method::kGumbel) return Noise();
      return Noise::draw(recipe_.space, recipe_.rollout,
                         recipe_.temperature * std::pow(0.1, step.progress));
    };
    if (step.epoch > recipe_.warmup_epochs) {
      const Batch valid = valid_.take(valid_batches_[step.index % valid_batches_.size()],
                                      augmentation, options_.seed, 2 * step.number + 1);
      searcher_.train_logits(recipe_.method == Method::kDarts2
                                 ? searcher_.second_order_gradient(batch, valid, draw(), rate)
                                 : searcher_.first_order_gradient(valid, draw()));
    }
    return searcher_.train_weights(batch, draw(), rate);
  }

  io::Json validate() override {
    if (recipe_.is_single_path()) {
      const std::vector<double> scores = score({path(0), path(1)});
      return {{"valid_accuracy", (scores[0] + scores[1]) / 2}};
    }
    const auto held = searcher_.hold_for_inference();
    const auto classify = [&](const at::Tensor& images) { return searcher_.classify(images); };
    return {{"valid_accuracy", accuracy(valid_, kValidationImages, options_.group, classify)},
            {"genotype", to_darts_text(derived())},
            {"op_weights", op_weights_of(searcher_.model()->controller->forward())}};
  }

  void save(const std::filesystem::path& folder, const io::Json& history) override {
    const io::Json plan = recipe_.plan();
    const io::Json config = {{"shape", shape_to_json(recipe_.weights.shape)},
                             {"images", training_.describe()},
                             {"nodes", recipe_.space.nodes},
                             {"ops", plan["--ops"]},
                             {"partial_channels", recipe_.partial_channels},
                             {"edge_norms", recipe_.edge_norms}};
    io::save_model(folder, kSearchFormat, config, io::state_of(*searcher_.model()));
    if (history.empty()) return;
    io::write_file(folder / "curves.svg", {draw_curves(history, "Validation accuracy (%)")});
    if (recipe_.is_single_path()) return;
    // Fitting it to a budget involves every rank, so that is left to finish().
    if (!recipe_.budget.is_capped()) save_genotype(folder, derived());
    io::write_file(folder / "op_weights.svg", {draw_op_weights(recipe_.space, history, "Epoch")});
  }

  Genotype derived() const {
    return derive(recipe_.space, searcher_.model()->controller->forward());
  }

  // After differentiable training.
  Genotype finish(const std::filesystem::path& folder) const {
    if (!recipe_.budget.is_capped()) return derived();
    const Genotype fitting = budget_.fit(searcher_.model()->controller->forward());
    job::on_first_rank(options_.group, [&] { save_genotype(folder, fitting); });
    return fitting;
  }

  // After single-path training.
  Genotype select(const std::filesystem::path& folder) const {
    std::function<Genotype(const Genotype&)> repair;
    if (recipe_.budget.is_capped())
      repair = [&](const Genotype& wanted) { return budget_.fit(one_hot(recipe_.space, wanted)); };
    const auto fitness = [&](const std::vector<Genotype>& candidates) {
      std::vector<double> scores = score(candidates);
      const at::Tensor image = valid_.first(1).images;
      for (size_t i = 0; i < scores.size(); ++i) {
        scores[i] -= 100 * recipe_.flops_penalty *
                     searcher_.cost(one_hot(recipe_.space, candidates[i]), image, /*discrete=*/true)
                         .item<double>();
      }
      LOG(INFO) << absl::StrFormat("Scored %d candidates; the best of them has %.2f", scores.size(),
                                   std::ranges::max(scores));
      return scores;
    };
    const auto generations = select_genotype(recipe_, options_.seed, fitness, repair);
    io::Json records;
    for (const std::vector<Scored>& best : generations)
      records.push_back({{"op_weights", op_weights_of(shares(best))}});
    job::on_first_rank(options_.group, [&] {
      save_genotype(folder, generations.back()[0].genotype);
      io::write_file(folder / "op_weights.svg",
                     {draw_op_weights(recipe_.space, records, "Generation")});
    });
    return generations.back()[0].genotype;
  }

 private:
  // One for all replicas and ranks.
  Genotype path(int64_t step) const {
    return random_genotype(
        recipe_.space, trainer::random_stream(options_.seed, trainer::Purpose::kSearch, step)());
  }

  std::vector<double> score(const std::vector<Genotype>& candidates) const {
    return searcher_.score(candidates, training_.first(kCalibrationImages),
                           valid_.first(kValidationImages));
  }

  // How many of the candidates have each operation on each edge.
  Architecture shares(const std::vector<Scored>& candidates) const {
    std::vector<at::Tensor> normal, reduce;
    for (const Scored& candidate : candidates) {
      const Architecture chosen = one_hot(recipe_.space, candidate.genotype);
      normal.push_back(chosen.normal.op_weights);
      reduce.push_back(chosen.reduce.op_weights);
    }
    return {{at::stack(normal).mean(0)}, {at::stack(reduce).mean(0)}};
  }

  Searcher& searcher_;
  const Feed& training_;
  const Feed& valid_;
  const SearchRecipe& recipe_;
  const trainer::RunOptions& options_;
  CellBudget& budget_;
  std::vector<std::vector<int64_t>> batches_;
  std::vector<std::vector<int64_t>> valid_batches_;
};

std::vector<Candidate> halve(const SearchJob& job, const ImageSet& set, trainer::Run& run) {
  const ImageTask task = task_of(set);
  if (job.space == SpaceName::kMacro) {
    const MacroSpace space(task);
    const auto save = [](const auto& folder, const Choices& pick) { save_genotype(folder, pick); };
    return run_halving({.space = &space, .name = "macro", .save_pick = save}, set, job.recipe, run,
                       introduce_images(job));
  }
  const CellSpace space(cell_space_of(job, task));
  const auto save = [&](const auto& folder, const Choices& pick) {
    save_genotype(folder, space.cells(pick));
  };
  const io::Json flags = job.recipe.plan();
  const io::Json plan = {{"--nodes", flags["--nodes"]},
                         {"--ops", flags["--ops"]},
                         {"--partial_channels", flags["--partial_channels"]},
                         {"supernet", shape_to_json(job.recipe.weights.shape)},
                         {"network", shape_to_json(job.network)}};
  return run_halving({&space, "darts", plan, save}, set, job.recipe, run, introduce_images(job));
}

// Half of the training images train the weights, and the others judge the architecture.
Candidate search_cells(const SearchJob& job, const ImageSet& set, trainer::Run& run) {
  const trainer::RunOptions& options = run.options();
  const c10::Device device = run.placement().devices[0];
  CellBudget budget(cell_space_of(job, task_of(set)), job.recipe.budget,
                    stopwatch_on(device, run.group()));
  const Scaling scaling = Scaling::of(set);
  const auto half = [&](int64_t which) {
    return Feed({set.pixels.tensor_split(2)[which], set.labels.tensor_split(2)[which], set.classes},
                scaling, run.group(), run.shards());
  };
  const Feed training = half(0), valid = half(1);

  Searcher searcher(
      job.recipe, run.placement(),
      {.parallel = {.group = run.group(), .shards = run.shards()}, .precision = options.precision});
  LOG(INFO) << introduce_images(job) << training.set().size() << " for the weights and "
            << valid.set().size() << " for the architecture, in " << set.describe_classes();
  run.log_devices(searcher.devices());
  LOG(INFO) << "Model: a supernet with " << io::count_parameters(*searcher.model()->supernet)
            << " parameters";
  SearchTask task(searcher, training, valid, job.recipe, options, budget);
  run.train(task, job.recipe.weights.epochs);
  const std::filesystem::path& folder = run.folder();
  const Genotype pick = job.recipe.is_single_path() ? task.select(folder) : task.finish(folder);
  const Choices choices = budget.space().choices(pick);
  const Cost cost = budget.meter().measure(choices);
  job::on_first_rank(run.group(), [&] { save_latencies(folder, budget.meter(), device); });
  return {choices, to_darts_text(pick), static_cast<int64_t>(cost.flops), cost.latency_ms};
}

}  // namespace

SearchResult run_search(SearchJob job, const trainer::RunOptions& options) {
  const bool halving = job.recipe.method == Method::kHalving;
  trainer::Run run("nas-search", halving ? with_default_shards(options) : options);
  if (!halving) keep_recorded_warmup(job, run, options);
  ImageSet set;
  job::on_every_rank(run.group(),
                     [&] { set = read_images(job.data, Part::kTrain, job.image_size); });
  for (Shape* shape : {&job.recipe.weights.shape, &job.network}) {
    shape->classes = std::ssize(set.classes);
    shape->input_channels = set.pixels.size(3);
  }
  set = shuffled(set, options.seed, job.recipe.weights.train_size);
  const std::vector<Candidate> ranked =
      halving ? halve(job, set, run) : std::vector{search_cells(job, set, run)};
  return {ranked, run.folder()};
}

}  // namespace tutti::nas::internal
