#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tutti/dp/sampler.h"
#include "tutti/tests/released/f63e42c/runs.h"
#include "tutti/train/autocast.h"
#include "tutti/train/loader.h"
#include "tutti/train/prefetcher.h"
#include "tutti/train/weights.h"

namespace released {
namespace {

namespace fs = std::filesystem;

const fs::path kRelease = "tests/released/f63e42c";

fs::path scratch(const std::string& name) {
  fs::path folder = fs::path(testing::TempDir()) / name;
  fs::remove_all(folder);
  fs::create_directories(folder);
  return folder;
}

// A line of a file in expected/: what the release gave for steps 3 to 6 of a run.
struct Expected {
  std::string name;
  std::vector<double> losses = std::vector<double>(4);
  double digest = 0;
};

std::vector<Expected> read_expected(const std::string& name) {
  std::ifstream file(kRelease / "expected" / name);
  std::vector<Expected> all;
  for (Expected line; file >> line.name; all.push_back(line)) {
    for (double& loss : line.losses) file >> loss;
    file >> line.digest;
  }
  return all;
}

void expect_steps(Run& run, int64_t first, int64_t end, const Expected& expected) {
  const auto near = [](double actual, double wanted) {
    EXPECT_NEAR(actual, wanted, 1e-8 * std::abs(wanted));
  };
  for (int64_t step = first; step < end; ++step) near(run.step(step), expected.losses[step - 3]);
  if (end == 7) near(run.digest(), expected.digest);
}

TEST(Released, StoredCheckpointsResumeAndAreSavedAgain) {
  const std::vector<Expected> runs = read_expected("kit.txt");
  ASSERT_EQ(runs.size(), 19);
  for (const Expected& expected : runs) {
    for (const std::string devices : {"cpu", "3xcpu"}) {
      SCOPED_TRACE(expected.name + " on " + devices);
      const fs::path folder = scratch(expected.name), file = "checkpoint-00000003.safetensors";
      fs::copy_file(kRelease / "stored/kit" / expected.name / file, folder / file);
      {
        released::Run run(expected.name, folder, devices);
        EXPECT_EQ(run.checkpoints.resume(), (train::Position{.epoch = 1, .batch = 2, .step = 3}));
        expect_steps(run, 3, 4, expected);
        run.checkpoints.save({.epoch = 1, .batch = 3, .step = 4});
      }
      released::Run run(expected.name, folder, "2xcpu");
      EXPECT_EQ(run.checkpoints.resume().step, 4);
      expect_steps(run, 4, 7, expected);
    }
  }
}

TEST(Released, StoredWeightsAndOptimizerArchivesLoad) {
  const std::vector<Expected> runs = read_expected("archives.txt");
  ASSERT_EQ(runs.size(), 2);
  for (const Expected& expected : runs) {
    SCOPED_TRACE(expected.name);
    const fs::path stored = kRelease / "stored/archives" / expected.name;
    released::Run run(expected.name, scratch("unused"), "3xcpu");
    train::load_weights(*run.parallel.module(), stored);
    torch::load(*run.optimizers[0], (stored / "optimizer.pt").string());
    torch::manual_seed(0);
    expect_steps(run, 3, 7, expected);
  }
}

TEST(Released, Optimizers) {
  const Tensor weight = torch::ones({2}).requires_grad_();
  train::AdamW optimizer(std::vector{weight}, optim::AdamWOptions(0.5).weight_decay(0));
  weight.sum().backward();
  optimizer.skip_next_step_if(torch::ones({}));
  optimizer.step();
  EXPECT_EQ(weight[0].item<float>(), 1);
  optimizer.step();
  EXPECT_NEAR(weight[0].item<float>(), 0.5, 1e-6);
  EXPECT_NEAR(optimizer.state_of(weight).at("exp_avg")[0].item<float>(), 0.1, 1e-6);
}

TEST(Released, MixedPrecision) {
  nn::Linear net(3, 1);
  train::LossScaler scaler(
      {.initial_scale = 8, .growth_factor = 4, .backoff_factor = 0.25, .growth_interval = 1});
  Tensor y;
  {
    const train::Autocast autocast(c10::kCPU);
    y = net(torch::ones({2, 3}));
    const train::Autocast off(c10::kCPU, torch::kFloat);
    EXPECT_EQ(net(torch::ones({2, 3})).scalar_type(), torch::kFloat);
  }
  EXPECT_EQ(y.scalar_type(), torch::kBFloat16);
  (scaler.scale() * y.sum()).backward();
  EXPECT_TRUE(scaler.unscale(net->parameters()));
  EXPECT_EQ(net->bias.grad().item<float>(), 2);
  EXPECT_EQ(scaler.scale(), 32);
  net->zero_grad();
  (scaler.scale() * INFINITY * net->bias.sum()).backward();
  EXPECT_FALSE(scaler.unscale(net->parameters()));
  EXPECT_EQ(scaler.scale(), 8);
}

TEST(Released, Loading) {
  const dp::Sampler sampler(5, {.batch_size = 2, .shuffle = false});
  const auto read = [](int64_t item) { return std::tuple(torch::tensor(item), torch::rand({3})); };
  int64_t total = 0;
  for (const auto& [items, noise] : train::load_batches(
           sampler, 0, read, {.first_batch = 1, .threads = 2, .pin_for = c10::kCPU, .seed = 1})) {
    total += items.sum().item<int64_t>();
    EXPECT_EQ(noise.size(1), 3);
  }
  EXPECT_EQ(total, 2 + 3 + 4);
  const auto count = [](const std::vector<std::tuple<Tensor, Tensor>>& all) { return all.size(); };
  EXPECT_EQ(train::load_batches(sampler, 0, read, count).next(), 2);

  train::Prefetcher squares(
      3, [](int64_t number) { return number * number; }, train::LoaderOptions{.first_batch = 2});
  EXPECT_EQ(squares.next(), 4);
  EXPECT_TRUE(squares.done());
}

TEST(Released, Weights) {
  const fs::path folder = scratch("weights");
  nn::Sequential net(nn::Linear(3, 2), nn::Linear(2, 2)), other(nn::Linear(3, 2), nn::Tanh());
  other->push_back(nn::Linear(2, 2));
  const train::WeightOptions published{
      .rename = [](const std::string& name) { return "encoder." + name; },
      .transpose = {"0.weight"},
      .allow_missing = {"2.*"},
      .ignore = {"encoder.1.*"},
      .dtype = torch::kDouble,
      .max_file_bytes = 50};
  train::save_weights(*net, folder, published);
  EXPECT_TRUE(fs::exists(folder / "model.safetensors.index.json"));
  train::load_weights(*other, folder, published);
  EXPECT_TRUE(other->parameters()[0].equal(net->parameters()[0]));
}

}  // namespace
}  // namespace released
