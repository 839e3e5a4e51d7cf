#include "tutti/audio/internal/dsp/constant_q.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio::internal {
namespace {

using base_internal::require;

constexpr double kLongestKernel = 1 << 20;
constexpr int64_t kLargestKernels = int64_t{1} << 27;

double frequency(const ConstantQ& q, double bin) {
  return q.fmin * std::exp2(bin / q.bins_per_octave);
}

// Without gamma, every kernel spans the same number of periods.
double kernel_length(const ConstantQ& q, int64_t bin, int halvings) {
  const double spacing = std::pow(2, 1.0 / q.bins_per_octave) - 1;
  const double rate = std::ldexp(q.sample_rate, -halvings);
  return std::max(
      1.0, std::ceil(q.filter_scale / spacing * rate / (frequency(q, bin) + q.gamma / spacing)));
}

}  // namespace

void ConstantQ::check() const {
  require(sample_rate > 0, module, ": sample_rate is ", sample_rate, "; it must be positive");
  require(fmin > 0 && fmin < sample_rate / 2.0, module, ": fmin is ", fmin,
          " Hz; it must be positive and below the Nyquist frequency");
  require(bins_per_octave > 0 && bins_per_octave <= kLargestKernels, module,
          ": bins_per_octave is ", bins_per_octave, "; it must be from 1 to ", kLargestKernels);
  require(filter_scale > 0, module, ": filter_scale is ", filter_scale, "; it must be positive");
  require(gamma >= 0 && std::isfinite(gamma), module, ": gamma is ", gamma,
          " Hz; it must be finite and at least 0");
  require(norm >= 0 && norm <= 2, module, ": norm is ", norm, "; it must be 0, 1 or 2");
  const double longest = kernel_length(*this, 0, 0);
  require(longest <= kLongestKernel, module, ": fmin is ", fmin, " Hz, which needs a kernel of ",
          longest, " samples; the limit is ", static_cast<int64_t>(kLongestKernel));
}

int64_t ConstantQ::bin_count(int64_t n_bins, std::optional<double> fmax, int64_t size) const {
  const double nyquist = sample_rate / 2.0;
  double bins = n_bins;
  if (fmax) {
    require(*fmax > fmin && *fmax <= nyquist, module, ": fmax is ", *fmax,
            " Hz; it must lie above fmin and at most at the Nyquist frequency, ", nyquist, " Hz");
    bins = std::ceil(bins_per_octave * std::log2(*fmax / fmin));
  }
  const int64_t most = kLargestKernels / size;
  require(bins >= 1 && bins <= most, module, ": n_bins is ", bins, "; it must be from 1 to ", most);
  const double top = frequency(*this, bins - 1);
  require(top <= nyquist, module, ": n_bins is ", bins, ", which puts the top bin at ", top,
          " Hz, above the Nyquist frequency of ", nyquist, " Hz");
  return static_cast<int64_t>(bins);
}

int64_t ConstantQ::reach(int64_t bin, int halvings) const {
  return (static_cast<int64_t>(kernel_length(*this, bin, halvings)) + 1) / 2;
}

void ConstantQ::write_kernel(int64_t bin, int halvings, const torch::Tensor& to) const {
  const auto length = static_cast<int64_t>(kernel_length(*this, bin, halvings));
  const int64_t before = reach(bin, halvings);
  auto taper = make_window(window, length, /*symmetric=*/false);
  taper /= norm == 0 ? length : taper.norm(norm).item<double>();
  const auto angle =
      torch::arange(-before, length - before, torch::kDouble) *
      (-2 * std::numbers::pi * frequency(*this, bin) / std::ldexp(sample_rate, -halvings));
  to.narrow(1, to.size(1) / 2 - before, length)
      .copy_(torch::stack({angle.cos(), angle.sin()}) * taper);
}

double ConstantQ::gain(int64_t bin) const {
  if (scale == CqtScale::kLibrosa) return std::sqrt(kernel_length(*this, bin, 0));
  return scale == CqtScale::kWrap ? 2 : 1;
}

}  // namespace tutti::audio::internal
