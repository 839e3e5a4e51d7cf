#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tutti/asr/internal/inference/evaluation.h"
#include "tutti/asr/internal/inference/pipeline.h"
#include "tutti/asr/internal/model/model_files.h"
#include "tutti/asr/internal/training/speech_task.h"
#include "tutti/asr/testing/tones.h"
#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/dp/apply/workers.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/kernel_switch.h"

namespace tutti::asr::internal {
namespace {

using testing::Hardware;

constexpr HeadKind kHeads[] = {HeadKind::kCtc, HeadKind::kTransducer};

// Three steps an epoch, of 6, 6 and 2 clips.
std::vector<at::Tensor> train(Recognizer& recognizer, const TrainingSet& set, int64_t epochs,
                              double speed_perturbation = 0) {
  const TrainJob job{
      .recipe = {.batch_size = 6, .learning_rate = 0.02, .speed_perturbation = speed_perturbation}};
  const trainer::RunOptions options;
  SpeechTask task(recognizer, set, set.clips, job, options);
  std::vector<at::Tensor> losses;
  for (int64_t epoch = 1; epoch <= epochs; ++epoch) {
    for (int64_t index = 0, steps = task.begin_epoch(epoch); index < steps; ++index) {
      losses.push_back(task.step({epoch, index, (losses.size() + 0.5) / (epochs * steps)}).loss);
    }
  }
  return losses;
}

class Training : public testing::OnDevices {
 protected:
  TrainingSet set_ = tones();
};
TUTTI_ON_ALL_DEVICES(Training);

TEST_P(Training, FirstTwentyLossesDoNotDependOnTheReplicaCount) {
  for (const HeadKind head : kHeads) {
    const auto run = [&](int replicas) {
      torch::manual_seed(1);
      Recognizer recognizer(small_config(head), place(replicas));
      return torch::stack(train(recognizer, set_, 7, 0.1)).cpu();
    };
    const at::Tensor expected = run(1);
    ASSERT_EQ(expected.numel(), 21);
    for (const int replicas : {2, 3}) {
      EXPECT_LT((run(replicas) / expected - 1).abs().max().item<double>(), 1e-3) << replicas;
    }
  }
}

class WithKernels : public Training {
  const testing::KernelSwitch kernels_{"1"};
};
TUTTI_ON_DEVICES(WithKernels, Hardware::kSim, Hardware::kCuda);

TEST_P(WithKernels, FirstTwentyLossesAreTheCpus) {
  for (const HeadKind head : kHeads) {
    const auto run = [&](const device::Placement& placement) {
      torch::manual_seed(1);
      Recognizer recognizer(small_config(head, /*dropout=*/0.1), placement,
                            {.model = {.masks = {{.frequency_masks = 2, .frequency_width = 3}}}});
      return torch::stack(train(recognizer, set_, 7, 0.1)).cpu();
    };
    const at::Tensor expected = run(device::select("cpu"));
    ASSERT_EQ(expected.numel(), 21);
    for (const int replicas : {1, 2}) {
      EXPECT_LT((run(place(replicas)) / expected - 1).abs().max().item<double>(), 1e-3) << replicas;
    }
  }
}

TEST_P(Training, EitherHeadLearnsInEitherPrecisionAndItsFolderReadsBack) {
  // A transducer can learn a repeated word's count but not its time, which a search cannot use.
  TrainingSet set;
  for (size_t i = 0; i < set_.clips.size(); ++i) {
    const std::string& text = set_.clips[i].text;
    if (text.find("low low") != std::string::npos || text.find("high high") != std::string::npos)
      continue;
    set.clips.push_back(set_.clips[i]);
    set.sizes.push_back(set_.sizes[i]);
  }
  for (const HeadKind head : kHeads) {
    for (const auto precision : {trainer::Precision::kFloat32, trainer::Precision::kBFloat16}) {
      torch::manual_seed(1);
      Recognizer trained(small_config(head), place(2), {.precision = precision});
      const std::vector<at::Tensor> losses = train(trained, set, 80);
      EXPECT_LT(losses.back().item<double>(), 0.02 * losses[0].item<double>());
      const Score score = evaluate(trained, set.clips, {.search = 16});
      EXPECT_EQ(score.words, 12);
      EXPECT_EQ(score.word_errors(), 0);

      save_model(test_folder(), trained.config(), trained.model());
      for (const Precision stored : {Precision::kFloat32, Precision::kInt8}) {
        const auto loaded = open_listener(test_folder(), device::select("cpu"), stored);
        EXPECT_EQ(evaluate(*loaded, set.clips, {.search = 16}).word_errors(), 0);
      }
    }
  }
}

TEST_P(Training, AccumulatedBatchesWeighTheirTokensAlike) {
  const ModelConfig config = small_config(HeadKind::kTransducer);
  const Recipe recipe{.batch_size = 5, .accumulate = 3};
  const std::vector<Examples> batches =
      Loader(set_, fits_faster(set_, config, recipe), config, recipe, 0, 1, {}).take(0);
  ASSERT_EQ(batches.size(), 3);
  Recognizer recognizer(config, place(2));
  double sum = 0;
  for (const Examples& batch : batches) {
    sum += recognizer.backward({batch}).item<double>() * batch.targets.lengths.sum().item<double>();
  }
  EXPECT_NEAR(recognizer.backward(batches).item<double>(), sum / 34, 1e-5);
}

class Repeatable : public Training {};
TUTTI_ON_DEVICES(Repeatable, Hardware::kCpu, Hardware::kSim);

TEST_P(Repeatable, ARunWithDropoutAndAugmentationRepeatsBitForBit) {
  const auto run = [&](double dropout, int64_t masks, double speed) {
    torch::manual_seed(1);
    Recognizer recognizer(small_config(HeadKind::kCtc, dropout), place(3),
                          {.model = {.masks = {{.frequency_masks = masks, .frequency_width = 3}}}});
    return torch::stack(train(recognizer, set_, 2, speed)).cpu();
  };
  const at::Tensor first = run(0.1, 2, 0.1);
  EXPECT_TRUE(run(0.1, 2, 0.1).equal(first));
  EXPECT_FALSE(run(0, 2, 0.1).equal(first));
  EXPECT_FALSE(run(0.1, 0, 0.1).equal(first));
  EXPECT_FALSE(run(0.1, 2, 0).equal(first));
}

class Simulated : public Training {};
TUTTI_ON_DEVICES(Simulated, Hardware::kSim);

TEST_P(Simulated, OnlyLibTorchsCtcOperatorWaitsInATrainingStep) {
  const auto waits_of = [](const auto& work) {
    const int64_t before = device::sim::counters().host_waits;
    work();
    return device::sim::counters().host_waits - before;
  };
  const at::Tensor logits = torch::ones({1, 2, 3}, first_device()).requires_grad_();
  const at::Tensor target = torch::ones({1, 1}, logits.options().dtype(torch::kLong));
  const int64_t ctc_waits = waits_of([&] {
    torch::ctc_loss(logits.transpose(0, 1), target, {2}, {1}, 2, at::Reduction::Sum).backward();
  });
  for (const HeadKind head : kHeads) {
    Recognizer recognizer(small_config(head, 0.1), place(2),
                          {.model = {.masks = audio::SpecAugmentOptions()}});
    train(recognizer, set_, 1);
    // Three steps on two replicas.
    EXPECT_EQ(waits_of([&] { train(recognizer, set_, 1); }),
              head == HeadKind::kCtc ? 3 * 2 * ctc_waits : 0);
  }
}

int64_t bytes_of(const std::vector<at::Tensor>& tensors) {
  int64_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += static_cast<int64_t>(tensor.nbytes());
  return bytes;
}

// Its weights outweigh its buffers and the batches.
ModelConfig wide_config(HeadKind head) {
  ModelConfig config = small_config(head);
  config.encoder.width = 96;
  return config;
}

TEST_P(Simulated, AnAccumulatedStepSendsTheWeightsOnceAndKeepsTheStateOnEveryDevice) {
  Recognizer recognizer(wide_config(HeadKind::kTransducer), place(2));
  const TrainJob job{.recipe = {.batch_size = 2, .accumulate = 3}};
  const trainer::RunOptions options;
  SpeechTask task(recognizer, set_, set_.clips, job, options);
  ASSERT_GE(task.begin_epoch(1), 2);
  task.step({.index = 0, .progress = 0.1});
  const auto before = device::sim::counters();
  task.step({.index = 1, .progress = 0.2});
  const auto after = device::sim::counters();
  const auto model = static_cast<double>(bytes_of(recognizer.model()->parameters()));
  // Each batch's gradients go to their owners, and the new weights come back once.
  EXPECT_NEAR((after.peer_bytes - before.peer_bytes) / model, 3 + 1, 0.1);
  EXPECT_EQ(after.host_waits, before.host_waits);

  std::vector<at::Tensor> on_second;
  for (const at::Tensor& tensor : task.optimizer().momenta()) {
    if (tensor.device() == recognizer.devices()[1]) on_second.push_back(tensor);
  }
  EXPECT_NEAR(bytes_of(on_second) / model, 0.5, 0.025);
}

TEST_P(Simulated, TranscribingSendsTheModelOnceAndWaitsForNoCheck) {
  Recognizer recognizer(wide_config(HeadKind::kCtc), place(2));
  // Three batches of 32.
  const std::vector<Utterance> clips(96, set_.clips[0]);
  const std::vector<at::Tensor> waves(96, speak_tones(clips[0].text));
  const auto cost_of = [](const auto& work) {
    const auto before = device::sim::counters();
    work();
    const auto after = device::sim::counters();
    return device::sim::Counters{.peer_bytes = after.peer_bytes - before.peer_bytes,
                                 .host_waits = after.host_waits - before.host_waits};
  };
  recognizer.recognize(waves, 1);
  const auto checked = cost_of([&] { recognizer.recognize(waves, 1); });
  const auto held = cost_of([&] { evaluate(recognizer, clips, {}); });
  EXPECT_EQ(held.host_waits, checked.host_waits - 3);
  EXPECT_LE(held.peer_bytes,
            bytes_of(recognizer.model()->parameters()) + bytes_of(recognizer.model()->buffers()));
}

TEST(Heads, TellWhichTargetsFitAndTrainOnEmptyOnes) {
  // 400 samples make two frames.
  const std::vector<int64_t> repeated = {1, 1};
  EXPECT_TRUE(small_config().fits(std::vector<int64_t>{1, 0}, 400));
  EXPECT_FALSE(small_config().fits(repeated, 400));
  EXPECT_TRUE(small_config(HeadKind::kTransducer).fits(repeated, 400));
  TrainingSet set{.clips = {record(torch::zeros(400)), record(torch::ones(400))}, .sizes = {}};
  set.sizes = measure_clips(set.clips, /*limited=*/true);
  for (const HeadKind head : kHeads) {
    EXPECT_FALSE(small_config(head).fits({}, 0));
    Recognizer recognizer(small_config(head), device::select("2xcpu"));
    for (const at::Tensor& loss : train(recognizer, set, 3)) EXPECT_GT(loss.item<double>(), 0);
  }
}

// This program links soxr, which brings an OpenMP runtime of its own.
TEST(Replicas, ShareTheThreadsBesideASecondOpenMpRuntime) {
  const int before = at::get_num_threads();
  at::set_num_threads(2);
  dp::Workers(device::select("2xcpu")).run([](size_t) { EXPECT_EQ(at::get_num_threads(), 1); });
  at::set_num_threads(before);
}

TEST(Transcriber, KeepsTheOrderCutsLongRecordingsInPausesAndGoesOnPastBadOnes) {
  torch::manual_seed(1);
  Recognizer recognizer(small_config(), device::select("2xcpu"));
  train(recognizer, tones(), 40);
  // A phrase of 3,900 samples starts every 6,400, in windows of 8,000.
  const at::Tensor phrase = torch::cat({speak_tones("high low high"), 0.01 * torch::randn(2500)});
  const std::vector<Utterance> recordings = {record(phrase.repeat(1000).slice(0, 0, -2500)),
                                             {.audio = "absent.wav"},
                                             record(torch::zeros(0)),
                                             record(torch::zeros(20000)),
                                             record(speak_tones("low low"))};
  std::vector<Transcript> heard;
  transcribe(recognizer, recordings, 1, [&](size_t index, const Transcript& transcript) {
    EXPECT_EQ(index, heard.size());
    heard.push_back(transcript);
    return true;
  });
  ASSERT_EQ(heard.size(), 5);
  EXPECT_THAT(heard[1].error, ::testing::StartsWith("absent.wav: "));
  EXPECT_EQ(heard[2].error + heard[2].text() + heard[3].text(), "");
  EXPECT_EQ(heard[4].text(), "low low");
  EXPECT_EQ(heard[0].seconds, 800 - 2500 / 8000.0);
  // The model has never heard so long a pause, so only the low word is sure to be there once.
  std::erase_if(heard[0].words, [](const Word& word) { return word.text != "low"; });
  ASSERT_EQ(heard[0].words.size(), 1000);
  for (int i = 0; i < 1000; ++i) ASSERT_NEAR(heard[0].words[i].start, 0.8 * i + 0.22, 0.15) << i;
}

}  // namespace
}  // namespace tutti::asr::internal
