#include "tutti/nas/internal/jobs/halving_job.h"

#include <ATen/Functions.h>
#include <absl/strings/str_format.h>
#include <c10/core/GradMode.h>
#include <torch/utils.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "tutti/dp/data_parallel.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/app/progress.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/nas/internal/formats/macro_files.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/jobs/candidate_files.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/jobs/time_left.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/internal/search/fitting.h"
#include "tutti/nas/internal/search/screening.h"
#include "tutti/nas/internal/search/standings.h"

namespace tutti::nas::internal {
namespace {

using SharedNet = std::shared_ptr<SharedWeights>;

constexpr int64_t kDefaultShards = 4;
constexpr int64_t kScreeningImages = 8;
// A fifth of the images, up to this many, judge the finalists.
constexpr int64_t kMostHeldOut = 1000;

// With few images, an epoch goes through them again until each finalist has had this many steps.
constexpr size_t kFewestTurns = 4;

// Of even sizes, since BatchNorm would judge a last batch of a few images badly.
std::vector<std::vector<int64_t>> even_batches(int64_t images, int64_t batch_size) {
  std::vector<std::vector<int64_t>> batches(std::max<int64_t>(images / batch_size, 1));
  for (int64_t i = 0; i < images; ++i) batches[i % batches.size()].push_back(i);
  return batches;
}

// For TimeLeft: from the start of an epoch to the end of the search.
double work_from(int64_t first_epoch, const SearchRecipe& recipe, int64_t finalists,
                 const Feed& training, const Feed& held_out) {
  double work = 0;
  for (int64_t epoch = first_epoch; epoch <= recipe.weights.epochs; ++epoch) {
    work += TimeLeft::kTrainingPass * training.set().size() +
            static_cast<double>(entrants_in(epoch, finalists) * held_out.set().size());
  }
  return work;
}

class HalvingTask : public trainer::Task {
 public:
  HalvingTask(const NamedSpace& space, const SearchRecipe& recipe, const trainer::Run& run,
              const Feed& training, const Feed& held_out, Standings& standings, TimeLeft& time)
      : space_(space),
        recipe_(recipe),
        options_(run.options()),
        training_(training),
        held_out_(held_out),
        standings_(standings),
        time_(time),
        parallel_([&] { return space.space->supernet(); }, run.placement(),
                  {.group = run.group(), .shards = run.shards()}),
        optimizer_(parallel_, recipe.weights.optimizer) {}

  const std::vector<c10::Device>& devices() const { return parallel_.devices(); }

  io::Json plan() const override {
    io::Json plan = recipe_.plan();
    plan.update(space_.plan);
    plan.update({{"--space", space_.name},
                 {"options for each decision", space_.space->options()},
                 {"--data", training_.checksum() + " and " + held_out_.checksum()}});
    return plan;
  }

  void add_to(train::Checkpoints& checkpoints) override {
    optimizer_.add_to(
        checkpoints.add("model", *parallel_.module()).add("standings", standings_.state()));
  }

  int64_t begin_epoch(int64_t epoch) override {
    if (!held_) held_ = parallel_.hold_weights();
    epoch_ = epoch;
    entrants_ = standings_.entrants(epoch);
    batches_.clear();
    for (uint64_t pass = 0; batches_.size() < kFewestTurns * entrants_.size(); ++pass) {
      auto more = training_.batches(recipe_.weights.batch_size, options_.seed + pass, epoch);
      drop_lone_image(more);
      batches_.insert(batches_.end(), more.begin(), more.end());
    }
    work_left_ =
        work_from(epoch, recipe_, std::ssize(standings_.entrants(1)), training_, held_out_);
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    const WeightRecipe& weights = recipe_.weights;
    const Choices choices = standings_.at(entrants_[step.index % entrants_.size()]).choices;
    const Batch batch =
        training_.take(batches_[step.index], weights.augmentation, options_.seed, step.number);
    const at::Tensor loss = parallel_.backward(
        [&](SharedNet& net, const at::Tensor& images, const at::Tensor& labels) {
          return dp::Loss{.sum = cross_entropy_sum(logits(net, images, choices), labels),
                          .count = labels.size(0)};
        },
        batch.images, batch.labels);
    const double work = TimeLeft::kTrainingPass * weights.batch_size;
    time_.set_left(std::max(work_left_ - work * step.index, work));
    time_.advance(work);
    // The rate falls to zero in every epoch. Otherwise the weights would favour whichever finalist
    // they trained last.
    const double progress = (step.index + 0.5) / std::ssize(batches_);
    return {loss, optimizer_.step(weights.schedule.at(progress), loss)};
  }

  io::Json validate() override {
    const std::vector<at::Tensor> buffers = parallel_.module()->buffers();
    std::vector<at::Tensor> before;
    for (const at::Tensor& buffer : buffers) before.push_back(buffer.clone());
    std::vector<std::pair<double, double>> results;
    set_dropout(*parallel_.module(), false);
    while (results.size() < entrants_.size() && !is_stopping())
      results.push_back(judge(standings_.at(entrants_[results.size()]).choices));
    set_dropout(*parallel_.module(), true);
    // So that judging twice, around a stop, leaves the same weights.
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i].copy_(before[i]);
    if (results.size() < entrants_.size()) return {};

    for (size_t i = 0; i < results.size(); ++i)
      standings_.record(entrants_[i], epoch_, results[i].first, results[i].second);
    const Candidate best = standings_.ranked()[0];
    LOG(INFO) << "The best of " << entrants_.size() << " finalists is " << best.genotype;
    return {{"valid_accuracy", best.accuracy}, {"genotype", best.genotype}};
  }

  void save(const std::filesystem::path& folder, const io::Json& history) override {
    const io::Json config = {{"space", space_.name},
                             {"flags", space_.plan},
                             {"task", task_to_json(task_of(training_.set()))},
                             {"images", training_.describe()}};
    io::save_model(folder, kHalvingFormat, config, io::state_of(*parallel_.module()));
    const std::vector<Candidate> ranked = standings_.ranked();
    save_candidates(folder, space_.name, recipe_.budget, ranked);
    if (space_.save_pick) space_.save_pick(folder, ranked[0].choices);
    if (!history.empty())
      io::write_file(folder / "curves.svg", {draw_curves(history, "Held-out accuracy (%)")});
  }

 private:
  at::Tensor logits(SharedNet& net, const at::Tensor& images, const Choices& choices) const {
    const trainer::Autocast autocast(options_.precision, images.device().type());
    return net->forward(images, choices);
  }

  bool is_stopping() const {
    const std::vector<std::string> wishes =
        options_.group.all_gather(app::StopSignals::received() != 0 ? "stop" : "");
    return std::ranges::count(wishes, "stop") > 0;
  }

  // The loss and the accuracy. The running statistics belong to no single finalist, so the supernet
  // stays in training mode, and BatchNorm measures this one's own on each batch.
  std::pair<double, double> judge(const Choices& choices) {
    const auto judge_shard = [&](SharedNet& net, const at::Tensor& images,
                                 const at::Tensor& labels) {
      const at::Tensor answers = logits(net, images, choices);
      return std::tuple(dp::sum(cross_entropy_sum(answers, labels)),
                        dp::sum(answers.argmax(1).eq(labels).sum(at::kDouble)));
    };
    const int64_t count = held_out_.set().size();
    double loss = 0, right = 0;
    for (const std::vector<int64_t>& items : even_batches(count, recipe_.weights.batch_size)) {
      const Batch batch = held_out_.take(items);
      const auto sums = parallel_.evaluate(judge_shard, batch.images, batch.labels);
      loss += std::get<0>(sums).item<double>();
      right += std::get<1>(sums).item<double>();
    }
    time_.advance(static_cast<double>(count));
    return {loss / count, 100 * right / count};
  }

  const NamedSpace& space_;
  const SearchRecipe& recipe_;
  const trainer::RunOptions& options_;
  const Feed& training_;
  const Feed& held_out_;
  Standings& standings_;
  TimeLeft& time_;
  dp::DataParallel<SharedNet> parallel_;
  trainer::Optimizer optimizer_;
  // From the first epoch on, only the optimizer changes the weights.
  std::optional<dp::WeightHold> held_;
  int64_t epoch_ = 0;
  double work_left_ = 0;
  std::vector<int64_t> entrants_;
  std::vector<std::vector<int64_t>> batches_;
};

std::vector<Candidate> screened(const Space& space, const std::vector<Choices>& drawn,
                                const Feed& training, const trainer::Run& run, TimeLeft& time) {
  const int64_t ranks = run.group().size();
  app::Progress progress("Screening", (std::ssize(drawn) + ranks - 1) / ranks,
                         {.visible = run.group().rank() == 0});
  const auto on_scored = [&] {
    progress.advance();
    time.advance(TimeLeft::kScreeningPass * kScreeningImages * ranks);
  };
  const std::vector<double> scores =
      mean_ranks(screen(space, drawn, training.first(kScreeningImages),
                        {run.placement().devices, run.group(), run.options().seed, on_scored}));
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < drawn.size(); ++i)
    candidates.push_back({.choices = drawn[i], .genotype = {}, .score = scores[i]});
  return candidates;
}

// Of a user's space, before it fails in a replica with LibTorch's words.
void check_answers(const Space& space, const Choices& choices, const Feed& feed) {
  const c10::AutoGradMode no_grad(false);
  const at::Tensor images = feed.first(2).images;
  const at::Tensor logits = space.supernet()->forward(images, choices);
  const int64_t classes = std::ssize(feed.set().classes);
  if (logits.dim() == 2 && logits.size(0) == images.size(0) && logits.size(1) >= classes) return;
  throw std::invalid_argument(c10::str("the supernet must return [", images.size(0), ", ", classes,
                                       "] for images ", images.sizes(), ", not ", logits.sizes()));
}

}  // namespace

bool will_resume(const trainer::RunOptions& options) {
  return !job::from_first_rank(options.group, [&] {
            return options.resume && !io::list_checkpoints(options.out).empty() ? "yes" : "";
          }).empty();
}

trainer::RunOptions with_default_shards(trainer::RunOptions options) {
  if (!will_resume(options) && !options.shards) options.shards = kDefaultShards;
  return options;
}

std::vector<Candidate> run_halving(const NamedSpace& named, const ImageSet& set,
                                   const SearchRecipe& recipe, trainer::Run& run,
                                   const char* introduction) {
  const Space& space = *named.space;
  const trainer::RunOptions& options = run.options();
  if (set.size() < 4) {
    throw std::invalid_argument(
        c10::str("this search needs at least 4 training images, but has ", set.size()));
  }
  const Scaling scaling = Scaling::of(set);
  const auto part = [&](int64_t begin, int64_t end) {
    return Feed({set.pixels.slice(0, begin, end), set.labels.slice(0, begin, end), set.classes},
                scaling, run.group(), run.shards());
  };
  const int64_t judges = std::clamp<int64_t>(set.size() / 5, 2, kMostHeldOut);
  const Feed held_out = part(0, judges), training = part(judges, set.size());
  const ImageTask task = task_of(set);
  const c10::Device device = run.placement().devices[0];

  // A checkpoint has the candidates, so a resumed search neither screens nor times them again.
  std::optional<CostMeter> meter;
  if (!will_resume(options)) {
    meter.emplace(space, recipe.budget, std::vector{task.channels, task.height, task.width},
                  stopwatch_on(device, run.group()));
    check_answers(space, meter->cheapest(), training);
  }
  LOG(INFO) << introduction << training.set().size() << " for the weights and " << judges
            << " to judge the finalists, in " << set.describe_classes();
  Standings standings(space, recipe.candidates, recipe.finalists);
  TimeLeft time;
  if (meter) {
    const std::filesystem::path& folder = run.folder();
    const std::vector<Choices> drawn = draw_fitting(*meter, recipe.candidates, options.seed);
    LOG(INFO) << "Screening " << drawn.size() << " architectures"
              << (recipe.budget.is_capped() ? " that fit the budget" : "");
    time = TimeLeft();
    time.set_left(TimeLeft::kScreeningPass * kScreeningImages * std::ssize(drawn) +
                  work_from(1, recipe, recipe.finalists, training, held_out));
    standings.enter(screened(space, drawn, training, run, time), *meter);
    job::on_first_rank(run.group(), [&] { save_latencies(folder, *meter, device); });
  }
  torch::manual_seed(options.seed);
  HalvingTask halving(named, recipe, run, training, held_out, standings, time);
  run.log_devices(halving.devices());
  run.train(halving, recipe.weights.epochs);
  return standings.ranked();
}

}  // namespace tutti::nas::internal
