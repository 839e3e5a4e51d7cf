#include <c10/util/Exception.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/types.h>

#include <cmath>
#include <string>
#include <vector>

#include "tutti/audio/cfp.h"
#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mel_stream.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/spec_augment.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/audio/vqt.h"

namespace tutti::audio {
namespace {

template <typename Module, typename Options>
void expect_refused(const Options& options, const std::string& text) {
  EXPECT_THAT([&] { const Module module(options); }, Complains(text));
}

TEST(Options, ThatAreImpossibleAreNamedWithTheirValue) {
  const auto mel = expect_refused<MelSpectrogram, MelOptions>;
  mel({.sample_rate = -1}, "sample_rate is -1");
  mel({.n_fft = 0}, "n_fft is 0");
  mel({.n_fft = int64_t{1} << 40}, "n_fft is 1099511627776");
  mel({.hop_length = 0}, "MelSpectrogram: hop_length is 0");
  mel({.n_mels = 0}, "n_mels is 0");
  mel({.n_mels = 1 << 30}, "n_mels is 1073741824");
  mel({.n_fft = 400, .win_length = 401}, "win_length is 401");
  mel({.power = 0}, "power is 0");
  mel({.fmin = 9000, .fmax = 8000}, "fmin is 9000");
  mel({.sample_rate = 16000, .fmax = 8001}, "fmax is 8001");
  mel({.fmax = NAN}, "fmax is nan");
  mel({.preemphasis = 97}, "preemphasis is 97");
  expect_refused<LogMel>(LogMelOptions{.log_guard = 0}, "log_guard is 0");
  expect_refused<Mfcc>(MfccOptions{.n_mfcc = 129}, "n_mfcc is 129");
  expect_refused<Mfcc>(MfccOptions{.amin = 0}, "amin is 0");
  expect_refused<Mfcc>(MfccOptions{.top_db = -3}, "top_db is -3");
  expect_refused<Stft>(StftOptions{.hop_length = 0}, "hop_length is 0");
  expect_refused<Stft>(StftOptions{.freq_bins = 1026}, "freq_bins is 1026");
  expect_refused<Stft>(StftOptions{.n_fft = 65536, .trainable = true}, "n_fft is 65536");
  expect_refused<InverseStft>(InverseStftOptions{64, 65}, "hop_length is 65");
  expect_refused<Gammatonegram>(GammatoneOptions{.fmax = 12000}, "fmax is 12000");
  expect_refused<Cqt>(CqtOptions{.hop_length = 0}, "hop_length is 0");
  expect_refused<Cqt>(CqtOptions{.fmin = 0.01}, "fmin is 0.01");
  expect_refused<Cqt>(CqtOptions{.n_bins = 120}, "n_bins is 120");
  const auto vqt = expect_refused<Vqt, VqtOptions>;
  vqt({.hop_length = 0}, "Vqt: hop_length is 0");
  vqt({.n_bins = 120}, "Vqt: n_bins is 120");
  vqt({.bins_per_octave = 0}, "bins_per_octave is 0");
  vqt({.gamma = -1}, "gamma is -1");
  vqt({.norm = 3}, "norm is 3");
  const auto cfp = expect_refused<Cfp, CfpOptions>;
  cfp({.resolution = 0}, "Cfp: resolution is 0");
  cfp({.resolution = 10}, "win_length is 2049");
  cfp({.hop_length = 0}, "Cfp: hop_length is 0");
  cfp({.fmin = 3}, "fmin is 3");
  cfp({.fmax = 8000}, "fmax is 8000");
  cfp({.fmax = NAN}, "fmax is nan");
  cfp({.exponents = {1}}, "exponents has a size of 1");
  cfp({.exponents = {0, 1}}, "exponents[0] is 0");
  cfp({.exponents = {1, -1}}, "exponents[1] is -1");
  cfp({.bins_per_octave = 0}, "bins_per_octave is 0");
  const auto griffin_lim = expect_refused<GriffinLim, GriffinLimOptions>;
  griffin_lim({64, 65}, "GriffinLim: hop_length is 65");
  griffin_lim({.n_iter = -1}, "n_iter is -1");
  griffin_lim({.momentum = 1.5}, "momentum is 1.5");
  expect_refused<InverseMel>(InverseMelOptions{.n_iter = -1}, "InverseMel: n_iter is -1");
  expect_refused<InverseMel>(InverseMelOptions{{.n_mels = 0}}, "n_mels is 0");
  expect_refused<SpecAugment>(SpecAugmentOptions{.time_ratio = 5}, "time_ratio is 5");
  expect_refused<MelStream>(LogMel(LogMelOptions{.normalize = true}), "normalize is true");
}

TEST(Arguments, ThatAreWrongAreNamed) {
  MelSpectrogram mel(MelOptions{.n_fft = 400, .hop_length = 160, .n_mels = 8, .center = false});
  const auto refused = [&](const torch::Tensor& waves, const torch::Tensor& lengths,
                           const std::string& text) {
    EXPECT_THAT([&] { mel->forward(waves, lengths); }, Complains(text));
  };
  const auto waves = torch::zeros({2, 500});
  refused(torch::zeros({1, 2, 500}), {}, "shape [1, 2, 500]");
  refused(waves.to(torch::kShort), {}, "waves are Short");
  refused(torch::zeros({399}), {}, "399 samples, and one frame needs 400");
  refused(waves, torch::tensor({500}), "shape [1], but the batch needs [2]");
  refused(waves, torch::tensor({500, 501}), "lengths[1] is 501");
  refused(waves, torch::tensor({-1, 5}), "lengths[0] is -1");
  refused(waves, torch::tensor({1.0, 0.5}), "must be int32 or int64");
  // No frame holds this sample.
  waves[1][499] = NAN;
  refused(waves, {}, "sample 499 of clip 1 is NaN");
}

TEST(Arguments, OfTheInversesThatAreWrongAreNamed) {
  GriffinLim griffin_lim(GriffinLimOptions{16, 4});
  const auto ones = torch::ones({2, 9, 5});
  const auto too_long = torch::tensor({19, 20});
  EXPECT_THAT([&] { griffin_lim->forward(ones[0]); },
              Complains("magnitudes is Float of shape [9, 5]"));
  EXPECT_THAT([&] { griffin_lim->forward(ones.to(torch::kComplexFloat)); },
              Complains("magnitudes is ComplexFloat"));
  EXPECT_THAT([&] { griffin_lim->forward(ones.slice(2, 0, 0)); }, Complains("has no frames"));
  EXPECT_THAT([&] { griffin_lim->forward(ones, too_long); }, Complains("lengths[1] is 20"));
  EXPECT_THAT([&] { griffin_lim->forward(ones, {}, 20); },
              Complains("samples is 20; 5 frames need from 16 to 19"));
  EXPECT_THAT([&] { griffin_lim->forward(ones, {}, 16, ones.slice(0, 1)); },
              Complains("phases has shape [1, 9, 5]"));
  InverseMel inverse_mel(InverseMelOptions{{8000, 64, 4, 9}});
  EXPECT_THAT([&] { inverse_mel->forward(ones.slice(1, 1)); }, Complains("[B, 9, frames]"));
  EXPECT_THAT([&] { inverse_mel->forward(ones, too_long); }, Complains("lengths[1] is 20"));
}

TEST(FrameCount, IsTheNumberOfWindowsThatFit) {
  for (const int64_t size : {8, 9}) {
    for (const bool center : {false, true}) {
      const MelOptions options{.n_fft = size, .hop_length = 3, .center = center};
      const auto counts = frame_count(options, torch::arange(30));
      for (int64_t samples = 0; samples < 30; ++samples) {
        const int64_t padded = samples + (center ? size / 2 * 2 : 0);
        int64_t fitting = 0;
        while (samples > 0 && fitting * 3 + size <= padded) ++fitting;
        EXPECT_EQ(frame_count(options, samples), fitting);
        EXPECT_EQ(counts[samples].item<int64_t>(), fitting);
      }
    }
  }
}

TEST(EmptyMelBands, AreCountedInAWarning) {
  struct Recorder : c10::WarningHandler {
    void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }
    std::vector<std::string> messages;
  } recorder;
  const c10::WarningUtils::WarningHandlerGuard guard(&recorder);
  const MelSpectrogram wide(MelOptions{16000, 400, 160, 80});
  EXPECT_THAT(recorder.messages, ::testing::IsEmpty());

  MelSpectrogram narrow(MelOptions{16000, 128, 160, 80});
  const auto zero = (narrow->forward(torch::randn({4000})).amax(2) == 0).sum().item<int64_t>();
  EXPECT_THAT(
      recorder.messages,
      ::testing::ElementsAre(::testing::HasSubstr(c10::str(" ", zero, " of the 80 bands"))));
}

}  // namespace
}  // namespace tutti::audio
