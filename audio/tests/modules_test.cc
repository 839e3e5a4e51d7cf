// What framing.h promises, for every feature on every kind of device.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/types.h>

#include <cmath>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tutti/audio/cfp.h"
#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/spec_augment.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/audio/vqt.h"
#include "tutti/device/sim.h"
#include "tutti/internal/trainer/precision.h"
#include "tutti/tests/support/devices.h"

namespace tutti::audio {
namespace {

using torch::Tensor;

struct Feature {
  std::string name;
  std::shared_ptr<torch::nn::Module> module;
  std::function<Tensor(const Tensor&, const Tensor&)> forward;
};

template <typename Holder>
Feature feature(const std::string& name, Holder module) {
  return {name, module.ptr(), [module](const Tensor& waves, const Tensor& lengths) mutable {
            if constexpr (std::is_same_v<Holder, LogMel>) {
              return std::get<0>(module->forward(waves, lengths));
            } else {
              return module->forward(waves, lengths);
            }
          }};
}

constexpr MelOptions kMel{.sample_rate = 8000, .n_fft = 64, .hop_length = 24, .n_mels = 10};

// All are centred, with a hop of 24.
std::vector<Feature> all_features(c10::Device device) {
  MelOptions trained = kMel;
  trained.trainable_mel = trained.trainable_stft = true;
  trained.power = 1;
  MelOptions emphasised = kMel;
  emphasised.preemphasis = 0.97;
  emphasised.pad_mode = PadMode::kZeros;
  const auto stft = [](SpectrumFormat format) {
    return Stft(StftOptions{.n_fft = 64, .hop_length = 24, .format = format});
  };
  std::vector<Feature> features = {
      feature("complex stft", stft(SpectrumFormat::kComplex)),
      feature("magnitude stft", stft(SpectrumFormat::kMagnitude)),
      feature("mel", MelSpectrogram(kMel)),
      feature("trainable mel", MelSpectrogram(trained)),
      feature("log-mel", LogMel(LogMelOptions{.mel = kMel})),
      feature("normalised", LogMel(LogMelOptions{.mel = emphasised, .normalize = true})),
      feature("mfcc", Mfcc(MfccOptions{.mel = kMel, .n_mfcc = 6, .top_db = 15})),
      feature("gammatone", Gammatonegram(GammatoneOptions{8000, 64, 24, 8})),
      feature("cqt", Cqt(CqtOptions{8000, 24, 500, std::nullopt, 10, 4})),
      feature("vqt", Vqt(VqtOptions{8000, 24, 150, std::nullopt, 14, 3, 20})),
      feature("cfp", Cfp(CfpOptions{8000, 62.5, 24, 65, 300, 2000, {0.5, 2, 2}, 4})),
  };
  for (const auto& each : features) each.module->to(device);
  return features;
}

class Features : public testing::OnDevices {
 protected:
  void SetUp() override {
    OnDevices::SetUp();
    torch::manual_seed(0);
  }
  // Not the first, where there are several: nothing may rely on the current device.
  static c10::Device device() { return place(2).devices[1]; }
};
TUTTI_ON_ALL_DEVICES(Features);

TEST_P(Features, DoNotDependOnTheBatchOrOnJunkInThePadding) {
  const std::vector<int64_t> lengths = {700, 333, 5, 1, 0};
  auto waves = torch::randn({5, 700});
  waves[0] *= 1000;
  for (int row = 1; row < 5; ++row) waves[row].slice(0, lengths[row]).fill_(row % 2 ? NAN : 1e30);
  for (const auto& [name, module, forward] : all_features(device())) {
    for (const bool gradient : {false, true}) {
      SCOPED_TRACE(name + (gradient ? " with gradients" : ""));
      const auto input = waves.clone().to(device()).requires_grad_(gradient);
      const auto sizes = torch::tensor(lengths);
      const auto batch = forward(input, gradient ? sizes.to(device(), torch::kInt) : sizes).cpu();
      for (int row = 0; row < 4; ++row) {
        const auto alone = forward(input[row].slice(0, 0, lengths[row]), {})[0];
        const int64_t frames = frame_count(kMel, lengths[row]);
        EXPECT_LE(error_to_peak(batch[row].slice(1, 0, frames), alone), 1e-5) << "row " << row;
        EXPECT_FALSE(batch[row].slice(1, frames).any().item<bool>());
      }
      EXPECT_FALSE(batch[4].any().item<bool>());
      if (!gradient) continue;
      batch.square().sum().backward();
      EXPECT_TRUE(input.grad().cpu().isfinite().all().item<bool>());
      EXPECT_FALSE(input.grad().cpu()[1].slice(0, lengths[1]).any().item<bool>());
    }
  }
}

TEST_P(Features, GiveSilenceFiniteGradients) {
  auto features = all_features(device());
  features.push_back(
      feature("phase", Stft(StftOptions{.n_fft = 64, .format = SpectrumFormat::kPhase})));
  features.back().module->to(device());
  for (const auto& [name, module, forward] : features) {
    const auto silence = torch::zeros({2, 300}).to(device()).requires_grad_();
    const auto result = forward(silence, torch::tensor({300, 1}));
    result.backward(torch::randn(result.sizes()).to(device()));
    EXPECT_TRUE(result.cpu().isfinite().all().item<bool>()) << name;
    EXPECT_TRUE(silence.grad().cpu().isfinite().all().item<bool>()) << name;
    for (const auto& parameter : module->parameters()) {
      EXPECT_TRUE(parameter.grad().cpu().isfinite().all().item<bool>()) << name;
    }
    if (name == "normalised") EXPECT_FALSE(result.cpu().any().item<bool>());
  }
}

TEST_P(Features, HaveTheGradientsOfFiniteDifferences) {
  const auto lengths = torch::tensor({200, 77});
  for (const auto& [name, module, forward] : all_features(device())) {
    module->to(torch::kDouble);
    const auto waves = torch::randn({2, 200}, torch::kDouble).to(device()).requires_grad_();
    const auto weights = torch::randn(forward(waves, lengths).sizes(), torch::kDouble).to(device());
    const auto loss = [&] { return (forward(waves, lengths) * weights).sum(); };
    loss().backward();
    auto inputs = module->parameters();
    inputs.push_back(waves);
    const torch::NoGradGuard no_grad;
    for (const auto& input : inputs) {
      constexpr double kStep = 1e-7;
      const auto direction = torch::randn(input.sizes(), torch::kDouble).to(device());
      input.add_(direction, kStep);
      const auto above = loss();
      input.sub_(direction, 2 * kStep);
      const auto slope = (above - loss()) / (2 * kStep);
      input.add_(direction, kStep);
      EXPECT_LE(error_to_peak((input.grad() * direction).sum(), slope), 1e-5) << name;
    }
  }
}

TEST_P(Features, AreFloat32UnderAutocastAndForHalfPrecisionWaves) {
  // The powers of these samples overflow float16.
  const auto half = (1000 * torch::randn({2, 300})).to(torch::kHalf).to(device());
  const auto waves = half.to(torch::kFloat).requires_grad_();
  for (const auto& [name, module, forward] : all_features(device())) {
    const auto expected = forward(waves, {});
    const trainer::Autocast autocast(trainer::Precision::kBFloat16, device().type());
    for (const auto& input : {waves, half}) {
      const auto actual = forward(input, {});
      EXPECT_EQ(actual.scalar_type(), torch::kFloat) << name;
      EXPECT_LE(error_to_peak(actual, expected), 1e-5) << name;
    }
  }
}

TEST_P(Features, TakeEveryShapeOfWavesAndAnEmptyBatch) {
  const auto wave = torch::randn({600}).to(device()).slice(0, 0, 600, 2);
  for (const auto& [name, module, forward] : all_features(device())) {
    const auto expected = forward(wave.contiguous().view({1, 300}), {});
    EXPECT_TRUE(expected.is_contiguous()) << name;
    EXPECT_LE(error_to_peak(forward(wave, {}), expected), 1e-6) << name;
    EXPECT_LE(error_to_peak(forward(wave.view({1, 1, 300}), {}), expected), 1e-6) << name;
    const auto none = forward(torch::zeros({0, 300}).to(device()), torch::zeros({0}, torch::kLong));
    EXPECT_EQ(none.sizes(), expected.slice(0, 0, 0).sizes()) << name;
  }
}

TEST_P(Features, CountFramesOnTheDeviceOfTheLengths) {
  LogMel log_mel(LogMelOptions{.mel = kMel});
  log_mel->to(device());
  const auto waves = torch::randn({3, 100}).to(device());
  for (const auto where : {c10::Device(c10::kCPU), device()}) {
    const auto lengths = torch::tensor({100, 47, 0}, torch::kInt).to(where);
    const auto counts = std::get<1>(log_mel->forward(waves, lengths));
    EXPECT_EQ(counts.device(), lengths.device());
    EXPECT_EQ(counts.scalar_type(), torch::kLong);
    EXPECT_TRUE(counts.cpu().equal(torch::tensor({5, 2, 0})));
  }
}

class SimulatedFeatures : public Features {};
TUTTI_ON_DEVICES(SimulatedFeatures, testing::Hardware::kSim);

TEST_P(SimulatedFeatures, NeverWaitForTheDevice) {
  const auto waves = torch::randn({2, 300}).to(device());
  auto features = all_features(device());
  features.push_back({"augment", nullptr, [](const Tensor& x, const Tensor& lengths) {
                        return SpecAugment()->forward(x.unsqueeze(1), lengths);
                      }});
  InverseMel inverse_mel(InverseMelOptions{kMel, 2});
  GriffinLim griffin_lim(GriffinLimOptions{.n_fft = 64, .hop_length = 24, .n_iter = 2});
  inverse_mel->to(device());
  griffin_lim->to(device());
  features.push_back({"inverses", nullptr, [&](const Tensor& x, const Tensor& lengths) {
                        const auto mel = x.view({2, kMel.n_mels, -1});
                        return griffin_lim->forward(inverse_mel->forward(mel, lengths), lengths);
                      }});
  for (const auto& lengths :
       {Tensor(), torch::tensor({9, 3}), torch::tensor({9, 3}).to(device())}) {
    for (const auto& [name, module, forward] : features) {
      const int64_t before = device::sim::counters().host_waits;
      forward(waves, lengths);
      EXPECT_EQ(device::sim::counters().host_waits, before) << name;
    }
  }
}

TEST_P(SimulatedFeatures, NameBothDevicesOfAMismatch) {
  const auto waves = torch::randn({300}).to(first_device());
  for (const auto& each : all_features(device())) {
    EXPECT_THAT([&] { each.forward(waves, {}); }, Complains("on sim:0 but the module is on sim:1"));
  }
}

TEST(LongClips, GiveTheSameInBlocksAsWhole) {
  torch::manual_seed(0);
  const auto waves = torch::randn({64, 7000});
  for (const auto& [name, module, forward] : all_features(c10::kCPU)) {
    for (const auto& lengths : {Tensor(), torch::randint(3000, 7001, {64}, torch::kLong)}) {
      // In float64 nothing is fused, and only waves that need a gradient go in one piece.
      const auto whole = forward(waves.to(torch::kDouble).requires_grad_(), lengths);
      const torch::NoGradGuard no_grad;
      EXPECT_LE(error_to_peak(forward(waves.to(torch::kDouble), lengths), whole), 1e-10) << name;
    }
  }
}

TEST(BadSamples, AreNamed) {
  auto waves = torch::zeros({3, 300});
  for (const auto& each : all_features(c10::kCPU)) {
    waves[2][123] = NAN;
    EXPECT_THAT([&] { each.forward(waves, {}); }, Complains("sample 123 of clip 2 is NaN"));
    waves[2][123] = -INFINITY;
    EXPECT_THAT([&] { each.forward(waves, {}); }, Complains("sample 123 of clip 2 is -inf"));
  }
}

TEST(MelSpectrogram, FitsInASequentialAndIsCloned) {
  const torch::nn::Sequential net{MelSpectrogram(kMel)};
  net->ptr<MelSpectrogramImpl>(0)->basis.mul_(2);
  const auto copy = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(net->clone());
  const auto waves = torch::randn({2, 300});
  EXPECT_TRUE(copy->forward(waves).equal(2 * MelSpectrogram(kMel)->forward(waves)));
}

}  // namespace
}  // namespace tutti::audio
