#include "tutti/internal/trainer/run.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <torch/torch.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "tutti/internal/app/chart.h"
#include "tutti/internal/app/signals.h"
#include "tutti/internal/io/checkpoint.h"
#include "tutti/internal/io/files.h"
#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/internal/trainer/precision.h"
#include "tutti/internal/trainer/schedule.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::trainer {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using testing::error_of;
using testing::says;

nn::Sequential make_net(c10::Device device = torch::kCPU) {
  torch::manual_seed(0);
  nn::Sequential net(nn::Linear(nn::LinearOptions(3, 4).bias(false)), nn::BatchNorm1d(4));
  net->to(device);
  return net;
}

at::Tensor backward(nn::Sequential& net, const at::Tensor& x) {
  const at::Tensor loss = (net->forward(x) - x.narrow(1, 0, 1)).square().sum();
  loss.backward();
  return loss.detach();
}

class OptimizerOn : public testing::OnDevices {};
TUTTI_ON_DEVICES(OptimizerOn, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(OptimizerOn, IsLibTorchsAdamWWithClippingAndABadStepLeavesNoTrace) {
  nn::Sequential net = make_net(first_device());
  nn::Sequential reference = make_net();
  Optimizer optimizer(io::state_of(*net), {.weight_decay = 0.1, .max_gradient_norm = 20});
  torch::optim::AdamW stock(reference->parameters(),
                            torch::optim::AdamWOptions(0.01).betas({0.9, 0.98}).weight_decay(0.1));
  for (int step = 0; step < 6; ++step) {
    const bool bad = step % 3 == 0;
    const at::Tensor x = torch::randn({5, 3}) * (bad ? NAN : 1);
    EXPECT_EQ(optimizer.step(0.01, backward(net, x.to(first_device()))).item<bool>(), bad);
    if (bad) continue;
    stock.zero_grad();
    backward(reference, x);
    nn::utils::clip_grad_norm_(reference->parameters(), 20);
    stock.step();
  }
  EXPECT_TRUE(testing::same_parameters(*net, *reference, 1e-5));
  EXPECT_TRUE(testing::close(net->buffers()[1], reference->buffers()[1], 1e-5));
}

TEST_P(OptimizerOn, MuonEvensOutTheMomentumsSingularValuesAndIsOtherwiseAdamW) {
  const auto fresh = [&](at::IntArrayRef shape) {
    return torch::ones(shape, first_device()).requires_grad_();
  };
  const at::Tensor dense = fresh({25, 2, 2, 1}), depthwise = fresh({3, 1, 2, 2}),
                   twin = fresh({3, 1, 2, 2});
  OptimizerOptions options{.weight_decay = 0.5, .max_gradient_norm = 1e9};
  Optimizer adamw(io::NamedTensors{{"twin", twin}}, options);
  options.rule = Rule::kMuon;
  Optimizer muon(io::NamedTensors{{"dense", dense}, {"depthwise", depthwise}}, options);
  at::Tensor momentum = torch::zeros({25, 4});
  for (int step = 0; step < 4; ++step) {
    const at::Tensor before = dense.detach().cpu().clone(),
                     loss = torch::full({}, step == 1 ? NAN : 1, first_device());
    const at::Tensor gradient = torch::randn({25, 4}) * torch::tensor({1.0, 0.3, 0.1, 0.03});
    dense.mutable_grad() =
        gradient.view_as(dense).to(first_device(), /*non_blocking=*/false, /*copy=*/true);
    depthwise.mutable_grad() = torch::randn({3, 1, 2, 2}).to(first_device());
    twin.mutable_grad() = depthwise.grad().clone();
    muon.step(0.1, loss);
    adamw.step(0.1, loss);
    EXPECT_TRUE(depthwise.equal(twin));
    if (step == 1) {
      EXPECT_TRUE(dense.cpu().equal(before));
      continue;
    }
    momentum = 0.9 * momentum + gradient;
    const auto [u, values, v] = torch::svd(gradient + 0.9 * momentum);
    // 0.2 times the root of 25 rows is 1.
    const at::Tensor taken =
        u.t().mm((0.95 * before - dense.detach().cpu()).flatten(1) / 0.1).mm(v);
    EXPECT_LT((taken - taken.diag().diag()).abs().max().item<float>(), 1e-3);
    EXPECT_LT((taken.diag() - 1).abs().max().item<float>(), 0.35);
  }
}

// Four steps an epoch, on noise.
struct Toy : Task {
  io::Json plan() const override { return {{"--size", size}}; }
  void add_to(train::Checkpoints& checkpoints) override {
    optimizer.add_to(checkpoints.add("model", *net));
  }
  int64_t begin_epoch(int64_t) override { return 4; }
  StepResult step(const Step& step) override {
    at::Tensor x = torch::randn({size, 3});
    during(4 * (step.epoch - 1) + step.index + 1, x);
    const at::Tensor loss = backward(net, x);
    return {loss, optimizer.step(0.1 * step.progress, loss)};
  }
  io::Json validate() override { return {{"valid_wer", 50}}; }
  void save(const fs::path& folder, const io::Json&) override {
    io::save_model(folder, {"toy"}, {}, io::state_of(*net));
  }

  int64_t size = 5;
  std::function<void(int64_t step, at::Tensor& x)> during = [](int64_t, at::Tensor&) {};
  nn::Sequential net = make_net();
  Optimizer optimizer{io::state_of(*net), {}};
};

class Runs : public ::testing::Test {
 protected:
  io::Json run(Toy toy, int64_t epochs = 3, const char* name = "run") const {
    return trainer::Run("toy", {.out = root_ / name, .resume = true, .devices = "cpu"})
        .train(toy, epochs);
  }

  static Toy toy_that(const std::function<void(int64_t, at::Tensor&)>& during) {
    Toy toy;
    toy.during = during;
    return toy;
  }

  void expect_the_end_of_an_unbroken_run() const {
    const io::Json resumed = run({});
    const io::Json unbroken = run({}, 3, "unbroken");
    EXPECT_EQ(app::series_of(resumed, "train_loss").values,
              app::series_of(unbroken, "train_loss").values);
    EXPECT_EQ(io::read_file(folder_ / io::kWeightsFile, 9999),
              io::read_file(root_ / "unbroken" / io::kWeightsFile, 9999));
  }

  fs::path newest() const { return io::list_checkpoints(folder_).rbegin()->second; }

  fs::path root_ = fs::path(::testing::TempDir()) /
                   ::testing::UnitTest::GetInstance()->current_test_info()->name();
  fs::path folder_ = root_ / "run";
};

TEST_F(Runs, ASignalSavesAndTheRunContinuesExactly) {
  for (const auto& [step, signal] : {std::pair(2, SIGINT), {4, SIGTERM}, {7, SIGINT}}) {
    const Toy toy =
        toy_that([&](int64_t now, at::Tensor&) { std::raise(now == step ? signal : 0); });
    EXPECT_THAT([&] { run(toy); },
                ::testing::Throws<app::Stopped>(::testing::Field(&app::Stopped::signal, signal)));
    EXPECT_EQ(io::Checkpoint(newest()).record["step"], step);
  }
  expect_the_end_of_an_unbroken_run();
  EXPECT_EQ(io::list_checkpoints(folder_).size(), 2);
  EXPECT_EQ(std::ranges::count(io::read_file(folder_ / "metrics.jsonl", 9999), '\n'), 3);
}

TEST_F(Runs, AResumedRunTakesTheCheckpointsShardsAndRefusesOthers) {
  const auto shards_after = [&](int64_t epochs, std::optional<int64_t> shards) {
    trainer::Run resumed("toy",
                         {.out = folder_, .resume = true, .devices = "cpu", .shards = shards});
    Toy toy;
    resumed.train(toy, epochs);
    return resumed.shards();
  };
  EXPECT_EQ(shards_after(1, 4), 4);
  EXPECT_EQ(shards_after(2, std::nullopt), 4);
  EXPECT_EQ(shards_after(3, 4), 4);
  EXPECT_THAT(error_of([&] { shards_after(4, 3); }), says("--shards 4", "this run has 3"));
  EXPECT_THAT(error_of([&] { shards_after(4, 0); }), says("--shards 4", "this run has 0"));
}

TEST_F(Runs, ASignalDuringTheLastSaveIsNotLost) {
  struct Interrupted : Toy {
    void save(const fs::path&, const io::Json&) override { std::raise(SIGTERM); }
  } toy;
  EXPECT_THROW(trainer::Run("toy", {.out = folder_, .devices = "cpu"}).train(toy, 1), app::Stopped);
}

TEST(StopSignals, TakeAnEchoOrAHangUpForNoSecondRequest) {
  const app::StopSignals signals;
  std::raise(SIGINT);
  std::raise(SIGINT);
  std::raise(SIGTERM);
  std::this_thread::sleep_for(std::chrono::milliseconds(600));
  std::raise(SIGHUP);
  EXPECT_EQ(app::StopSignals::received(), SIGINT);
}

TEST_F(Runs, AFullDiskLeavesTheLastCheckpoint) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, SIG_IGN);
  const Toy toy = toy_that([&](int64_t step, at::Tensor&) {
    const rlimit small = {.rlim_cur = 1000, .rlim_max = before.rlim_max};
    if (step == 8) setrlimit(RLIMIT_FSIZE, &small);
  });
  const std::string message = error_of([&] { run(toy); });
  setrlimit(RLIMIT_FSIZE, &before);
  // The limit may have cut the log short too.
  std::cerr.clear();
  EXPECT_THAT(message, says("cannot write", "checkpoint-00000008.safetensors"));
  expect_the_end_of_an_unbroken_run();
}

TEST_F(Runs, ADamagedCheckpointIsRefusedAndTheOneBeforeServes) {
  run({});
  const fs::path newest = Runs::newest();
  std::string bytes = io::read_file(newest, 99999);
  io::write_file(newest, {std::string_view(bytes).substr(0, bytes.size() - 1)});
  EXPECT_THAT(error_of([&] { run({}); }), says(newest.string(), "truncated", "00000008"));
  bytes[bytes.size() - 500] ^= 1;
  io::write_file(newest, {bytes});
  EXPECT_THAT(error_of([&] { run({}); }), says(newest.string(), "corrupt", "00000008"));
  fs::remove(newest);
  expect_the_end_of_an_unbroken_run();
}

TEST_F(Runs, OnlyTheEpochsMayChangeOnResuming) {
  run({});
  Toy other;
  other.size = 6;
  EXPECT_THAT(error_of([&] { run(other); }), says("has --size 5, but this run has 6"));
  EXPECT_THAT(error_of([&] { run({}, 2); }), says("reached epoch 3"));
  EXPECT_EQ(run({}, 5).size(), 5);
}

TEST_F(Runs, StepsThatAreNotFiniteAreSkippedAndCounted) {
  const io::Json history =
      run(toy_that([](int64_t step, at::Tensor& x) { x *= step == 6 ? NAN : 1; }));
  EXPECT_THAT(app::series_of(history, "skipped_steps").values, ::testing::ElementsAre(0, 1, 0));
  EXPECT_THAT(app::series_of(history, "train_loss").values, ::testing::Each(::testing::Gt(0)));
  const Toy broken = toy_that([](int64_t, at::Tensor& x) { x *= NAN; });
  EXPECT_THAT(error_of([&] { run(broken, 4); }), says("no step of epoch 4 had a finite loss"));
}

TEST_F(Runs, AFolderIsTakenOnlyIfNothingInItCanBeLost) {
  const auto refusal = [&](bool resume) {
    return error_of([&] { OutputFolder(folder_, resume); });
  };
  EXPECT_EQ(refusal(false), "no exception");
  // As another process would hold it.
  const int held = open((folder_ / OutputFolder::kLogFile).c_str(), O_RDONLY);
  ASSERT_EQ(flock(held, LOCK_EX | LOCK_NB), 0);
  EXPECT_THAT(refusal(true), says("another run"));
  close(held);
  EXPECT_THAT(refusal(false), says("is not empty"));
  EXPECT_EQ(refusal(true), "no exception");
  io::write_file(folder_ / io::kWeightsFile, {});
  EXPECT_THAT(refusal(true), says("no checkpoint"));
  EXPECT_THAT(error_of([&] { OutputFolder::check(folder_ / io::kWeightsFile, false); }),
              says("is not a folder"));
}

TEST_F(Runs, RunFoldersAreFresh) {
  setenv("BUILD_WORKSPACE_DIRECTORY", root_.c_str(), 1);
  const fs::path first = OutputFolder::create_fresh("toy");
  EXPECT_EQ(first.parent_path(), root_ / "runs");
  EXPECT_NE(OutputFolder::create_fresh("toy"), first);
  unsetenv("BUILD_WORKSPACE_DIRECTORY");
}

TEST(Charts, PlotWhatIsFiniteAndEscapeTheirText) {
  const std::string svg = app::draw_charts(
      {{"a < b", {{"loss", {10, NAN, 0, 1}}}, /*logarithmic=*/true}, {"empty", {{"none", {NAN}}}}});
  // 1 is at the bottom right, and 10 halfway up to 100.
  EXPECT_THAT(svg, says("a &lt; b", "points=\"60.0,145.0 440.0,250.0 \""));
  EXPECT_THAT(svg, ::testing::Not(::testing::ContainsRegex("nan|inf|empty")));
}

TEST(WarmupCosine, RisesToThePeakThenFallsToZero) {
  const WarmupCosine schedule{.peak = 2, .warmup = 0.2};
  EXPECT_DOUBLE_EQ(schedule.at(0.05), 0.5);
  EXPECT_DOUBLE_EQ(schedule.at(0.2), 2);
  EXPECT_DOUBLE_EQ(schedule.at(0.6), 1);
  EXPECT_GT(schedule.at(0.99), 0);
  EXPECT_DOUBLE_EQ(schedule.at(9), 0);
}

TEST(Autocast, HoldsForItsScopeAndSeesNewWeights) {
  torch::nn::Linear layer(torch::nn::LinearOptions(2, 1).bias(false));
  const torch::Tensor x = torch::ones({1, 2});
  {
    const Autocast autocast(parse_precision("bf16"), c10::kCPU);
    EXPECT_EQ(layer(x).scalar_type(), torch::kBFloat16);
    layer->weight.detach().fill_(3);
    EXPECT_EQ(layer(x).item<float>(), 6);
  }
  EXPECT_EQ(layer(x).scalar_type(), torch::kFloat32);
  EXPECT_THROW(parse_precision("fp16"), std::invalid_argument);
}

}  // namespace
}  // namespace tutti::trainer
