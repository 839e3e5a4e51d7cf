// Compares every feature with nnAudio, librosa and torchaudio, through the files that
// testdata/make_golden.py writes. TUTTI_AUDIO_GOLDEN may name a folder with a larger set.

#include <gtest/gtest.h>
#include <torch/types.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <numbers>
#include <optional>
#include <string>
#include <type_traits>

#include "tutti/audio/cfp.h"
#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/inverse_stft.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/tests/test_util.h"
#include "tutti/audio/vqt.h"
#include "tutti/internal/io/json.h"
#include "tutti/internal/io/safetensors.h"
#include "tutti/tests/support/devices.h"

namespace tutti::audio {
namespace {

using io::Json;

// Each enumeration's names in the file, in the order of its values.
Json names(Window) {
  return {"hann", "hamming", "blackman", "blackmanharris", "bartlett", "boxcar"};
}
Json names(PadMode) { return {"reflect", "constant"}; }
Json names(SpectrumFormat) { return {"Complex", "Magnitude", "Phase"}; }
Json names(FrequencyScale) { return {"no", "linear", "log"}; }
Json names(CqtScale) { return {"librosa", "convolutional", "wrap"}; }

template <typename T>
void assign(T& field, const Json& value) {
  if constexpr (std::is_enum_v<T>) {
    const Json all = names(field);
    field = static_cast<T>(std::find(all.begin(), all.end(), value) - all.begin());
  } else {
    field = value.get<T>();
  }
}

template <typename T>
void assign(std::optional<T>& field, const Json& value) {
  field = value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

// Moves the options that the struct has out of `json`.
template <typename Options>
Options take(Json& json) {
  Options options;
#define TAKE(field)                                                    \
  if constexpr (requires { options.field; }) {                         \
    if (json.contains(#field)) assign(options.field, json.at(#field)); \
    json.erase(#field);                                                \
  }
  // clang-format off
  TAKE(sample_rate) TAKE(n_fft) TAKE(hop_length) TAKE(win_length) TAKE(window) TAKE(center)
  TAKE(pad_mode) TAKE(power) TAKE(fmin) TAKE(fmax) TAKE(n_mels) TAKE(htk) TAKE(area_norm)
  TAKE(symmetric_window) TAKE(preemphasis) TAKE(drop_last_frame) TAKE(normalize) TAKE(n_mfcc)
  TAKE(ref) TAKE(top_db) TAKE(n_bins) TAKE(format) TAKE(freq_bins) TAKE(freq_scale) TAKE(norm)
  TAKE(bins_per_octave) TAKE(filter_scale) TAKE(scale) TAKE(trainable) TAKE(trainable_stft)
  TAKE(trainable_mel) TAKE(trainable_bins) TAKE(trainable_kernels) TAKE(trainable_window)
  TAKE(gamma) TAKE(resolution) TAKE(exponents) TAKE(n_iter) TAKE(momentum)
#undef TAKE
  if constexpr (requires { options.mel; }) options.mel = take<MelOptions>(json);
  // clang-format on
  return options;
}

// The inputs of these two are cut from the signal, as in make_golden.py.

torch::Tensor griffin_lim(const GriffinLimOptions& options, const torch::Tensor& signal) {
  GriffinLim module(options);
  module->to(signal.device());
  const int64_t bins = options.n_fft / 2 + 1;
  const auto parts = signal.slice(0, 0, 2 * bins * 9).view({2, 1, bins, 9});
  return module->forward(parts[0].abs(), {}, std::nullopt, 10 * parts[1]);
}

torch::Tensor inverse_mel(const InverseMelOptions& options, const torch::Tensor& signal) {
  InverseMel module(options);
  module->to(signal.device());
  const auto mel = signal.slice(0, 0, options.mel.n_mels * 3).view({1, -1, 3}).square();
  auto powers = module->forward(mel).pow(options.mel.power).cpu();
  if (options.n_iter == 0) return powers;
  // Many spectra are nearest, but all of them have the same mel spectrogram.
  return torch::matmul(MelSpectrogram(options.mel)->basis, powers);
}

torch::Tensor compute(const std::string& feature, Json& options, const torch::Tensor& signal) {
  const auto run = [](auto module, const torch::Tensor& input) {
    module->to(input.device());
    return module->forward(input);
  };
  if (feature == "mel") return run(MelSpectrogram(take<MelOptions>(options)), signal);
  if (feature == "log_mel") return std::get<0>(run(LogMel(take<LogMelOptions>(options)), signal));
  if (feature == "mfcc") return run(Mfcc(take<MfccOptions>(options)), signal);
  if (feature == "gammatone") return run(Gammatonegram(take<GammatoneOptions>(options)), signal);
  if (feature == "stft") return run(Stft(take<StftOptions>(options)), signal);
  if (feature == "cqt") return run(Cqt(take<CqtOptions>(options)), signal);
  if (feature == "vqt") return run(Vqt(take<VqtOptions>(options)), signal);
  if (feature == "cfp") return run(Cfp(take<CfpOptions>(options)), signal);
  if (feature == "griffin_lim") return griffin_lim(take<GriffinLimOptions>(options), signal);
  if (feature == "inverse_mel") return inverse_mel(take<InverseMelOptions>(options), signal);
  const auto inverse = take<InverseStftOptions>(options);
  const int64_t bins = inverse.n_fft / 2 + 1;
  return run(InverseStft(inverse), signal.slice(0, 0, bins * 9 * 2).view({1, bins, 9, 2}));
}

class Golden : public testing::OnDevices {};
TUTTI_ON_DEVICES(Golden, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(Golden, EveryFeatureMatchesThePeersWithAndWithoutGradients) {
  const char* other = std::getenv("TUTTI_AUDIO_GOLDEN");
  const std::filesystem::path folder = other != nullptr ? other : "audio/testdata";
  const auto golden = io::read_safetensors(folder / "golden.safetensors");
  std::ifstream cases(folder / "golden.jsonl");
  std::map<std::string, double> worst;
  for (std::string line; std::getline(cases, line);) {
    SCOPED_TRACE(line);
    const Json test = io::parse_json(line);
    const std::string feature = test.at("feature");
    for (const bool gradient : {false, true}) {
      const torch::AutoGradMode mode(gradient);
      Json options = test.at("options");
      const auto signal = golden.at("signal").clone().to(first_device()).requires_grad_(gradient);
      const auto actual = compute(feature, options, signal)[0];
      ASSERT_TRUE(options.empty()) << "unused options: " << options;
      for (const std::string peer : test.at("peers")) {
        auto expected = golden.at(test.at("case").dump() + "/" + peer);
        if (test.at("options").value("format", "") == "Phase") {
          // Rounding decides between pi and -pi.
          constexpr double kTurn = 2 * std::numbers::pi;
          expected = expected + kTurn * ((actual.detach().cpu() - expected) / kTurn).round();
        }
        const double error = error_to_peak(actual, expected);
        EXPECT_LE(error, 1e-4) << peer << (gradient ? ", with gradients" : "");
        auto& largest = worst[feature + " against " + peer];
        largest = std::max(largest, error);
      }
    }
  }
  EXPECT_EQ(worst.size(), 20);
  for (const auto& [pair, error] : worst) std::cout << pair << ": " << error << " of the peak\n";
}

}  // namespace
}  // namespace tutti::audio
