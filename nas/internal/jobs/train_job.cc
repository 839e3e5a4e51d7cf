#include "tutti/nas/internal/jobs/train_job.h"

#include <ATen/TensorOperators.h>

#include <optional>
#include <stdexcept>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/internal/app/logging.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/job/ranks.h"
#include "tutti/internal/trainer/hold.h"
#include "tutti/kernels/row_random.h"
#include "tutti/nas/internal/formats/network_files.h"
#include "tutti/nas/internal/jobs/pictures.h"
#include "tutti/nas/internal/search/classification.h"
#include "tutti/nas/network.h"
#include "tutti/train/prefetcher.h"

namespace tutti::nas::internal {
namespace {

class TrainTask : public trainer::Task {
 public:
  TrainTask(dp::DataParallel<Network>& parallel, const Feed& training, const Feed& test,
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
                 {"--genotype", to_darts_text(parallel_.module()->genotype())},
                 {"--drop_path", recipe_.drop_path},
                 {"--auxiliary_weight", recipe_.auxiliary_weight}});
    return plan;
  }

  io::NamedTensors state() override {
    io::NamedTensors state = io::state_of(*parallel_.module());
    state.merge(optimizer_.state("optimizer."));
    return state;
  }

  int64_t begin_epoch(int64_t epoch) override {
    ahead_.reset();
    if (!held_) held_ = parallel_.hold_weights();
    parallel_.module()->train();
    batches_ = training_.batches(recipe_.weights.batch_size, options_.seed, epoch);
    return std::ssize(batches_);
  }

  trainer::StepResult step(const trainer::Step& step) override {
    const auto loss_of = [&](Network& net, const at::Tensor& images, const at::Tensor& labels,
                             const at::Tensor& rows) {
      const kernels::RowRandom random(options_.seed, step.number, rows);
      const trainer::Autocast autocast(options_.precision, images.device().type());
      const auto [logits, side] = net->forward_training(images, recipe_.drop_path * step.progress);
      const at::Tensor sum = cross_entropy_sum(logits, labels);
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
    const auto classify = [&](Network& net, const at::Tensor& images) {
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
    io::save_model(folder, kNetworkFormat, config, io::state_of(*parallel_.module()));
    save_genotype(folder, parallel_.module()->genotype());
    if (!history.empty())
      io::write_file(folder / "curves.svg", {draw_curves(history, "Test accuracy (%)")});
  }

 private:
  dp::DataParallel<Network>& parallel_;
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

  const NetworkOptions network{.shape = weights.shape,
                               .auxiliary = job.recipe.auxiliary_weight > 0};
  dp::DataParallel parallel(
      [&] { return Network(job.genotype, network); }, run.placement(),
      {.group = run.group(), .shard_gradients = run.shards() == 0, .shards = run.shards()});
  LOG(INFO) << (job.data.empty() ? "No --data was given, so the images are generated shapes: "
                                 : "Images: ")
            << set.size() << " to train on and " << test_set.size() << " to test on, in "
            << set.describe_classes();
  run.log_devices(parallel.devices());
  LOG(INFO) << "Model: " << weights.shape.cells << " cells with "
            << io::count_parameters(*parallel.module()) << " parameters"
            << (network.auxiliary ? ", the auxiliary head's included" : "");
  TrainTask task(parallel, training, test, job.recipe, options);
  return run.train(task, weights.epochs).back().at("valid_accuracy").get<double>();
}

}  // namespace tutti::nas::internal
