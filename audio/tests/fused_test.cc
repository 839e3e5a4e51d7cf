#include <ATen/Parallel.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/types.h>

#include <functional>
#include <random>
#include <tuple>
#include <vector>

#include "tutti/audio/cfp.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::audio {
namespace {

bool is_fused(const MelSpectrogram& mel, const torch::Tensor& waves) {
  const internal::FilterBank bank{.stft = *mel->stft, .basis = mel->basis};
  return bank.kernel_for({"test", c10::kCPU, waves, {}},
                         internal::framing_of("test", mel->stft->options())) != nullptr;
}

void on_every_target(const std::function<void()>& check) {
  // Dispatch takes the best that is allowed, so drop the best each time.
  for (int64_t allowed = hwy::SupportedTargets(); allowed != 0; allowed &= allowed - 1) {
    const int64_t best = allowed & -allowed;
    if (best > HWY_STATIC_TARGET) break;
    SCOPED_TRACE(hwy::TargetName(best));
    hwy::SetSupportedTargetsForTest(allowed);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Fused, MatchesAtenWithEveryInstructionSetOfThisProcessor) {
  torch::manual_seed(0);
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  const auto coin = [&] { return random() % 2 == 0; };
  for (const int64_t size : {4, 8, 12, 16, 20, 36, 64, 100, 128, 240, 400, 512, 600, 1024, 2048}) {
    for (const double power : {2.0, 1.0, 0.6}) {
      const MelOptions options{.sample_rate = 16000,
                               .n_fft = size,
                               .hop_length = 1 + static_cast<int64_t>(random() % (size * 3 / 2)),
                               .n_mels = 1 + size / 64,
                               .window = Window::kHamming,
                               .center = coin(),
                               .pad_mode = coin() ? PadMode::kReflect : PadMode::kZeros,
                               .power = power,
                               .preemphasis = coin() ? 0.9 : 0,
                               .drop_last_frame = coin()};
      SCOPED_TRACE(c10::str("n_fft ", size, ", hop ", options.hop_length, ", power ", power));
      const int64_t samples = size + 40 * options.hop_length;
      const auto waves = torch::randn({3, samples});
      testing::roughen({waves}, 7);
      const auto lengths = torch::tensor({samples, samples / 2, size / 3});
      LogMel log_mel(LogMelOptions{.mel = options, .normalize = coin(), .log_guard = 1e-3});
      auto& mel = log_mel->mel;
      // As after training: the first band is dense, and some of its weights are negative.
      mel->basis[0].add_(torch::rand({size / 2 + 1}) - 0.01, 1e-3);
      const auto exact = waves.to(torch::kDouble);
      ASSERT_TRUE(is_fused(mel, waves));
      ASSERT_FALSE(is_fused(mel, exact));
      const auto features = [&](const torch::Tensor& clips) {
        return testing::Tensors{mel->forward(clips, lengths), std::get<0>(log_mel->forward(clips))};
      };
      const testing::Exact expected([&] { return features(exact); });
      on_every_target([&] { EXPECT_TRUE(expected.matches(features(waves), {1e-5})); });
    }
  }
}

TEST(Fused, CfpMatchesAtenWithEveryInstructionSet) {
  torch::manual_seed(0);
  const auto waves = torch::randn({3, 3000});
  const auto lengths = torch::tensor({3000, 1234, 77});
  for (const auto& exponents :
       std::vector<std::vector<double>>{{0.24, 0.6, 1}, {2, 0.5}, {1, 1, 0}, {0.5, 1, 0.8, 1}}) {
    Cfp cfp(CfpOptions{8000, 20, 70, 201, 100, 1500, exponents, 6});
    const auto expected = cfp->forward(waves.to(torch::kDouble), lengths);
    on_every_target([&] {
      EXPECT_LE(error_to_peak(cfp->forward(waves, lengths), expected), 1e-4) << exponents;
    });
  }
}

TEST(Fused, GriffinLimMatchesAtenWithEveryInstructionSet) {
  torch::manual_seed(0);
  for (const int64_t size : {4, 12, 20, 64, 400}) {
    for (const bool center : {false, true}) {
      SCOPED_TRACE(c10::str("n_fft ", size, center ? ", centred" : ""));
      const int64_t hop = size / 3;
      GriffinLim griffin_lim(GriffinLimOptions{.n_fft = size,
                                               .hop_length = hop,
                                               .window = Window::kHamming,
                                               .center = center,
                                               .n_iter = 3});
      const auto magnitudes = torch::rand({3, size / 2 + 1, 37});
      const auto lengths = torch::tensor({36 * hop, 20 * hop + 1, int64_t{0}});
      const auto expected = griffin_lim->forward(magnitudes.to(torch::kDouble), lengths);
      on_every_target([&] {
        EXPECT_LE(error_to_peak(griffin_lim->forward(magnitudes, lengths), expected), 1e-4);
      });
    }
  }
}

TEST(Fused, KeepsTheTangentsOfTheWavesAndOfTheBasis) {
  torch::manual_seed(0);
  MelSpectrogram mel(MelOptions{16000, 64, 32, 5});
  const auto waves = torch::randn({2, 500}), basis = mel->basis;
  for (const bool of_waves : {true, false}) {
    const testing::Layer layer = [&](const testing::Tensors& in) {
      const torch::NoGradGuard no_grad;
      mel->basis = of_waves ? basis : in[0];
      return testing::Tensors{mel->forward(of_waves ? in[0] : waves.to(in[0].dtype()))};
    };
    const testing::Tensors inputs{of_waves ? waves : basis};
    const testing::Directions forward{.derivatives = testing::Derivatives::kTangents};
    const testing::Tensors actual =
        differentiate(layer, testing::leaves(inputs, torch::kFloat), forward);
    ASSERT_TRUE(actual[1].defined());
    EXPECT_TRUE(testing::Exact(layer, inputs, forward).matches(actual, {1e-5}));
  }
}

TEST(Fused, GivesTheSameBitsAloneInABatchAndOnAnyThreads) {
  torch::manual_seed(0);
  LogMel log_mel(LogMelOptions{.mel = {16000, 400, 160, 64}, .normalize = true});
  const auto waves = torch::randn({8, 100'000});
  const auto lengths = torch::randint(1, 100'000, {8}, torch::kLong);
  const int threads = at::get_num_threads();
  at::set_num_threads(3);
  const auto [batch, counts] = log_mel->forward(waves, lengths);
  at::set_num_threads(1);
  for (int row = 0; row < 8; ++row) {
    const auto clip = waves[row].slice(0, 0, lengths[row].item<int64_t>());
    EXPECT_TRUE(std::get<0>(log_mel->forward(clip))[0].equal(
        batch[row].slice(1, 0, counts[row].item<int64_t>())));
  }
  at::set_num_threads(threads);
}

TEST(Fused, ServesATrainableBasisOnlyWithoutGradients) {
  const MelSpectrogram mel(MelOptions{.trainable_mel = true});
  EXPECT_FALSE(is_fused(mel, torch::zeros({100})));
  const torch::NoGradGuard no_grad;
  EXPECT_TRUE(is_fused(mel, torch::zeros({100})));
}

}  // namespace
}  // namespace tutti::audio
