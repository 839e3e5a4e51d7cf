#include <gtest/gtest.h>
#include <torch/torch.h>

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/optimizers.h"
#include "tutti/train/weights.h"

namespace tutti::train {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using ::testing::ElementsAre;
using testing::error_of;
using testing::same_parameters;
using testing::says;

fs::path fresh_folder() {
  static int count = 0;
  fs::path folder = fs::path(::testing::TempDir()) / std::to_string(++count);
  fs::create_directories(folder);
  return folder;
}

std::set<std::string> files_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

struct Tied : nn::Module {
  Tied() {
    const nn::Embedding words = register_module("words", nn::Embedding(5, 3));
    register_module("mix", nn::Linear(3, 2));
    register_module("norm", nn::BatchNorm1d(2));
    register_module("head", std::make_shared<nn::Module>())
        ->register_parameter("weight", words->weight);
  }
  at::Tensor operator[](const std::string& name) const { return named_parameters()[name]; }
};

class FilesOn : public testing::OnDevices {
 protected:
  fs::path folder_ = fresh_folder();
};
TUTTI_ON_DEVICES(FilesOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(FilesOn, WeightsKeepTheirTiesTypesAndDevices) {
  Tied saved, loaded;
  saved.named_buffers()["norm.num_batches_tracked"].fill_(100001);
  saved.to(first_device());
  loaded.to(first_device());
  loaded.named_children()["mix"]->to(at::kDouble);
  const fs::path file = folder_ / "w.safetensors";
  save_weights(saved, file, {.dtype = at::kHalf});
  const io::NamedTensors stored = io::read_safetensors(file);
  EXPECT_FALSE(stored.contains("head.weight"));
  EXPECT_EQ(stored.at("words.weight").scalar_type(), at::kHalf);
  load_weights(loaded, file);
  EXPECT_TRUE(loaded["mix.weight"].equal(saved["mix.weight"].to(at::kHalf).to(at::kDouble)));
  EXPECT_TRUE(loaded["head.weight"].equal(saved["words.weight"].to(at::kHalf).to(at::kFloat)));
  EXPECT_TRUE(loaded["head.weight"].is_same(loaded["words.weight"]));
  EXPECT_EQ(loaded["mix.weight"].scalar_type(), at::kDouble);
  EXPECT_EQ(loaded.named_buffers()["norm.num_batches_tracked"].item<int>(), 100001);

  saved["mix.bias"].detach().fill_(1e6);
  EXPECT_THAT(error_of([&] { save_weights(saved, file, {.dtype = at::kHalf}); }),
              says("'mix.bias'", "too large"));
}

TEST(Weights, AValueThatWouldOverflowIsNotLoaded) {
  const fs::path file = fresh_folder() / "wide.safetensors";
  torch::nn::Linear wide(2, 2), narrow(2, 2);
  wide->to(at::kDouble);
  wide->bias.detach().fill_(1e300);
  save_weights(*wide, file);
  for (const at::ScalarType type : {at::kFloat, at::kHalf}) {
    narrow->to(type);
    EXPECT_THAT(error_of([&] { load_weights(*narrow, file); }), says("'bias'", "too large"));
    EXPECT_TRUE(narrow->bias.isfinite().all().item<bool>());
  }
}

TEST(Weights, AFolderHoldsOnlyTheLastSave) {
  const fs::path folder = fresh_folder();
  io::write_file(folder / "config.json", {"{}"});
  for (const auto& [bytes, files] : {std::pair(1000, 2), {1, 10}, {64, 5}, {1000, 2}}) {
    Tied saved, loaded;
    save_weights(saved, folder, {.max_file_bytes = bytes});
    EXPECT_EQ(files_in(folder).size(), files) << bytes;
    load_weights(loaded, folder);
    EXPECT_TRUE(same_parameters(loaded, saved, 0));
  }
  EXPECT_THAT(files_in(folder), ElementsAre("config.json", "model.safetensors"));
}

TEST(Weights, AFailedSaveKeepsTheOldFolder) {
  const fs::path folder = fresh_folder();
  Tied old, loaded;
  save_weights(old, folder, {.max_file_bytes = 64});
  fs::create_directory(folder / "model-00003-of-00003.safetensors.new.partial");
  EXPECT_THAT(error_of([&] { save_weights(Tied(), folder, {.max_file_bytes = 64}); }),
              says("cannot write"));
  load_weights(loaded, folder);
  EXPECT_TRUE(same_parameters(loaded, old, 0));
}

TEST(Weights, RefusesAFolderThatIsNotWhole) {
  const fs::path folder = fresh_folder();
  nn::Linear layer(1, 1);
  const auto with_index = [&](const char* text) {
    io::write_file(folder / "model.safetensors.index.json", {text});
    return error_of([&] { load_weights(*layer, folder); });
  };
  EXPECT_THAT(error_of([&] { load_weights(*layer, folder); }), says("has neither"));
  io::write_safetensors(folder / "a", {{"weight", torch::ones({1, 1})}});
  io::write_safetensors(folder / "b", {{"weight", torch::ones({1, 1})}, {"bias", torch::ones(1)}});
  io::write_file(folder / "c", {"version https://git-lfs"});
  EXPECT_THAT(with_index("[]"), says("index.json", "weight_map"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "../a"}})"), says("same folder"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "a"}})"), says("lacks 'bias'"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "b", "weight": "a"}})"), says("another file"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "c"}})"), says("git lfs pull"));
  EXPECT_THAT(with_index(R"({"weight_map": {"bias": "d"}})"), says("No such file"));
}

TEST(Weights, OptionsRenameTransposeAndExcuse) {
  const fs::path file = fresh_folder() / "w.safetensors";
  const at::Tensor weight = torch::randn({3, 2});
  io::write_safetensors(file, {{"net.weight", weight}, {"net.mask", torch::ones(1)}});
  nn::Linear layer(3, 2);
  const at::Tensor bias = layer->bias.clone();
  const WeightOptions options{.rename = [](const std::string& name) { return "net." + name; },
                              .transpose = {"w*"},
                              .allow_missing = {"bias"},
                              .ignore = {"*.mask"}};
  load_weights(*layer, file, options);
  EXPECT_TRUE(layer->weight.equal(weight.t()));
  EXPECT_TRUE(layer->bias.equal(bias));
  save_weights(*layer, file, options);
  EXPECT_TRUE(io::read_safetensors(file).at("net.weight").equal(weight));

  const auto with = [&](const WeightOptions& bad) {
    return error_of([&] { load_weights(*layer, file, bad); });
  };
  EXPECT_THAT(with({.transpose = {"wieght"}}), says("'wieght'", "matches no tensor"));
  EXPECT_THAT(with({.transpose = {"*"}}), says("'bias'", "no matrix"));
  EXPECT_THAT(with({.rename = [](const std::string&) { return "x"; }}), says("another tensor"));
}

TEST(Weights, AMismatchListsEverythingAndChangesNothing) {
  const fs::path file = fresh_folder() / "w.safetensors";
  Tied net;
  const at::Tensor before = net["norm.weight"].clone();
  save_weights(net, file);
  io::NamedTensors stored = io::read_safetensors(file);
  stored["norm.weight"] += 1;
  stored.erase("norm.bias");
  stored.erase("norm.running_var");
  stored["extra"] = torch::ones(1);
  stored["mix.weight"] = torch::ones({3, 2});
  stored["mix.bias"] = torch::ones(2, at::kChar);
  stored["head.weight"] = stored["words.weight"] + 1;
  io::write_safetensors(file, stored);
  EXPECT_THAT(error_of([&] { load_weights(net, file); }),
              says(file.string(), "'norm.bias' is missing", "'norm.running_var' is missing",
                   "'extra' is not part", "'mix.weight' has shape [3, 2], not [2, 3]",
                   "'mix.bias' holds integers", "differs from 'head.weight'"));
  EXPECT_TRUE(net["norm.weight"].equal(before));
}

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

TEST_P(FilesOn, ARunResumesOnAnotherPlacement) {
  for (const bool sharded : {false, true}) {
    const fs::path folder = fresh_folder();
    Training first(folder, place(3), sharded);
    EXPECT_EQ(first.checkpoints.resume(), Position());
    first.run(3);
    first.checkpoints.save(kThird);
    const at::Tensor drawn = torch::rand(2, first_device());
    first.run(3);
    for (const device::Placement& placement : {place(2), device::select("cpu")}) {
      Training second(folder, placement, sharded, /*seed=*/1);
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
              says(newest.string(), "'columns' is absent there", "ShardedOptimizer"));
  other.expect_as(untouched);

  Training wider(folder, device::select("cpu"), false);
  wider.parallel.module()->register_buffer("more", torch::ones(1));
  const auto resume = [&] { return error_of([&] { wider.checkpoints.resume(); }); };
  EXPECT_THAT(resume(), says("'model.more' is missing"));
  EXPECT_TRUE(wider.optimizer->state().empty());
  io::save_checkpoint(folder, 3, {}, {"tutti_train_checkpoint", 2});
  EXPECT_THAT(resume(), says("newer Tutti"));
  fs::resize_file(newest, 20);
  EXPECT_THAT(resume(), says("truncated", "move it away to resume from checkpoint-00000002"));
}

}  // namespace
}  // namespace tutti::train
