#include "tutti/asr/internal/trainer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <numbers>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/asr/internal/batches.h"
#include "tutti/asr/internal/model_files.h"
#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/dp/apply/workers.h"
#include "tutti/tests/support/devices.h"
#include "tutti/train/files.h"
#include "tutti/train/json.h"
#include "tutti/train/model_folder.h"

namespace tutti::asr::internal {
namespace {

using testing::Hardware;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A language of two words, each a tone. Clip n spells n + 2 in binary, after its leading one.
std::vector<Clip> tones() {
  const at::Generator noise = at::detail::createCPUGenerator(0);
  std::vector<Clip> clips;
  for (int64_t n = 0; n < 14; ++n) {
    std::vector<torch::Tensor> parts;
    std::string text;
    for (int64_t bits = n + 2; bits > 1; bits /= 2) {
      const double hertz = bits % 2 == 0 ? 500 : 2000;
      parts.push_back((torch::arange(800 + 10 * n) * (2 * std::numbers::pi * hertz / 8000)).sin());
      parts.push_back(torch::zeros(500));
      text += std::string(text.empty() ? "" : " ") + (bits % 2 == 0 ? "low" : "high");
    }
    const torch::Tensor wave = torch::cat(parts);
    clips.push_back({wave + 0.01 * torch::randn(wave.sizes(), noise), text, n + 1});
  }
  return clips;
}

ModelConfig small_config(double dropout = 0) {
  const ConformerOptions encoder{.bands = 12,
                                 .width = 16,
                                 .layers = 1,
                                 .heads = 2,
                                 .kernel_size = 3,
                                 .dropout = dropout,
                                 .subsampling_channels = 4};
  return ModelConfig::for_rate(8000, encoder, Tokens(TokenKind::kWords, {"high", "low"}));
}

// Three steps an epoch, of 6, 6 and 2 clips.
std::vector<double> losses(Recognizer& recognizer, int64_t epochs,
                           const std::vector<Clip>& clips = tones()) {
  std::vector<double> seen;
  fit(recognizer, clips,
      {.recipe = {.encoder = {}, .epochs = epochs, .batch_size = 6, .learning_rate = 0.02},
       .after_step = [&](int64_t, const at::Tensor& loss) {
         seen.push_back(loss.item<double>());
       }});
  return seen;
}

class TrainerOn : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(TrainerOn);

TEST_P(TrainerOn, FirstTwentyLossesDoNotDependOnTheReplicaCount) {
  const auto run = [](int replicas) {
    torch::manual_seed(1);
    Recognizer recognizer(small_config(), place(replicas));
    return losses(recognizer, 7);
  };
  const std::vector<double> expected = run(1);
  ASSERT_EQ(expected.size(), 21);
  for (const int replicas : {2, 3}) {
    const std::vector<double> actual = run(replicas);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_NEAR(actual.at(i), expected[i], 1e-3 * expected[i]) << replicas << ", step " << i;
    }
  }
}

TEST_P(TrainerOn, LearnsInEitherPrecisionAndItsFolderReadsBack) {
  for (const auto precision : {train::Precision::kFloat32, train::Precision::kBFloat16}) {
    Recognizer trained(small_config(), place(2), {.precision = precision});
    losses(trained, 30);
    const WordErrors errors = evaluate(trained, tones(), {});
    EXPECT_EQ(errors.words, 34);
    EXPECT_EQ(errors.errors, 0);

    const std::filesystem::path folder = ::testing::TempDir();
    save_model(folder, trained.config(), trained.model());
    Recognizer loaded(read_model_config(folder), device::select("cpu"));
    train::load_weights(folder, *loaded.model());
    const std::vector<Clip> clips = tones();
    EXPECT_THAT(loaded.transcribe({clips[13], clips[0], {torch::zeros(0), ""}, clips[3]}),
                ::testing::ElementsAre("high high high", "low", "", "high low"));
  }
}

class RepeatableOn : public testing::OnDevices {};
TUTTI_ON_DEVICES(RepeatableOn, Hardware::kCpu, Hardware::kSim);

TEST_P(RepeatableOn, ARunWithDropoutAndAugmentationRepeatsBitForBit) {
  const std::vector<Clip> clips = tones();
  const auto run = [&](double dropout, bool augment) {
    torch::manual_seed(1);
    Recognizer recognizer(small_config(dropout), place(3), {.augment = augment});
    return losses(recognizer, 2, clips);
  };
  const std::vector<double> first = run(0.1, true);
  EXPECT_EQ(run(0.1, true), first);
  EXPECT_NE(run(0, true), first);
  EXPECT_NE(run(0.1, false), first);
}

class Simulated : public testing::OnDevices {};
TUTTI_ON_DEVICES(Simulated, Hardware::kSim);

TEST_P(Simulated, OnlyLibTorchsCtcOperatorWaitsInATrainingStep) {
  const torch::Tensor logits = torch::ones({1, 2, 3}, first_device()).requires_grad_();
  const torch::Tensor target = torch::ones({1, 1}, logits.options().dtype(torch::kLong));
  const int64_t before = device::sim::counters().host_waits;
  torch::ctc_loss(logits.transpose(0, 1), target, {2}, {1}, 2, at::Reduction::Sum).backward();
  const int64_t ctc_waits = device::sim::counters().host_waits - before;

  Recognizer recognizer(small_config(0.1), place(2), {.augment = true});
  std::vector<int64_t> waits;
  fit(recognizer, tones(),
      {.recipe = {.encoder = {}, .batch_size = 4}, .after_step = [&](int64_t, const at::Tensor&) {
         waits.push_back(device::sim::counters().host_waits);
       }});
  ASSERT_EQ(waits.size(), 4);
  EXPECT_EQ(waits[3] - waits[0], 3 * 2 * ctc_waits);  // Three steps on two replicas.
}

TEST(Trainer, DropsClipsTooShortForTheirTextsAndTrainsOnEmptyTexts) {
  // 400 samples make two frames.
  std::vector<Clip> clips = {{torch::ones(400), "low high", 1},
                             {torch::ones(400), "low low", 2},
                             {torch::zeros(400), "", 3},
                             {torch::zeros(0), "", 4}};
  EXPECT_THAT(drop_unalignable(small_config(), clips), ::testing::ElementsAre(2, 4));
  ASSERT_EQ(clips.size(), 2);
  Recognizer recognizer(small_config(), device::select("2xcpu"));
  for (const double loss : losses(recognizer, 3, clips)) EXPECT_GT(loss, 0);
}

// This program links soxr, which brings an OpenMP runtime of its own.
TEST(Trainer, ReplicasShareTheThreadsBesideASecondOpenMpRuntime) {
  const int before = at::get_num_threads();
  at::set_num_threads(2);
  dp::Workers(device::select("2xcpu")).run([](size_t) { EXPECT_EQ(at::get_num_threads(), 1); });
  at::set_num_threads(before);
}

TEST(Trainer, StopsWhenTheLossIsNotFinite) {
  Recognizer recognizer(small_config(), device::select("cpu"));
  recognizer.model()->parameters().back().detach().fill_(NAN);
  EXPECT_THAT([&] { losses(recognizer, 1); },
              ThrowsMessage<std::runtime_error>(HasSubstr("finite")));
}

TEST(CtcModel, AClipsLogitsIgnoreItsGainItsPaddingAndItsBatchMates) {
  const std::vector<Clip> clips = tones();
  CtcModel model(small_config(0.1), /*augment=*/true);
  model->eval();
  const auto [alone, length] = pad_waves(clips, {0});
  const torch::Tensor expected = model(alone, length)[0];
  ASSERT_EQ(expected.size(0), small_config().frames(alone.size(1)));

  const auto [waves, lengths] = pad_waves(clips, {0, 13});
  waves[0].mul_(3).slice(0, alone.size(1)).fill_(1000);
  waves[1].mul_(100);
  EXPECT_TRUE(model(waves, lengths)[0].slice(0, 0, expected.size(0)).allclose(expected, 0, 1e-3));
}

TEST(ModelConfig, NamesTheFieldThatIsWrong) {
  const std::filesystem::path folder = ::testing::TempDir();
  for (const auto& [field, value, message] :
       std::vector<std::tuple<std::string, train::Json, std::string>>{
           {"/encoder/width", 1 << 30, "encoder.width must be an integer from 2 to 1024"},
           {"/encoder", 3, "encoder.subsampling must be"},
           {"/features/hop_length", 0, "features.hop_length"},
           {"/head/type", "other", "head.type must be ctc"},
           {"/tokens/symbols/0", 7, "tokens.symbols"},
           {"/format_version", 2, "newer Tutti"}}) {
    save_model(folder, small_config(), CtcModel(small_config()));
    train::Json json = train::parse_json(train::read_file(folder / "config.json", 9999));
    json[train::Json::json_pointer(field)] = value;
    train::write_file(folder / "config.json", {json.dump()});
    EXPECT_THAT([&] { read_model_config(folder); },
                ThrowsMessage<std::runtime_error>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace tutti::asr::internal
