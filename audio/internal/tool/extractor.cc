#include "tutti/audio/internal/tool/extractor.h"

#include <absl/strings/match.h>

#include <numbers>
#include <span>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <tuple>

#include "tutti/audio/cfp.h"
#include "tutti/audio/cqt.h"
#include "tutti/audio/gammatonegram.h"
#include "tutti/audio/internal/tool/picture.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_spectrogram.h"
#include "tutti/audio/mfcc.h"
#include "tutti/audio/stft.h"
#include "tutti/audio/vqt.h"
#include "tutti/internal/base/require.h"
#include "tutti/internal/io/files.h"

namespace tutti::audio::tool {
namespace {

using base_internal::require;

torch::Tensor features_of(torch::Tensor result) { return result; }
torch::Tensor features_of(const std::tuple<torch::Tensor, torch::Tensor>& result) {
  return std::get<0>(result);
}

// Version 1.0 of NumPy's format: a magic string, a length, and a padded Python dictionary.
std::string npy_header(int64_t bands, int64_t frames) {
  constexpr std::string_view kStart("\x93NUMPY\x01\x00\x76\x00", 10);
  auto header = c10::str(kStart, "{'descr': '<f4', 'fortran_order': False, 'shape': (",
                         std::to_string(bands), ", ", std::to_string(frames), ")}");
  header.resize(kStart.size() + 0x76 - 1, ' ');
  return header + '\n';
}

}  // namespace

Extractor::Extractor(const Settings& settings, c10::Device device)
    : settings_(settings), device_(device) {
  const auto& feature = settings.feature;
  const int64_t rate = settings.reading.sample_rate;
  require(rate > 0, "--sample_rate is ", rate, "; it must be positive");
  const double offset = settings.reading.offset_seconds;
  const double duration = settings.reading.duration_seconds.value_or(0);
  require(offset >= 0, "--offset is ", offset, "; it must be at least 0");
  require(duration >= 0, "--duration is ", duration, "; it must be at least 0");
  require(!settings.normalize || feature == "log_mel", "--normalize is only for log_mel");
  require(settings.gamma == 0 || feature == "vqt", "--gamma is only for vqt");
  const auto use = [&](auto module) {
    module->to(device);
    forward_ = [module](const torch::Tensor& x) mutable { return features_of(module->forward(x)); };
    return module;
  };
  const auto centres = [&](const torch::Tensor& basis) {
    const auto weights = basis.cpu().to(torch::kDouble).square();
    const auto bin = (weights * torch::arange(basis.size(1))).sum(1) / weights.sum(1);
    // An empty band takes the place of the one below it.
    return std::get<0>(bin.nan_to_num().cummax(0)) * rate / settings.n_fft;
  };
  const MelOptions mel{.sample_rate = rate,
                       .n_fft = settings.n_fft,
                       .hop_length = settings.hop_length,
                       .n_mels = settings.bands.value_or(80),
                       .fmin = settings.fmin.value_or(0),
                       .fmax = settings.fmax};
  const auto pitches = [](const auto& options, int64_t bins) {
    return options.fmin *
           torch::exp2(torch::arange(bins, torch::kDouble) / options.bins_per_octave);
  };
  const auto with_bins = [&](auto options) {
    require(!settings.bands || !settings.fmax, feature, " takes --bands or --fmax, not both");
    options.fmin = settings.fmin.value_or(options.fmin);
    options.fmax = settings.fmax;
    options.n_bins = settings.bands.value_or(options.n_bins);
    return options;
  };

  if (feature == "log_mel") {
    positions_ = centres(use(LogMel(LogMelOptions{mel, settings.normalize}))->mel->basis);
  } else if (feature == "mel") {
    positions_ = centres(use(MelSpectrogram(mel))->basis);
  } else if (feature == "mfcc") {
    MfccOptions options{.mel = mel, .n_mfcc = settings.bands.value_or(20)};
    options.mel.n_mels = 80;
    use(Mfcc(options));
    positions_ = torch::arange(options.n_mfcc, torch::kDouble);
  } else if (feature == "gammatone") {
    const GammatoneOptions options{.sample_rate = rate,
                                   .n_fft = mel.n_fft,
                                   .hop_length = mel.hop_length,
                                   .n_bins = settings.bands.value_or(64),
                                   .fmin = mel.fmin,
                                   .fmax = mel.fmax};
    positions_ = centres(use(Gammatonegram(options))->basis);
  } else if (feature == "stft") {
    require(!settings.bands && !settings.fmin && !settings.fmax,
            "--bands, --fmin and --fmax are not for stft");
    use(Stft(StftOptions{
        .n_fft = mel.n_fft, .hop_length = mel.hop_length, .format = SpectrumFormat::kMagnitude}));
    positions_ = torch::arange(mel.n_fft / 2 + 1, torch::kDouble) * rate / mel.n_fft;
  } else if (feature == "cqt") {
    const auto options = with_bins(CqtOptions{.sample_rate = rate, .hop_length = mel.hop_length});
    positions_ = pitches(options, use(Cqt(options))->kernels.size(1));
  } else if (feature == "vqt") {
    const auto options = with_bins(
        VqtOptions{.sample_rate = rate, .hop_length = mel.hop_length, .gamma = settings.gamma});
    positions_ = pitches(options, use(Vqt(options))->kernels.size(1));
  } else {
    require(feature == "cfp", "--feature is '", feature,
            "'; it must be log_mel, mel, mfcc, gammatone, stft, cqt, vqt or cfp");
    require(!settings.bands, "--bands is not for cfp");
    CfpOptions options{.sample_rate = rate, .hop_length = mel.hop_length};
    options.fmin = settings.fmin.value_or(options.fmin);
    options.fmax = settings.fmax.value_or(options.fmax);
    positions_ = pitches(options, use(Cfp(options))->period_basis.size(0));
  }
}

std::string Extractor::picture(const torch::Tensor& features) const {
  const auto& feature = settings_.feature;
  // The picture takes natural logarithms of powers, or of magnitudes.
  const bool magnitudes = feature == "stft" || feature == "cqt" || feature == "vqt";
  if (feature != "log_mel" && feature != "mfcc") features.clamp_min_(1e-20).log_();
  const bool decibels = feature != "mfcc" && !settings_.normalize;
  const double* positions = positions_.data_ptr<double>();
  return draw_png({
      .values = std::span(features.data_ptr<float>(), features.numel()),
      .positions = {positions, positions + positions_.numel()},
      .in_hertz = feature != "mfcc",
      .first_second = settings_.reading.offset_seconds,
      .seconds_per_frame =
          static_cast<double>(settings_.hop_length) / settings_.reading.sample_rate,
      .decibels = decibels ? (magnitudes ? 20 : 10) / std::numbers::ln10 : 0,
  });
}

void Extractor::write(const torch::Tensor& samples, const std::filesystem::path& output) const {
  require(samples.numel() > 0, "has no samples");
  const auto features = forward_(samples.to(device_))[0].cpu().contiguous();
  require(features.sum(torch::kDouble).isfinite().item<bool>(), "the features overflow float32");
  if (output.has_parent_path()) io::create_folder(output.parent_path());
  if (absl::EndsWithIgnoreCase(output.string(), ".png")) {
    io::write_file(output, {picture(features)});
  } else {
    const std::string_view values(static_cast<const char*>(features.const_data_ptr()),
                                  features.nbytes());
    io::write_file(output, {npy_header(features.size(0), features.size(1)), values});
  }
}

}  // namespace tutti::audio::tool
