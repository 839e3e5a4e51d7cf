#include "tutti/nas/internal/jobs/train_job.h"

#include <ATen/TensorOperators.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/trainer/hold.h"
#include "tutti/kernels/row_random.h"
#include "tutti/nas/cell_space.h"
#include "tutti/nas/internal/formats/macro_files.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/internal/search/fitting.h"
#include "tutti/nas/macro.h"
#include "tutti/nas/network.h"
#include "tutti/train/prefetcher.h"

namespace tutti::nas::internal {
namespace {

// What differs between the networks of the two spaces.
std::tuple<at::Tensor, at::Tensor> logits_of(Network& net, const at::Tensor& images,
                                             double drop_path) {
  return net->forward_training(images, drop_path);
}
std::tuple<at::Tensor, at::Tensor> logits_of(MacroNetwork& net, const at::Tensor& images, double) {
  return {net->forward(images), {}};
}
const Genotype& genotype_of(const Network& net) { return net->genotype(); }
const Choices& genotype_of(const MacroNetwork& net) { return net->choices(); }
std::string text_of(const Genotype& genotype) { return to_darts_text(genotype); }
std::string text_of(const Choices& choices) { return MacroSpace().genotype(choices); }
io::Format format_of(const Network&) { return kNetworkFormat; }
io::Format format_of(const MacroNetwork&) { return kMacroNetworkFormat; }

template <class Net>
class TrainTask : public trainer::Task {
 public:
  TrainTask(dp::DataParallel<Net>& parallel, const Feed& training, const Feed& test,
            const TrainRecipe& recipe, const trainer::RunOptions& options)
      : parallel_(parallel),
        training_(training),
        test_(test),
        recipe_(recipe),
        options_(options),
        optimizer_(parallel, recipe.weights.optimizer) {}

  io::Json plan() const override {
    io::Json plan = recipe_.weights.plan();
    plan.update({{"--data", training_.checksum() + " and " + test_.checksum()},
                 {"--genotype", text_of(genotype_of(parallel_.module()))},
                 {"--drop_path", recipe_.drop_path},
                 {"--auxiliary_weight", recipe_.auxiliary_weight}});
    return plan;
  }

  void add_to(train::Checkpoints& checkpoints) override {
    optimizer_.add_to(checkpoints.add("model", *parallel_.module()));
  }

  int64_t begin_epoch(int64_t epoch) override {
    ahead_.reset();
    if (!held_) held_ = parallel_.hold_weights();
    parallel_.module()->train();
    const int64_t size = recipe_.weights.batch_size;
    // Stored runs of the cells count on a last batch of one image.
    batches_ = std::is_same_v<Net, Network>
                   ? training_.batches(size, options_.seed, epoch)
                   : epoch_batches(training_, size, options_.seed, epoch, recipe_.fewest_steps);
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    const auto loss_of = [&](Net& net, const at::Tensor& images, const at::Tensor& labels,
                             const at::Tensor& rows) {
      const kernels::RowRandom random(options_.seed, step.number, rows);
      const trainer::Autocast autocast(options_.precision, images.device().type());
      const auto [logits, side] = logits_of(net, images, recipe_.drop_path * step.progress);
      const at::Tensor sum = cross_entropy_sum(logits, labels, recipe_.label_smoothing);
      return dp::Loss{.sum = side.defined()
                                 ? sum + recipe_.auxiliary_weight * cross_entropy_sum(side, labels)
                                 : sum,
                      .count = labels.size(0)};
    };
    if (!ahead_) {
      const auto take = [this, first_step = step.number - step.index](int64_t index) {
        return training_.take(batches_[index], recipe_.weights.augmentation, options_.seed,
                              first_step + index);
      };
      ahead_.emplace(std::ssize(batches_), take, train::LoaderOptions{.first_batch = step.index});
    }
    const Batch batch = ahead_->next();
    const at::Tensor loss =
        parallel_.backward(loss_of, batch.images, batch.labels, dp::host(batch.rows));
    return {loss, optimizer_.step(recipe_.weights.schedule.at(step.progress), loss)};
  }

  io::Json validate() override {
    parallel_.module()->eval();
    const auto held = trainer::hold_for_inference(parallel_);
    const auto classify = [&](Net& net, const at::Tensor& images) {
      const trainer::Autocast autocast(options_.precision, images.device().type());
      return net->forward(images);
    };
    return {{"valid_accuracy",
             accuracy(test_, kAllImages, options_.group, [&](const at::Tensor& images) {
               return parallel_.apply(classify, images);
             })}};
  }

  void save(const std::filesystem::path& folder, const io::Json& history) override {
    io::Json config = network_config(*parallel_.module());
    config["images"] = training_.describe();
    io::save_model(folder, format_of(parallel_.module()), config,
                   io::state_of(*parallel_.module()));
    save_genotype(folder, genotype_of(parallel_.module()));
    if (!history.empty())
      io::write_file(folder / "curves.svg", {draw_curves(history, "Test accuracy (%)")});
  }

 private:
  dp::DataParallel<Net>& parallel_;
  const Feed& training_;
  const Feed& test_;
  const TrainRecipe& recipe_;
  const trainer::RunOptions& options_;
  trainer::Optimizer optimizer_;
  // From the first epoch on, only the optimizer changes the weights.
  std::optional<dp::WeightHold> held_;
  std::vector<std::vector<int64_t>> batches_;
  // Last, because its threads use the rest until it is destroyed.
  std::optional<train::Prefetcher<Batch>> ahead_;
};

void check_alike(const ImageSet& training, const ImageSet& test,
                 const std::filesystem::path& path) {
  if (test.pixels.sizes().slice(1) != training.pixels.sizes().slice(1)) {
    throw std::runtime_error(c10::str(path.string(), ": the test images are ",
                                      test.pixels.sizes().slice(1), ", but the training images ",
                                      training.pixels.sizes().slice(1)));
  }
  if (test.classes.size() > training.classes.size()) {
    throw std::runtime_error(c10::str(path.string(), ": the test set has the label ",
                                      test.classes.back(), ", which the training set lacks"));
  }
}

// Refuses a network that exceeds the budget.
Cost cost_within(const Budget& budget, const std::vector<Layer>& layers,
                 const std::function<double()>& time) {
  Cost cost{.flops = static_cast<double>(multiply_adds(layers)),
            .latency_ms = budget.max_latency_ms ? time() : 0};
  if (budget.max_flops && cost.flops > *budget.max_flops) {
    throw std::invalid_argument(
        absl::StrFormat("the network has %.0f multiply-adds, which exceeds --max_flops=%.10g",
                        cost.flops, *budget.max_flops));
  }
  // Other work on the machine only ever adds time.
  for (int tries = 0; tries < 10 && cost.share_of(budget) > 1; ++tries)
    cost.latency_ms = std::min(cost.latency_ms, time());
  if (cost.share_of(budget) <= 1) return cost;
  throw std::invalid_argument(
      absl::StrFormat("the network takes %.3g ms, which exceeds --max_latency_ms=%g",
                      cost.latency_ms, budget.max_latency_ms.value_or(0)));
}

// Draws the job's genotype if it is to be random, and returns its network's cost.
Cost settle_genotype(TrainJob& job, const ImageTask& task, const Stopwatch& stopwatch) {
  const std::vector<int64_t> image = {task.channels, task.height, task.width};
  const Shape& shape = job.recipe.weights.shape;
  Cost cost;
  const auto draw = [&](const Space& space, uint64_t seed) {
    CostMeter meter(space, job.budget, image, stopwatch);
    const Choices drawn = draw_fitting(meter, 1, seed)[0];
    const Choices fitting = shrink_to_fit(meter, drawn);
    cost = meter.measure(fitting);
    return fitting;
  };
  if (Choices* layers = std::get_if<Choices>(&job.genotype)) {
    const MacroSpace space(task);
    if (job.random_seed) {
      *layers = draw(space, *job.random_seed);
      return cost;
    }
    return cost_within(job.budget, space.layers(*layers),
                       [&] { return stopwatch([&] { return space.network(*layers); }, image); });
  }
  auto& cells = std::get<Genotype>(job.genotype);
  if (job.random_seed && job.budget.is_capped()) {
    const CellSpace space({.network = shape, .height = task.height, .width = task.width});
    cells = space.cells(draw(space, *job.random_seed));
    return cost;
  }
  if (job.random_seed) cells = random_genotype({}, *job.random_seed);
  const auto make = [&] { return torch::nn::Sequential(Network(cells, NetworkOptions{shape})); };
  return cost_within(job.budget, layers_of(cells, shape, task.height, task.width),
                     [&] { return stopwatch(make, image); });
}

}  // namespace

double run_training(TrainJob job, const trainer::RunOptions& options) {
  trainer::Run run("nas", options);
  WeightRecipe& weights = job.recipe.weights;
  ImageSet set, test_set;
  job::on_every_rank(run.group(), [&] {
    set = read_images(job.data, Part::kTrain, job.image_size);
    if (weights.train_size < set.size()) set = shuffled(set, options.seed, weights.train_size);
    test_set = read_images(job.data, Part::kTest, job.image_size);
    check_alike(set, test_set, job.data);
  });
  weights.shape.classes = std::ssize(set.classes);
  weights.shape.input_channels = set.pixels.size(3);
  const Scaling scaling = Scaling::of(set);
  const Feed training(set, scaling, run.group(), run.shards());
  const Feed test(test_set, scaling, run.group(), run.shards());

  const ImageTask images = task_of(set);
  // The network has fitted once, and a busy moment must not strand its training.
  if (trainer::will_resume(options) && !job.random_seed) job.budget.max_latency_ms.reset();
  const Cost cost =
      settle_genotype(job, images, stopwatch_on(run.placement().devices[0], run.group()));
  const bool auxiliary = job.recipe.auxiliary_weight > 0;
  const auto train = [&](const auto& make_network, const std::string& name) {
    dp::DataParallel parallel(
        make_network, run.placement(),
        {.group = run.group(), .shard_gradients = true, .shards = run.shards()});
    LOG(INFO) << introduce_images(job.data) << set.size() << " to train on and " << test_set.size()
              << " to test on, in " << set.describe_classes();
    run.log_devices(parallel.devices());
    LOG(INFO) << "Model: " << name << " with " << io::count_parameters(*parallel.module())
              << " parameters" << (auxiliary ? ", the auxiliary head's included" : "");
    LOG(INFO) << "Cost: " << cost.describe() << " for an image";
    TrainTask task(parallel, training, test, job.recipe, options);
    const io::Json history = run.train(task, weights.epochs);
    return history.back().at("valid_accuracy").get<double>();
  };
  if (const Choices* layers = std::get_if<Choices>(&job.genotype))
    return train([&] { return MacroNetwork(*layers, images); }, text_of(*layers));
  const NetworkOptions network{.shape = weights.shape, .auxiliary = auxiliary};
  return train([&] { return Network(std::get<Genotype>(job.genotype), network); },
               std::to_string(weights.shape.cells) + " cells");
}

}  // namespace tutti::nas::internal
