// The parts that do not map waves to features in one call.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/types.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "tutti/audio/cqt.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mel_stream.h"
#include "tutti/audio/spec_augment.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/audio/vqt.h"
#include "tutti/tests/support/devices.h"

namespace tutti::audio {
namespace {

using testing::Hardware;

class Transforms : public testing::OnDevices {
 protected:
  void SetUp() override {
    OnDevices::SetUp();
    torch::manual_seed(0);
  }
};
TUTTI_ON_DEVICES(Transforms, Hardware::kCpu, Hardware::kSim, Hardware::kCuda);

TEST_P(Transforms, MelStreamGivesTheWholeClipsFramesFromAnyChunks) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const bool on_cpu = first_device().is_cpu();
  for (int trial = 0; trial < (on_cpu ? 400 : 30); ++trial) {
    const MelOptions options{.n_fft = 15 + below(2),
                             .hop_length = 1 + below(20),
                             .n_mels = 2,
                             .window = Window::kHamming,
                             .center = below(4) != 0,
                             .pad_mode = below(4) != 0 ? PadMode::kReflect : PadMode::kZeros,
                             .preemphasis = 0.9 * below(2),
                             .drop_last_frame = below(4) == 0};
    MelSpectrogram mel(options);
    mel->to(first_device());
    const int64_t samples = 1 + below(80);
    const auto waves = torch::randn({2, samples}).to(first_device());
    MelStream stream(mel);
    std::vector<torch::Tensor> pieces;
    const int64_t longest = trial % 2 == 0 ? 2 : 40;
    for (int64_t at = 0, size = 0; at < samples; at += size) {
      size = below(longest);
      pieces.push_back(stream.push(waves.slice(1, at, at + size)));
    }
    pieces.push_back(stream.finish());
    const auto streamed = torch::cat(pieces, 2);
    ASSERT_EQ(streamed.size(2), frame_count(options, samples)) << "trial " << trial;
    if (streamed.size(2) == 0) continue;
    const bool fused = on_cpu && options.n_fft == 16;
    EXPECT_LE(error_to_peak(streamed, mel->forward(waves)), fused ? 0 : 1e-5) << "trial " << trial;
  }
}

TEST(MelStream, EmitsFramesAtOnceSurvivesABadChunkAndStartsAgain) {
  LogMel log_mel(LogMelOptions{.mel = {16000, 400, 160, 64}});
  MelStream stream(log_mel);
  const auto wave = torch::randn({360});
  for (int clip = 0; clip < 2; ++clip) {
    const auto first = stream.push(wave.slice(0, 0, 359));
    EXPECT_EQ(first.size(2), 1);
    EXPECT_THAT([&] { stream.push(torch::full({1}, NAN)); }, Complains("is NaN"));
    EXPECT_THAT([&] { stream.push(torch::zeros({2, 1})); }, Complains("has 2 rows"));
    const auto second = stream.push(wave.slice(0, 359));
    EXPECT_EQ(second.size(2), 1);
    EXPECT_TRUE(
        torch::cat({first, second, stream.finish()}, 2).equal(std::get<0>(log_mel->forward(wave))));
  }
}

TEST_P(Transforms, InverseStftRestoresRaggedClipsDespiteJunkFrames) {
  for (const int64_t size : {64, 45}) {
    for (const bool trainable : {false, true}) {
      const StftOptions options{.n_fft = size, .hop_length = 10, .win_length = 40};
      Stft stft(options);
      InverseStft inverse(InverseStftOptions{size, 10, 40, Window::kHann, true, false,
                                             /*kernels=*/trainable, /*window=*/trainable});
      stft->to(first_device());
      inverse->to(first_device());
      const auto lengths = torch::tensor({257, 101});
      const auto waves = torch::randn({2, 257}) * (torch::arange(257) < lengths.unsqueeze(1));
      const auto input = waves.clone().to(first_device()).requires_grad_();
      const auto junk = torch::zeros({2, 1, frame_count(options, 257), 1});
      junk[1].slice(1, frame_count(options, 101)).fill_(NAN);
      const auto spectrum = stft->forward(input, lengths) + junk.to(first_device());
      const auto restored = inverse->forward(spectrum, lengths, 257);
      EXPECT_LE(error_to_peak(restored, waves), 1e-5);
      // The round trip is the identity, and so is its Jacobian.
      restored.backward(input.detach());
      EXPECT_LE(error_to_peak(input.grad(), waves), 1e-5);
      for (const auto& parameter : inverse->parameters()) {
        EXPECT_GT(parameter.grad().cpu().abs().sum().item<float>(), 0);
      }
    }
  }
}

TEST(InverseStft, MatchesLibTorchOverManyBlocks) {
  torch::manual_seed(0);
  const auto spectrum = torch::randn({40, 129, 300}, torch::kComplexFloat);
  const auto expected = torch::istft(spectrum, 256, 100, 256, torch::hann_window(256));
  EXPECT_LE(error_to_peak(InverseStft(InverseStftOptions{256, 100})->forward(spectrum), expected),
            1e-5);
}

// Mel spectrograms of a hop of 16 back to waves.
struct Inverses {
  explicit Inverses(c10::Device device) {
    inverse_mel->to(device);
    griffin_lim->to(device);
  }
  torch::Tensor operator()(const torch::Tensor& mel, const torch::Tensor& lengths,
                           int64_t samples) {
    return griffin_lim->forward(inverse_mel->forward(mel, lengths), lengths, samples);
  }

  InverseMel inverse_mel{InverseMelOptions{{8000, 64, 16, 8}, 5}};
  GriffinLim griffin_lim{GriffinLimOptions{.n_fft = 64, .n_iter = 3}};
};

TEST_P(Transforms, InversesDependNeitherOnTheBatchNorOnJunkFrames) {
  Inverses inverses(first_device());
  // If the period of a reflected clip divided n_fft, rounding would decide its empty bins' phases.
  const std::vector<int64_t> lengths = {200, 101, 6, 0};
  const auto mel = torch::rand({4, 8, 13}, torch::kDouble);
  for (int row = 0; row < 4; ++row) {
    mel[row].slice(1, frame_count(StftOptions{64}, lengths[row])).fill_(NAN);
  }
  const auto input = mel.to(first_device());
  const auto batch = inverses(input, torch::tensor(lengths), 200).cpu();
  for (int row = 0; row < 3; ++row) {
    const auto clip =
        input.narrow(0, row, 1).slice(2, 0, frame_count(StftOptions{64}, lengths[row]));
    EXPECT_LE(
        error_to_peak(batch[row].slice(0, 0, lengths[row]), inverses(clip, {}, lengths[row])[0]),
        1e-9);
    EXPECT_FALSE(batch[row].slice(0, lengths[row]).any().item<bool>());
  }
  EXPECT_FALSE(batch[3].any().item<bool>());
  EXPECT_THAT(inverses(input.slice(0, 0, 0), {}, 200).sizes(), ::testing::ElementsAre(0, 200));
}

TEST_P(Transforms, InversesHaveTheGradientsOfFiniteDifferencesAndFiniteOnesInSilence) {
  Inverses inverses(first_device());
  const auto random = [](at::IntArrayRef shape) {
    return (1 + torch::rand(shape, torch::kDouble)).to(first_device());
  };
  const auto weights = random({2, 100});
  const auto loss = [&](const torch::Tensor& mel) {
    return (inverses(mel, torch::tensor({100, 50}), 100) * weights).sum();
  };
  const auto mel = random({2, 8, 7}).requires_grad_();
  loss(mel).backward();
  const auto step = 1e-7 * random(mel.sizes());
  const auto change = loss(mel.detach() + step) - loss(mel.detach() - step);
  EXPECT_LE(error_to_peak((mel.grad() * step).sum(), change / 2), 1e-5);

  const auto silence = torch::zeros_like(mel).requires_grad_();
  loss(silence).backward();
  EXPECT_TRUE(silence.grad().cpu().isfinite().all().item<bool>());
}

TEST(Inverses, GiveTheSameInBlocksAsClipByClip) {
  torch::manual_seed(0);
  Inverses inverses(c10::kCPU);
  const auto mel = torch::rand({5, 8, 1700}, torch::kDouble);
  const auto lengths = torch::tensor({27199, 20000, 300, 27000, 9999});
  const auto batch = inverses(mel, lengths, 27199);
  for (int row = 0; row < 5; ++row) {
    const auto alone = inverses(mel.narrow(0, row, 1), lengths.narrow(0, row, 1), 27199);
    EXPECT_LE(error_to_peak(batch[row], alone[0]), 1e-9) << "row " << row;
  }
}

// A second of a rising note with five partials, at 8 kHz.
torch::Tensor glide() {
  const auto time = torch::arange(8000) / 8000.0;
  const auto partials = torch::arange(1, 6).unsqueeze(1);
  return (torch::sin(partials * (1400 + 300 * time) * time) / partials).sum(0);
}

double relative_error(const torch::Tensor& actual, const torch::Tensor& expected) {
  return ((actual - expected).norm() / expected.norm()).item<double>();
}

TEST(GriffinLim, ApproachesTheMagnitudesFromTheStartOfEachSeed) {
  Stft stft(StftOptions{.n_fft = 256, .format = SpectrumFormat::kMagnitude});
  const auto magnitudes = stft->forward(glide());
  const auto restore = [&](int64_t n_iter, uint64_t seed) {
    return GriffinLim(GriffinLimOptions{.n_fft = 256, .n_iter = n_iter, .seed = seed})
        ->forward(magnitudes);
  };
  for (const uint64_t seed : {0, 1}) {
    EXPECT_LE(relative_error(stft->forward(restore(32, seed)), magnitudes),
              relative_error(stft->forward(restore(0, seed)), magnitudes) / 3);
  }
  EXPECT_TRUE(restore(0, 1).equal(restore(0, 1)));
  EXPECT_GE(relative_error(restore(0, 0), restore(0, 1)), 0.5);
}

TEST(InverseMel, FitsARealSpectrogramWithTheDefaultIterations) {
  MelSpectrogram mel(MelOptions{8000, 1024, 256, 40});
  const auto expected = mel->forward(glide());
  const auto magnitudes = InverseMel(InverseMelOptions{mel->options()})->forward(expected);
  EXPECT_LE(relative_error(torch::matmul(mel->basis, magnitudes.square()), expected), 1e-2);
}

// nnAudio has no result for such hops.
TEST(Vqt, IsTheCqtForAnOddHopAndNearItWhenOnlySomeOctavesAreHalved) {
  for (const auto& [hop, tolerance] : {std::pair{125, 1e-5}, {250, 2e-2}}) {
    const auto actual = Vqt(VqtOptions{8000, hop, 110, std::nullopt, 44})->forward(glide());
    const auto expected = Cqt(CqtOptions{8000, hop, 110, std::nullopt, 44})->forward(glide());
    // A halved clip is reflected about other points, so the frames that see padding differ.
    const int64_t edge = hop % 2 == 1 ? 0 : 3;
    const auto inner = [&](const torch::Tensor& all) {
      return all.slice(2, edge, all.size(2) - edge);
    };
    EXPECT_LE(error_to_peak(inner(actual), inner(expected)), tolerance) << "hop " << hop;
  }
}

TEST_P(Transforms, SpecAugmentDrawsEveryRunWithinItsLimitsAndNoOther) {
  const auto ones = torch::ones({3000, 6, 30}).to(first_device());
  const auto counts = torch::full({3000}, 8, torch::kLong);
  const auto distinct = [](const torch::Tensor& masks) {
    return std::get<0>(torch::unique_dim(masks.to(torch::kInt), 0));
  };
  // No run, and each place for a run of one or of two.
  const auto in_time = SpecAugment(SpecAugmentOptions{0, 0, 1, 0.25})->forward(ones, counts).cpu();
  EXPECT_EQ(distinct(in_time.select(1, 0)).size(0), 1 + 8 + 7);
  EXPECT_TRUE(in_time.slice(2, 8).all().item<bool>());
  EXPECT_TRUE(in_time.amin(1).equal(in_time.amax(1)));
  const auto in_bands = SpecAugment(SpecAugmentOptions{1, 2, 0, 0})->forward(ones, counts).cpu();
  EXPECT_EQ(distinct(in_bands.select(2, 0)).size(0), 1 + 6 + 5);
  EXPECT_TRUE(in_bands.amin(2).equal(in_bands.amax(2)));
}

TEST_P(Transforms, SpecAugmentRepeatsForASeedAndRestsInEvalMode) {
  SpecAugment augment;
  const auto features = torch::randn({4, 80, 100}).to(first_device()).requires_grad_();
  const auto draw = [&](uint64_t seed) {
    torch::manual_seed(seed);
    return augment->forward(features).cpu();
  };
  const auto masked = draw(1);
  EXPECT_TRUE(masked.equal(draw(1)));
  EXPECT_FALSE(masked.equal(draw(2)));
  masked.sum().backward();
  EXPECT_TRUE(features.grad().cpu().equal((masked != 0).to(torch::kFloat)));
  augment->eval();
  EXPECT_TRUE(draw(1).equal(features.cpu()));
}

}  // namespace
}  // namespace tutti::audio
