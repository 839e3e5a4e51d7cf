#include <gtest/gtest.h>
#include <torch/types.h>

#include <cstdint>
#include <fstream>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "tutti/audio/cqt.h"
#include "tutti/audio/framing.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mel_stream.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/read.h"
#include "tutti/audio/spec_augment.h"
#include "tutti/audio/stft.h"

namespace {

namespace audio = tutti::audio;
using audio::PadMode;
using audio::SpectrumFormat;
using audio::Window;
using Sizes = std::vector<int64_t>;

const audio::MelOptions kMel{.sample_rate = 8000,
                             .n_fft = 128,
                             .hop_length = 64,
                             .n_mels = 10,
                             .win_length = 100,
                             .window = Window::kHamming,
                             .center = true,
                             .pad_mode = PadMode::kZeros,
                             .power = 1,
                             .htk = true,
                             .fmin = 20,
                             .fmax = 3000,
                             .area_norm = false,
                             .trainable_mel = false,
                             .trainable_stft = false,
                             .symmetric_window = true,
                             .preemphasis = 0.9,
                             .drop_last_frame = false};

class Released : public testing::Test {
 protected:
  // Calls the module with and without lengths, and its clone.
  template <class Module>
  void expect_shape(Module module, const Sizes& shape) {
    EXPECT_EQ(module(waves).sizes(), shape);
    EXPECT_EQ(module(waves, lengths).sizes(), shape);
    EXPECT_EQ(module->clone()->parameters().size(), module->parameters().size());
  }

  template <class Options>
  void expect_frames(const Options& options, int64_t frames) {
    EXPECT_EQ(audio::frame_count(options, 1024), frames);
    EXPECT_EQ(audio::frame_count(options, lengths)[0].template item<int64_t>(), frames);
  }

  const torch::Tensor waves = torch::arange(2048.0).sin().view({2, 1024});
  const torch::Tensor lengths = torch::tensor({1024, 700});
};

TEST_F(Released, Stft) {
  using enum audio::FrequencyScale;
  for (const auto scale : {kFft, kLinear, kLog}) {
    const audio::Stft stft(audio::StftOptions{.n_fft = 128,
                                              .hop_length = 64,
                                              .win_length = 100,
                                              .window = Window::kBlackman,
                                              .center = true,
                                              .pad_mode = PadMode::kReflect,
                                              .format = SpectrumFormat::kPhase,
                                              .trainable = true,
                                              .symmetric_window = true,
                                              .preemphasis = 0.5,
                                              .drop_last_frame = true,
                                              .freq_bins = 20,
                                              .freq_scale = scale,
                                              .sample_rate = 8000,
                                              .fmin = 50,
                                              .fmax = 3000});
    expect_shape(stft, {2, 20, 16});
    expect_frames(stft->options(), 16);
    EXPECT_EQ(stft->kernels.sizes(), (Sizes{2, 20, 128}));
  }
}

TEST_F(Released, InverseStft) {
  using enum Window;
  for (const auto window : {kHann, kHamming, kBlackman, kBlackmanHarris, kBartlett, kRectangular}) {
    audio::Stft stft(
        audio::StftOptions{.n_fft = 128, .window = window, .format = SpectrumFormat::kComplex});
    audio::InverseStft inverse(audio::InverseStftOptions{.n_fft = 128,
                                                         .hop_length = 32,
                                                         .win_length = 128,
                                                         .window = window,
                                                         .center = true,
                                                         .symmetric_window = false,
                                                         .trainable_kernels = true,
                                                         .trainable_window = true});
    EXPECT_TRUE(inverse(stft(waves)).allclose(waves, 0, 1e-4));
    EXPECT_EQ(inverse(stft(waves, lengths), lengths, 900).size(1), 900);
    EXPECT_EQ(stft->window.size(0), inverse->options().n_fft);
    EXPECT_TRUE(inverse->window.requires_grad() && inverse->kernels.requires_grad());
  }
}

TEST_F(Released, Mel) {
  audio::MelSpectrogram mel(kMel);
  expect_shape(mel, {2, 10, 17});
  expect_frames(mel->options(), 17);
  EXPECT_EQ(mel->basis.size(1), mel->stft->options().n_fft / 2 + 1);

  audio::LogMel log_mel(audio::LogMelOptions{.mel = kMel, .normalize = false, .log_guard = 1e-3});
  const auto [features, frames] = log_mel(waves, lengths);
  EXPECT_EQ(frames[1].item<int64_t>(), 11);
  EXPECT_TRUE(std::get<0>(log_mel(waves))
                  .allclose((log_mel->mel(waves) + log_mel->options().log_guard).log(), 0, 1e-4));

  audio::MelStream stream(mel);
  const torch::Tensor first = stream.push(waves);
  EXPECT_TRUE(torch::cat({first, stream.finish()}, 2).allclose(mel(waves), 1e-4, 1e-4));
  EXPECT_EQ(audio::MelStream(log_mel).push(waves).sizes(), first.sizes());
}

TEST_F(Released, Mfcc) {
  const audio::Mfcc mfcc(
      audio::MfccOptions{.mel = kMel, .n_mfcc = 4, .ref = 2, .amin = 1e-8, .top_db = 60});
  expect_shape(mfcc, {2, 4, 17});
  EXPECT_EQ(mfcc->dct.sizes(), (Sizes{mfcc->options().n_mfcc, mfcc->mel->options().n_mels}));
}

TEST_F(Released, Gammatonegram) {
  const audio::Gammatonegram gammatone(audio::GammatoneOptions{.sample_rate = 8000,
                                                               .n_fft = 128,
                                                               .hop_length = 64,
                                                               .n_bins = 6,
                                                               .win_length = 100,
                                                               .window = Window::kHann,
                                                               .center = false,
                                                               .pad_mode = PadMode::kZeros,
                                                               .power = 1,
                                                               .fmin = 20,
                                                               .fmax = 3000,
                                                               .trainable_bins = true,
                                                               .trainable_stft = true,
                                                               .symmetric_window = true,
                                                               .preemphasis = 0.5,
                                                               .drop_last_frame = false});
  expect_shape(gammatone, {2, 6, 15});
  expect_frames(gammatone->options(), 15);
  EXPECT_TRUE(gammatone->basis.requires_grad() && gammatone->stft->kernels.requires_grad());
}

TEST_F(Released, Cqt) {
  using enum audio::CqtScale;
  for (const auto scale : {kLibrosa, kConvolutional, kWrap}) {
    const audio::Cqt cqt(audio::CqtOptions{.sample_rate = 8000,
                                           .hop_length = 64,
                                           .fmin = 400,
                                           .fmax = std::nullopt,
                                           .n_bins = 12,
                                           .bins_per_octave = 6,
                                           .filter_scale = 0.5,
                                           .norm = 2,
                                           .window = Window::kHann,
                                           .center = true,
                                           .pad_mode = PadMode::kReflect,
                                           .trainable = false,
                                           .format = SpectrumFormat::kMagnitude,
                                           .scale = scale});
    expect_shape(cqt, {2, 12, 17});
    expect_frames(cqt->options(), 17);
    EXPECT_EQ(cqt->kernels.size(1), cqt->gains.size(0));
  }
}

TEST_F(Released, SpecAugment) {
  audio::SpecAugment masks(audio::SpecAugmentOptions{
      .frequency_masks = 4, .frequency_width = 8, .time_masks = 4, .time_ratio = 0.2});
  const torch::Tensor features = torch::ones({2, 20, 1024});
  EXPECT_EQ(masks(features, lengths).min().item<float>(), 0);
  masks->eval();
  EXPECT_TRUE(masks(features).equal(features));
  EXPECT_EQ(masks->options().time_masks, 4);
}

TEST_F(Released, DefaultOptions) {
  EXPECT_EQ(audio::Stft()->options().n_fft, 2048);
  EXPECT_EQ(audio::InverseStft()->options().n_fft, 2048);
  EXPECT_EQ(audio::MelSpectrogram()->options().n_mels, 128);
  EXPECT_FALSE(audio::LogMel()->options().normalize);
  EXPECT_EQ(audio::Mfcc()->options().n_mfcc, 20);
  EXPECT_EQ(audio::Gammatonegram()->options().n_bins, 64);
  EXPECT_EQ(audio::Cqt()->options().n_bins, 84);
  EXPECT_EQ(audio::SpecAugment()->options().frequency_width, 27);
}

TEST_F(Released, Read) {
  const char* path = "tests/released/bcddb80/stored/speech/one.wav";
  const audio::Audio whole = audio::read(path);
  EXPECT_EQ(whole.sample_rate, 8000);
  EXPECT_EQ(audio::resample(whole.samples, 8000, 16000).size(0), 2 * whole.samples.size(0));

  const audio::ReadOptions part{
      .sample_rate = 8000, .offset_seconds = 0.125, .duration_seconds = 0.25};
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  file.seekg(0);
  for (const audio::Audio& clip : {audio::read(path, part), audio::read(file, part),
                                   audio::decode(std::as_bytes(std::span(bytes)), part)}) {
    EXPECT_TRUE(clip.samples.equal(whole.samples.slice(0, 1000, 3000)));
  }
}

}  // namespace
