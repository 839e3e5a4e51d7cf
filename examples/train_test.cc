// The code of docs/train.md and docs/python_models.md.

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <filesystem>
#include <string>
#include <tuple>

#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/train/autocast.h"
#include "tutti/train/checkpoints.h"
#include "tutti/train/loader.h"
#include "tutti/train/loss_scaler.h"
#include "tutti/train/optimizers.h"
#include "tutti/train/python_model.h"
#include "tutti/train/weights.h"

namespace tutti {
namespace {

using torch::Tensor;
using torch::nn::Sequential;
namespace F = torch::nn::functional;

Sequential classifier() {
  return Sequential(torch::nn::Linear(4, 8), torch::nn::Tanh(), torch::nn::Linear(8, 2));
}

TEST(TrainGuide, TheLoopLearnsAndResumes) {
  const std::filesystem::path folder = ::testing::TempDir() + "/run";
  const Tensor inputs = torch::randn({100, 4}), labels = inputs.sum(1).gt(0).to(torch::kLong);
  const dp::ProcessGroup group;
  const auto run = [&](int64_t epochs) {
    torch::manual_seed(0);
    dp::DataParallel parallel(classifier, device::select("2xcpu"));
    Sequential& net = parallel.module();

    train::AdamW optimizer(net->parameters(), torch::optim::AdamWOptions(1e-2).weight_decay(0.1));

    train::LossScaler scaler({}, group);
    const auto step = [&](Tensor x, Tensor y) {
      optimizer.zero_grad();
      parallel.backward(
          [&](Sequential& replica, Tensor x, Tensor y) {
            const train::Autocast autocast(x.device().type(), torch::kHalf);
            return scaler.scale() *
                   dp::from_mean(F::cross_entropy(replica->forward(x), y), y.size(0));
          },
          x, y);
      if (!scaler.unscale(net->parameters())) return;
      dp::clip_grad_norm(net->parameters(), 1.0);
      optimizer.step();
    };

    const dp::Sampler sampler(inputs.size(0), {.batch_size = 32}, group);
    const auto read = [&](int64_t item) { return std::tuple(inputs[item], labels[item]); };

    train::Checkpoints checkpoints(folder, group);
    checkpoints.add("model", *net).add("optimizer", optimizer).add("scaler", scaler);
    for (train::Position at = checkpoints.resume(); at.epoch < epochs; ++at.epoch, at.batch = 0) {
      for (const auto& [x, y] :
           train::load_batches(sampler, at.epoch, read, {.first_batch = at.batch})) {
        step(x, y);
        ++at.batch;
        if (++at.step % 10 == 0) checkpoints.save(at);
      }
    }
    return net;
  };
  Sequential whole = run(14);
  EXPECT_GT(whole->forward(inputs).argmax(1).eq(labels).sum().item<int>(), 80);
  // It goes on from step 50.
  EXPECT_TRUE(run(14)->forward(inputs).equal(whole->forward(inputs)));
}

TEST(TrainGuide, WeightsTravel) {
  const std::filesystem::path folder = ::testing::TempDir();
  Sequential net = classifier(), other = classifier();
  train::save_weights(*net, folder / "model.safetensors");
  train::load_weights(*other, folder / "model.safetensors");
  EXPECT_TRUE(other->parameters()[0].equal(net->parameters()[0]));

  const train::WeightOptions published{
      .rename = [](const std::string& name) { return "encoder." + name; },
      .transpose = {"0.weight"},
      .allow_missing = {"2.*"},
      .ignore = {"pooler.*"}};
  train::save_weights(*classifier(), folder / "pretrained", published);
  train::load_weights(*net, folder / "pretrained", published);
  EXPECT_FALSE(other->parameters()[0].equal(net->parameters()[0]));
}

TEST(TrainGuide, APythonModelTakesAStepAndNamedInputs) {
  const std::filesystem::path folder = "tests/python_models/testdata";
  const Tensor x = torch::randn({6, 4}), labels = torch::randint(3, {6});

  dp::DataParallel parallel(
      [&] { return train::PythonModel(folder / "train.pt2", folder / "eval.pt2"); });
  train::AdamW optimizer(parallel.module()->parameters(), 1e-3);
  torch::nn::functional::cross_entropy(parallel.forward(x), labels).backward();
  optimizer.step();

  const Tensor start = train::PythonModel(folder / "train.pt2")->parameters()[0];
  EXPECT_FALSE(parallel.module()->parameters()[0].equal(start));
  train::PythonModel net(folder / "gpt2.pt2");
  const Tensor ids = torch::randint(64, {2, 5}), mask = torch::ones_like(ids);

  const c10::IValue result = net->call({}, {{"input_ids", ids}, {"attention_mask", mask}});
  const Tensor logits = result.toGenericDict().at("logits").toTensor();

  EXPECT_TRUE(logits.equal(net->forward(ids, mask)));
}

}  // namespace
}  // namespace tutti
