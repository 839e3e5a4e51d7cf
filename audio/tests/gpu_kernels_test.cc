#include <gtest/gtest.h>
#include <torch/types.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <tuple>

#include "tutti/audio/internal/cuda/filter_bank_kernels.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/standardize.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/device/sim.h"
#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cuda/executor/large_grids.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/kernel_switch.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::audio {
namespace {

class MelKernels : public testing::OnDevices {
 protected:
  void SetUp() override {
    OnDevices::SetUp();
    // Otherwise the tests would compare the reference with itself.
    const auto x = torch::ones({1}, first_device()).to(torch::kHalf);
    ASSERT_TRUE(ops::Backend<internal::FilterBankKernel>::choose({x}));
    ASSERT_TRUE(ops::Backend<internal::StandardizeKernel>::choose({x}));
  }

  // float64 on the CPU goes through ATen. The lengths are on either side, and may be out of range
  // on the device.
  static void expect_matches_aten(LogMel log_mel, const torch::Tensor& waves,
                                  const torch::Tensor& lengths) {
    const auto exact = waves.to(torch::kDouble), moved = waves.to(first_device());
    const auto inside = lengths.defined() ? lengths.cpu().clamp(0, waves.size(1)) : lengths;
    const auto counts = std::get<1>(log_mel->forward(exact, inside));
    const testing::Exact expected([&] {
      return testing::Tensors{log_mel->mel->forward(exact, inside),
                              std::get<0>(log_mel->forward(exact, inside))};
    });
    log_mel->to(first_device());
    const auto [actual, actual_counts] = log_mel->forward(moved, lengths);
    EXPECT_EQ(actual.scalar_type(), torch::kFloat);
    EXPECT_TRUE(expected.matches({log_mel->mel->forward(moved, lengths), actual}, {1e-5}));
    EXPECT_EQ(actual_counts.device(), (lengths.defined() ? lengths : moved).device());
    EXPECT_TRUE(actual_counts.cpu().equal(counts));
  }

  const testing::KernelSwitch kernels_{"1"};
};
TUTTI_ON_DEVICES(MelKernels, testing::Hardware::kSim, testing::Hardware::kCuda);

TEST_P(MelKernels, MatchAtenOnDrawnOptionsInThreeTypes) {
  for (unsigned seed = 0; seed < 54; ++seed) {
    SCOPED_TRACE(seed);
    torch::manual_seed(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int64_t most) { return static_cast<int64_t>(1 + random() % most); };
    const auto coin = [&] { return random() % 2 == 0; };
    const int64_t size = 7 + upto(coin() ? 30 : 500);
    const MelOptions options{.sample_rate = 16000,
                             .n_fft = size,
                             .hop_length = upto(size * 3 / 2),
                             .n_mels = upto(1 + size / 12),
                             .window = Window::kHamming,
                             .center = coin(),
                             .pad_mode = coin() ? PadMode::kReflect : PadMode::kZeros,
                             .power = std::array{2.0, 1.0, 0.6}[seed / 3 % 3],
                             .preemphasis = coin() ? 0.9 : 0,
                             .drop_last_frame = coin()};
    const int64_t samples = size + (20 + upto(50)) * options.hop_length;
    const auto type = std::array{torch::kFloat, torch::kHalf, torch::kBFloat16}[seed % 3];
    const auto waves =
        (coin() ? torch::randn({5, samples}) : torch::randn({samples, 5}).t()).to(type);
    testing::roughen({waves}, 7);
    auto lengths =
        torch::tensor({samples, samples / 2 + size / 2, int64_t{1}, int64_t{0}, samples - 1})
            .to(coin() ? torch::kInt : torch::kLong);
    if (coin())
      lengths = (lengths + torch::tensor({9, 0, 0, -9, 0}, lengths.options())).to(first_device());
    const bool normalize = coin();
    // It is reflected more than once. Normalising its one or two frames would magnify rounding.
    if (!normalize) lengths[4].fill_(size / 5);
    LogMel log_mel(LogMelOptions{.mel = options, .normalize = normalize, .log_guard = 1e-3});
    // As after training: the first band is dense, and some of its weights are negative.
    log_mel->mel->basis[0].add_(torch::rand({size / 2 + 1}) - 0.01, 1e-3);
    expect_matches_aten(log_mel, waves, upto(4) == 1 ? torch::Tensor() : lengths);
  }
}

TEST_P(MelKernels, MatchAtenOnAClipOfSeveralBlocks) {
  // A block spans 2^22 samples. The long hop keeps its frames few.
  const auto waves = torch::randn({2, (1 << 22) + 100'000});
  expect_matches_aten(LogMel(LogMelOptions{.mel = {16000, 64, 4096, 5}, .normalize = true}), waves,
                      torch::tensor({waves.size(1) - 50'000, int64_t{1'000'000}}));
}

TEST_P(MelKernels, KeepThePaddingOutAndSilenceAtZero) {
  const auto waves = torch::randn({2, 4000});
  waves[0].slice(0, 3000).fill_(NAN);
  waves[1].zero_();
  LogMel log_mel(LogMelOptions{.mel = {16000, 400, 160, 64}, .normalize = true});
  log_mel->to(first_device());
  const auto on_device = waves.to(first_device());
  const auto [batch, counts] = log_mel->forward(on_device, torch::tensor({3000, 4000}));
  const auto alone = std::get<0>(log_mel->forward(on_device[0].slice(0, 0, 3000)))[0];
  EXPECT_LE(error_to_peak(batch[0].slice(1, 0, counts[0].item<int64_t>()), alone), 1e-5);
  EXPECT_EQ(batch[1].count_nonzero().item<int64_t>(), 0);
}

// Clips of 4 frames of 64 samples, and 64 bands. Only the last clip has a sample other than zero.
TEST(LargeClips, AreIndexedPast32Bits) {
  namespace cuda = ops::cuda;
  constexpr int64_t kRows = int64_t{3} << 23, kSize = kRows * 4 * 64;
  const cuda::Sparse<float> waves(kSize), frames(kSize), features(kSize), weights(64 * 32);
  const cuda::Sparse<int64_t> counts(kRows);
  const cuda::Sparse<int32_t> ranges(2 * 64);
  // The first weights also serve as the window.
  weights.data()[63] = weights.data()[64 * 32 - 1] = 2;
  const cuda::BandWeights basis{weights.floats(), ranges.data(), 64, 32};
  basis.find_range(63);
  waves.data()[kSize - 1] = 3;
  counts.data()[kRows - 1] = 4;

  const cuda::FramedClips clips{waves.floats(), nullptr, nullptr, kRows, 4 * 64, 64, 64, 0, 0,
                                false,          false};
  run_last_block(
      {kRows * 4 * cuda::kWarp / cuda::kBlock},
      cuda::CutFrames{clips, basis, weights.floats(), 0, 4, frames.data(), counts.data()});
  EXPECT_EQ(frames.data()[kSize - 1], 6);
  // The frames stand for spectra of 32 bins.
  const cuda::Grid warp_for_each_band{kRows * 64 * cuda::kWarp / cuda::kBlock};
  run_last_block(
      {kRows, cuda::kBlock, 4 * 33 * sizeof(float)},
      cuda::SumBands{basis, frames.data(), counts.data(), 0, 4, 4, 4, 33, 2, 0, features.data()});
  EXPECT_EQ(features.data()[kSize - 1], 72);
  run_last_block(warp_for_each_band,
                 cuda::StandardizeBands{features.floats(), counts.data(), kRows, 64, 4, 0});
  EXPECT_EQ(features.data()[kSize - 1], 1.5);
}

TEST(Launches, ALogMelSpectrogramTakesAtMostFourAndNoWait) {
  const c10::Device device = device::select("sim:0").devices[0];
  const auto waves = torch::randn({2, 4000}).to(device), lengths = torch::tensor({4000, 3000});
  for (const bool normalize : {false, true}) {
    LogMel log_mel(LogMelOptions{.mel = {16000, 400, 160, 64}, .normalize = normalize});
    log_mel->to(device);
    for (const auto& given :
         {torch::Tensor(), lengths, lengths.to(device), lengths.to(device, torch::kInt)}) {
      device::sim::reset();
      log_mel->forward(waves, given);
      EXPECT_EQ(device::sim::counters().launches, normalize ? 4 : 3);
      EXPECT_EQ(device::sim::counters().host_waits, 0);
    }
  }
}

}  // namespace
}  // namespace tutti::audio
