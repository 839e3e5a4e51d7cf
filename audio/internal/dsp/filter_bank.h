#pragma once

#include <torch/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/stft.h"

namespace tutti::audio::internal {

struct FilterBankKernel;

struct Features {
  torch::Tensor values;
  // [B] int64 on the same device: each clip's frames.
  torch::Tensor counts;
};

// The operator behind the mel and gammatone features: basis x |STFT|^power, and then log(x +
// log_guard) if there is a guard.
struct FilterBank {
  const StftImpl& stft;
  torch::Tensor basis;  // [bands, bins]
  double power = 2;
  std::optional<double> log_guard = std::nullopt;
  // Whether the bands cover all bins, unlike a mel basis's.
  bool is_dense = false;

  // -> [B, bands, frames], contiguous and zero past each clip's end.
  torch::Tensor apply(const Clips& clips, const Framing& framing) const;
  Features apply_and_count(const Clips& clips, const Framing& framing) const;

  // The back end that apply() uses for these clips, or null for the reference.
  const FilterBankKernel* kernel_for(const Clips& clips, const Framing& framing) const;
};

// What a back end provides. It is never asked for a gradient.
struct FilterBankKernel {
  bool (*fits)(const FilterBank& bank, const Framing& framing);
  // It may leave the counts undefined.
  Features (*apply)(const FilterBank& bank, const Clips& clips, const Framing& framing);
};

// What CFP adds to a filter bank, whose basis may then end before the last bin.
struct CfpLayers {
  // Added before the logarithm, which an exponent of 0 stands for.
  static constexpr double kLogGuard = 1e-8;

  // A cepstrum or a spectrum, in turn. It is zero below the cutoff.
  struct Layer {
    double exponent;
    int64_t cutoff;
  };

  std::vector<Layer> layers;
  torch::Tensor period_basis;  // [bands, lags]
};

// What a back end provides. It is never asked for a gradient.
struct CfpKernel {
  bool (*fits)(const FilterBank& bank, const Framing& framing);
  torch::Tensor (*apply)(const FilterBank& bank, const CfpLayers& cfp, const Clips& clips,
                         const Framing& framing);
};

// The limit that keeps a basis within 256 MB.
inline int64_t most_bands(const Framing& framing) {
  return (int64_t{1} << 26) / (framing.size / 2 + 1);
}

// Checks the options that all filter banks have, and returns the upper frequency.
double checked_fmax(const char* module, int64_t sample_rate, double fmin,
                    std::optional<double> fmax, double power);

}  // namespace tutti::audio::internal
