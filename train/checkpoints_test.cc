#include "tutti/train/checkpoints.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <torch/torch.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/loader.h"
#include "tutti/train/optimizers.h"
#include "tutti/train/test_files.h"

namespace tutti::train {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using ::testing::ElementsAre;
using testing::error_of;
using testing::same_parameters;
using testing::says;

namespace optim = torch::optim;
using Tensors = std::vector<at::Tensor>;

class CheckpointsOn : public testing::OnDevices {};
TUTTI_ON_DEVICES(CheckpointsOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

// Everything that a checkpoint holds has an effect on the next step.
struct Training {
  Training(const fs::path& folder, const device::Placement& placement, bool sharded, int seed = 0)
      : parallel(
            [seed] {
              torch::manual_seed(seed);
              nn::Sequential net(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Tanh(),
                                 nn::Linear(4, 1));
              net->to(at::kDouble);
              return net;
            },
            placement),
        optimizer(make_optimizer(sharded)),
        checkpoints(folder) {
    checkpoints.add("model", *parallel.module())
        .add("optimizer", *optimizer)
        .add("schedule", schedule);
    checkpoints.add("scaler", scaler).add("steps", steps).require_same("rows", "6");
  }

  std::unique_ptr<torch::optim::Optimizer> make_optimizer(bool sharded) {
    const auto factory = [](const std::vector<at::Tensor>& share) {
      return std::make_unique<AdamW>(share, torch::optim::AdamWOptions(0.1).eps(1e-3));
    };
    if (sharded) return std::make_unique<dp::ShardedOptimizer>(parallel, factory);
    return factory(parallel.module()->parameters());
  }

  void run(int count) {
    for (int i = 0; i < count; ++i) {
      optimizer->zero_grad();
      parallel.backward(
          [&](nn::Sequential& net, const at::Tensor& x) {
            return scaler.scale() * dp::Loss{(net->forward(x) - 1).square().sum(), x.size(0)};
          },
          torch::rand({6, 3}, at::kDouble));
      if (scaler.unscale(parallel.module()->parameters())) optimizer->step();
      schedule.step();
      steps += 1;
    }
  }

  void expect_as(Training& other) {
    EXPECT_TRUE(same_parameters(*parallel.module(), *other.parallel.module()));
    EXPECT_TRUE(testing::same_buffers(*parallel.module(), *other.parallel.module()));
    EXPECT_EQ(scaler.scale(), other.scaler.scale());
    EXPECT_TRUE(steps.equal(other.steps));
  }

  dp::DataParallel<nn::Sequential> parallel;
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  torch::optim::StepLR schedule{*optimizer, 2, 0.5};
  LossScaler scaler{{.growth_interval = 2}};
  at::Tensor steps = torch::zeros({});
  Checkpoints checkpoints;
};

constexpr Position kThird{.epoch = 1, .batch = 2, .step = 3};

TEST_P(CheckpointsOn, ARunResumesOnAnotherPlacementWithAPlainOrAShardedOptimizer) {
  for (const bool sharded : {false, true}) {
    const fs::path folder = fresh_folder();
    Training first(folder, place(3), sharded);
    EXPECT_EQ(first.checkpoints.resume(), Position());
    first.run(3);
    first.checkpoints.save(kThird);
    const at::Tensor drawn = torch::rand(2, first_device());
    first.run(3);
    for (const device::Placement& placement : {place(2), device::select("cpu")}) {
      Training second(folder, placement, sharded != (placement.devices.size() == 1), /*seed=*/1);
      EXPECT_EQ(second.checkpoints.resume(), kThird);
      const at::Tensor again = torch::rand(2, first_device());
      if (placement.devices[0] == first_device()) {
        EXPECT_TRUE(again.equal(drawn));
      }
      second.run(3);
      second.expect_as(first);
    }
  }
}

// The samples were saved as in the test above, on the CPU.
TEST(Checkpoints, Version1KeepsResuming) {
  for (const bool sharded : {false, true}) {
    Training unbroken(fresh_folder(), device::select("cpu"), sharded);
    unbroken.run(6);
    Training resumed(sharded ? "train/testdata/sharded_v1" : "train/testdata/plain_v1",
                     device::select("2xcpu"), sharded, /*seed=*/1);
    EXPECT_EQ(resumed.checkpoints.resume(), kThird);
    resumed.run(3);
    resumed.expect_as(unbroken);
  }
}

TEST(Checkpoints, AStockOptimizerKeepsTheStateOfATiedWeight) {
  const fs::path folder = fresh_folder();
  Tied first, second;
  const auto run = [&](Tied& net, int steps) {
    torch::optim::Adam optimizer(net.parameters(), 0.1);
    Checkpoints checkpoints(folder);
    checkpoints.add("model", net).add("optimizer", optimizer).resume();
    for (int step = 1; step <= steps; ++step) {
      if (step == 2) checkpoints.save({});
      optimizer.zero_grad();
      net["head.weight"].square().sum().backward();
      optimizer.step();
    }
  };
  run(first, 2);
  run(second, 1);
  EXPECT_TRUE(same_parameters(second, first, 0));
}

TEST(Checkpoints, KeepsTheNewestTwoAndRefusesWhatDoesNotFit) {
  const fs::path folder = fresh_folder(), newest = folder / "checkpoint-00000003.safetensors";
  Training saved(folder, device::select("cpu"), false);
  saved.run(1);
  for (const int64_t step : {1, 2, 3}) saved.checkpoints.save({.step = step});
  EXPECT_THAT(files_in(folder),
              ElementsAre("checkpoint-00000002.safetensors", newest.filename().string()));
  EXPECT_THAT(error_of([&] { saved.checkpoints.save({.step = 1}); }), says("later step"));
  EXPECT_THAT(error_of([&] { saved.checkpoints.require_same("model", ""); }), says("new name"));

  Training untouched(folder, device::select("cpu"), false),
      other(folder, device::select("cpu"), true);
  other.checkpoints.require_same("columns", "3");
  EXPECT_THAT(error_of([&] { other.checkpoints.resume(); }),
              says(newest.string(), "has no columns, but this run has 3"));
  EXPECT_EQ(other.checkpoints.saved_setting("rows"), "6");
  EXPECT_EQ(other.checkpoints.saved_setting("columns"), std::nullopt);
  other.expect_as(untouched);

  Training wider(folder, device::select("cpu"), false);
  wider.parallel.module()->register_buffer("more", torch::ones(1));
  const auto resume = [&] { return error_of([&] { wider.checkpoints.resume(); }); };
  EXPECT_THAT(resume(), says("'model.more' is missing"));
  EXPECT_TRUE(wider.optimizer->state().empty());
  io::write_safetensors(
      newest, {{"record.json",
                io::as_bytes(R"({"model_type": "tutti_train_checkpoint", "format_version": 3})")}});
  EXPECT_THAT(resume(), says("newer Tutti"));
  fs::resize_file(newest, 20);
  EXPECT_THAT(resume(), says("truncated", "move it away to resume from checkpoint-00000002"));
}

using Factory = std::function<std::unique_ptr<optim::Optimizer>(const Tensors&)>;

template <class Optimizer, class Options>
Factory factory_of(const Options& options) {
  return [options](const Tensors& all) { return std::make_unique<Optimizer>(all, options); };
}

// Keeps its state by position, in an archive of its own design.
struct OwnMomentum : optim::Optimizer {
  OwnMomentum(const Tensors& all, double rate)
      : Optimizer(all, std::make_unique<optim::SGDOptions>(rate)) {
    for (const at::Tensor& weight : all)
      momenta.insert(std::to_string(momenta.size()), torch::zeros_like(weight));
  }
  at::Tensor step(LossClosure closure) override {
    closure();
    const torch::NoGradGuard no_grad;
    int place = 0;
    for (const at::Tensor& weight : param_groups_[0].params())
      weight.sub_(momenta.at(std::to_string(place++)).mul_(0.9).add_(weight.grad()), 0.01);
    return {};
  }
  void save(torch::serialize::OutputArchive& archive) const override {
    archive.write("momenta", c10::IValue(momenta));
    archive.write("best", c10::IValue(HUGE_VAL));
  }
  void load(torch::serialize::InputArchive& archive) override {
    c10::IValue value;
    archive.read("best", value);
    EXPECT_EQ(value.toDouble(), HUGE_VAL);
    archive.read("momenta", value);
    momenta = value.to<decltype(momenta)>();
  }

  c10::Dict<std::string, at::Tensor> momenta;
};

// Has no parameters itself.
struct Wrapping : optim::Optimizer {
  Wrapping(const Tensors& all, double rate)
      : Optimizer(std::vector<optim::OptimizerParamGroup>(),
                  std::make_unique<optim::AdamOptions>()),
        inner(all, rate) {}
  at::Tensor step(LossClosure closure) override {
    inner.zero_grad();
    return inner.step(closure);
  }
  void save(torch::serialize::OutputArchive& archive) const override { inner.save(archive); }
  void load(torch::serialize::InputArchive& archive) override { inner.load(archive); }

  optim::Adam inner;
};

// Trains two layers of one shape up to a step, from the folder's checkpoint on.
nn::Sequential train_pair(const fs::path& folder, const Factory& factory, int64_t steps,
                          bool swapped, at::ScalarType type = at::kDouble) {
  torch::manual_seed(0);
  nn::Sequential net(nn::Linear(4, 4), nn::Tanh(), nn::Linear(4, 4));
  net->to(type);
  const at::Tensor x = torch::randn({16, 4}).to(type);
  Tensors list = net->parameters();
  if (swapped) std::rotate(list.begin(), list.begin() + 2, list.end());
  const auto optimizer = factory(list);
  Checkpoints checkpoints(folder);
  Position at = checkpoints.add("model", *net).add("optimizer", *optimizer).resume();
  for (; at.step < steps; ++at.step) {
    optimizer->step([&] {
      optimizer->zero_grad();
      const at::Tensor loss = (net->forward(x) - x).square().mean();
      loss.backward();
      return loss.detach();
    });
  }
  checkpoints.save(at);
  return net;
}

TEST(Checkpoints, StateFollowsItsParametersNameAndNotItsPlace) {
  const auto momentum = optim::SGDOptions(0.1).momentum(0.9).dampening(0.1);
  for (const Factory& factory :
       {factory_of<AdamW>(0.01), factory_of<SGD>(momentum), factory_of<optim::SGD>(momentum),
        factory_of<optim::Adam>(optim::AdamOptions(0.01).amsgrad(true)),
        factory_of<optim::Adagrad>(0.1),
        factory_of<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true))}) {
    for (const at::ScalarType type : {at::kDouble, at::kBFloat16}) {
      const fs::path folder = fresh_folder();
      train_pair(folder, factory, 3, /*swapped=*/false, type);
      EXPECT_TRUE(same_parameters(*train_pair(folder, factory, 6, /*swapped=*/true, type),
                                  *train_pair(fresh_folder(), factory, 6, false, type), 0));
    }
  }
}

TEST(Checkpoints, StateThatCannotBeTakenApartNeedsTheSameOrder) {
  for (const Factory& factory :
       {factory_of<optim::LBFGS>(
            optim::LBFGSOptions(0.1).max_iter(2).line_search_fn("strong_wolfe")),
        factory_of<OwnMomentum>(0.01)}) {
    const fs::path folder = fresh_folder();
    train_pair(folder, factory, 3, /*swapped=*/false);
    EXPECT_THAT(error_of([&] { train_pair(folder, factory, 6, /*swapped=*/true); }),
                says("in the order", "model.0.weight", "model.2.weight"));
    EXPECT_TRUE(same_parameters(*train_pair(folder, factory, 6, false),
                                *train_pair(fresh_folder(), factory, 6, false), 0));
  }
}

TEST(Checkpoints, AnOptimizerThatWrapsAnotherKeepsItsState) {
  const fs::path folder = fresh_folder();
  const Factory factory = factory_of<Wrapping>(0.01);
  train_pair(folder, factory, 3, false);
  EXPECT_TRUE(same_parameters(*train_pair(folder, factory, 6, false),
                              *train_pair(fresh_folder(), factory, 6, false), 0));
}

TEST(Checkpoints, StateIsStoredAsNamedTensorsForOneKindOfOptimizer) {
  const fs::path folder = fresh_folder();
  train_pair(folder, factory_of<AdamW>(0.01), 1, false);
  const auto tensors = io::read_safetensors(io::checkpoint_path(folder, 1));
  EXPECT_EQ(tensors.at("optimizer.model.2.weight.exp_avg_sq").sizes(),
            tensors.at("model.2.weight").sizes());
  EXPECT_THAT(error_of([&] { train_pair(folder, factory_of<Adam>(0.01), 2, false); }),
              says("AdamWOptions, but this run has torch::optim::AdamOptions"));
}

TEST(Checkpoints, ATextAnEmptyGroupsRateAndLargeStridedTensorsComeBack) {
  const fs::path folder = fresh_folder();
  const at::Tensor values = torch::randn({2, 1100, 1000});
  for (const bool saves : {true, false}) {
    const at::Tensor large = saves ? values : torch::zeros({1000, 1100, 2}).permute({2, 1, 0});
    std::string note = saves ? std::string("\xff\0b", 3) : "";
    optim::SGD optimizer(Tensors(), saves ? 0.5 : 0.1);
    Checkpoints checkpoints(folder);
    checkpoints.add("large", large).add("note", note).add("optimizer", optimizer).resume();
    EXPECT_TRUE(large.equal(values));
    EXPECT_EQ(note, std::string("\xff\0b", 3));
    EXPECT_EQ(optimizer.param_groups()[0].options().get_lr(), 0.5);
    checkpoints.save({});
  }
}

TEST_P(CheckpointsOn, WhatIsNotFiniteNeverReplacesWhatIs) {
  for (const bool sharded : {false, true}) {
    const fs::path folder = fresh_folder();
    Training run(folder, place(2), sharded);
    nn::Sequential& net = run.parallel.module();
    net->register_buffer("mask", torch::full(1, -INFINITY, first_device()));
    run.checkpoints.save({.step = 1});
    const auto refusal = [&] { return error_of([&] { run.checkpoints.save({.step = 2}); }); };
    for (const auto& [name, tensor] :
         {std::pair("'model.0.bias'", net->named_parameters()["0.bias"]),
          {"'model.1.running_var'", net->named_buffers()["1.running_var"]}}) {
      for (const float value : {NAN, INFINITY}) {
        tensor.detach()[1] = value;
        EXPECT_THAT(refusal(), says(name, "not finite"));
      }
      tensor.detach()[1] = 1;
    }
    // Its square overflows, and the weight stays as it is.
    const at::Tensor bias = net->named_parameters()["3.bias"];
    bias.mutable_grad() = torch::full_like(bias, 1e200);
    run.optimizer->step();
    EXPECT_THAT(refusal(), says("'optimizer.model.3.bias.exp_avg_sq'", "not finite"));
    EXPECT_THAT(files_in(folder), ElementsAre("checkpoint-00000001.safetensors"));
  }
}

TEST(Checkpoints, AFolderHasOneJobAndNoLeftovers) {
  const fs::path folder = fresh_folder();
  Checkpoints first(folder), second(folder);
  io::write_file(folder / "checkpoint-00000009.safetensors.partial", {"killed"});
  // As another process would hold it.
  const int held = open(folder.c_str(), O_RDONLY);
  ASSERT_EQ(flock(held, LOCK_EX | LOCK_NB), 0);
  EXPECT_EQ(first.resume(), Position());
  EXPECT_THAT(error_of([&] { first.save({.step = 1}); }), says("another run is writing"));
  flock(held, LOCK_UN);
  first.save({.step = 1});
  EXPECT_NE(flock(held, LOCK_EX | LOCK_NB), 0);
  close(held);
  for (const int64_t step : {1, 2})
    EXPECT_THAT(error_of([&] { second.save({.step = step}); }), says("another run has written"));
  EXPECT_THAT(files_in(folder), ElementsAre("checkpoint-00000001.safetensors"));
}

TEST(Checkpoints, AnotherJobsFilesAreNeverReplaced) {
  const fs::path own = fresh_folder(), foreign = fresh_folder();
  for (const int64_t step : {1, 2}) Checkpoints(own).save({.step = step});
  fs::copy(own, foreign);
  EXPECT_THAT(error_of([&] { Checkpoints(foreign).save({.step = 2}); }),
              says("another run has written"));
  // As a job on another machine would write it, out of the reach of the folder's lock.
  const io::NewFile unfinished(io::checkpoint_path(own, 9));
  Checkpoints(own).save({.step = 3});
  EXPECT_TRUE(files_in(own).contains("checkpoint-00000009.safetensors.partial"));
}

TEST(Checkpoints, ARefusedResumeGivesNoRightToTheFolder) {
  const at::Tensor theirs = torch::ones(2);
  for (const std::string fault : {"setting", "shape", "part", "damage"}) {
    const fs::path written_here = fresh_folder(), written_elsewhere = fresh_folder();
    for (const int64_t step : {1, 2})
      Checkpoints(written_here).add("x", theirs).require_same("rows", "6").save({.step = step});
    if (fault == "damage") fs::resize_file(io::checkpoint_path(written_here, 2), 20);
    fs::copy(written_here, written_elsewhere);
    for (const fs::path& folder : {written_here, written_elsewhere}) {
      SCOPED_TRACE(fault + " in " + folder.string());
      const auto contents = [&] {
        std::vector<std::string> all;
        for (const std::string& name : files_in(folder))
          all.push_back(name + io::read_file(folder / name, 1 << 20));
        return all;
      };
      const std::vector<std::string> before = contents();
      Checkpoints other(folder);
      other.add(fault == "part" ? "y" : "x", torch::zeros(fault == "shape" ? 3 : 2));
      other.require_same("rows", fault == "setting" ? "7" : "6");
      EXPECT_THROW(other.resume(), std::runtime_error);
      for (const int64_t step : {2, 3, 4})
        EXPECT_THAT(error_of([&] { other.save({.step = step}); }), says("another run has written"));
      EXPECT_TRUE(contents() == before);
    }
    EXPECT_THAT(error_of([&] { Checkpoints(written_elsewhere).save({.step = 3}); }),
                says("another run has written"));
  }
}

TEST(Checkpoints, OnlyAnAbsentOrEmptyFolderStartsAfresh) {
  const fs::path folder = fresh_folder(), file = io::checkpoint_path(folder, 1);
  EXPECT_EQ(Checkpoints(folder / "absent").resume(), Position());
  Checkpoints(folder).save({.step = 1});
  fs::create_symlink(folder / "unmounted", folder / "link");
  fs::create_symlink(folder / "loop", folder / "loop");
  for (const fs::path& path : {file, file / "below", folder / "link", folder / "loop"})
    EXPECT_THAT(error_of([&] { Checkpoints(path).resume(); }), says("cannot read", path.string()));
}

TEST(Checkpoints, AnEpochGoesOnOnlyInTheOrderInWhichItBegan) {
  const fs::path folder = fresh_folder();
  // Reads two more batches, and validates on other data in between.
  const auto go_on = [&](int64_t items, const dp::SamplerOptions& options) {
    const auto read = [](int64_t item) { return torch::full({}, item); };
    Checkpoints checkpoints(folder);
    Position at = checkpoints.resume();
    load_batches(dp::Sampler(3, {}), at.epoch, read).next();
    auto batches =
        load_batches(dp::Sampler(items, options), at.epoch, read, {.first_batch = at.batch});
    for (int i = 0; i < 2; ++i, ++at.batch, ++at.step) batches.next();
    checkpoints.save(batches.done() ? Position{.epoch = at.epoch + 1, .step = at.step} : at);
  };
  go_on(8, {.batch_size = 2});
  EXPECT_THAT(error_of([&] { go_on(9, {.batch_size = 2}); }), says("8 items", "has 9 items"));
  EXPECT_THAT(error_of([&] { go_on(8, {.batch_size = 1}); }), says("batches of 1", "skipped"));
  EXPECT_THAT(error_of([&] { go_on(8, {.batch_size = 2, .seed = 1}); }), says("the seed 1"));
  go_on(8, {.batch_size = 2});
  EXPECT_NO_THROW(go_on(9, {.batch_size = 2}));
}

// Points that are replaced by more after each step, with their moments.
struct Growing {
  Growing(const fs::path& folder, c10::Device device)
      : points(torch::ones({2, 3}, device).requires_grad_()),
        optimizer({points}, 0.1),
        checkpoints(folder) {
    checkpoints.add("optimizer", optimizer);
  }

  void step() {
    points.sin().sum().backward();
    optimizer.step();
    const auto grown = [](const at::Tensor& rows) {
      return torch::cat({rows, rows.slice(0, 1) / 2}).detach();
    };
    auto entry = std::move(optimizer.state().at(points.unsafeGetTensorImpl()));
    optimizer.state().clear();
    auto& state = static_cast<optim::AdamParamState&>(*entry);
    state.exp_avg(grown(state.exp_avg())).exp_avg_sq(grown(state.exp_avg_sq()));
    points = optimizer.param_groups()[0].params()[0] = grown(points).requires_grad_();
    optimizer.state()[points.unsafeGetTensorImpl()] = std::move(entry);
  }

  at::Tensor points;
  optim::Adam optimizer;
  Checkpoints checkpoints;
};

TEST_P(CheckpointsOn, AResizableTensorTakesItsSavedSizeAndState) {
  const fs::path folder = fresh_folder();
  Growing first(folder, first_device());
  first.checkpoints.add_resizable("points", first.points);
  first.step();
  first.step();
  first.checkpoints.save({.step = 2});
  first.step();

  Growing fixed(folder, at::kCPU), other(folder, at::kCPU), resumed(folder, first_device());
  EXPECT_THAT(error_of([&] { fixed.checkpoints.add("points", fixed.points).resume(); }),
              says("'points' has shape [5, 3], not [2, 3]", "add_resizable"));
  other.checkpoints.add_resizable("points", other.points).require_same("seed", "1");
  EXPECT_THAT(error_of([&] { other.checkpoints.resume(); }), says("seed"));
  EXPECT_TRUE(other.points.equal(torch::ones({2, 3})));

  resumed.points.sum().backward();
  EXPECT_EQ(resumed.checkpoints.add_resizable("points", resumed.points).resume().step, 2);
  resumed.step();
  EXPECT_TRUE(testing::close(resumed.points, first.points, 0));
}

TEST(CheckpointsOfTensors, OneThatWasReplacedIsNotSavedStale) {
  Growing run(fresh_folder(), at::kCPU);
  run.checkpoints.add("points", run.points);
  run.step();
  EXPECT_THAT(error_of([&] { run.checkpoints.save({.step = 1}); }),
              says("'points' has been replaced"));

  Growing other(fresh_folder(), at::kCPU);
  other.checkpoints.add_resizable("points", other.points);
  other.points = other.points.detach().clone().requires_grad_();
  EXPECT_THAT(error_of([&] { other.checkpoints.save({.step = 1}); }),
              says("no optimizer has 'points'"));
}

}  // namespace
}  // namespace tutti::train
