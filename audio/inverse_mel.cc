#include "tutti/audio/inverse_mel.h"

#include <algorithm>
#include <vector>

#include "tutti/audio/internal/dsp/clips.h"
#include "tutti/audio/internal/dsp/fourier.h"
#include "tutti/audio/internal/dsp/spectrum.h"
#include "tutti/audio/internal/dsp/synthesis.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/base/require.h"

namespace tutti::audio {
namespace {

constexpr const char* kInverseMelName = "InverseMel";
constexpr int64_t kBinsInTile = 128;
// The CPU takes about this many values through all iterations, so that they stay in cache.
constexpr int64_t kValuesInBlock = int64_t{1} << 18;
// Narrow bands may be almost dependent. Below this share of the largest, a singular value is 0.
constexpr double kLeastSingularValue = 1e-4;
// Rounding leaves less than this share of the largest weight at a triangle's foot.
constexpr double kLeastWeight = 1e-9;

}  // namespace

InverseMelImpl::InverseMelImpl(const InverseMelOptions& options) : options_(options) {
  InverseMelImpl::reset();
}

void InverseMelImpl::reset() {
  base_internal::require(options_.n_iter >= 0, "InverseMel: n_iter is ", options_.n_iter,
                         "; it cannot be negative");
  auto basis = MelSpectrogram(options_.mel)->basis.detach().to(torch::kDouble);
  basis.masked_fill_(basis < kLeastWeight * basis.max(), 0);
  // No weight is negative, so these row sums bound the Hessian, and give each bin a safe step.
  const auto curvature = torch::mv(basis.t(), basis.sum(1)).unsqueeze(1);
  const auto buffer = [&](const char* name, const torch::Tensor& by_bin) {
    return register_buffer(name, by_bin.masked_fill(curvature == 0, 0).to(torch::kFloat));
  };
  basis_ = register_buffer("basis", basis.to(torch::kFloat));
  pseudo_inverse_ = buffer("pseudo_inverse", at::linalg_pinv(basis, kLeastSingularValue));
  descent_ = buffer("descent", -basis.t() / curvature);

  tiles_.clear();
  const int64_t bins = basis.size(1);
  const int64_t count = std::max<int64_t>(1, bins / kBinsInTile);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = bins * i / count;
    const int64_t last = bins * (i + 1) / count;
    const auto held = basis.slice(1, first, last).any(1).nonzero();
    const int64_t low = held.numel() == 0 ? 0 : held.min().item<int64_t>();
    const int64_t high = held.numel() == 0 ? 0 : held.max().item<int64_t>();
    tiles_.push_back({first, last - first, low, high - low + 1});
  }
}

// Projected gradient descent with Nesterov's momentum.
torch::Tensor InverseMelImpl::solve(const torch::Tensor& mel) const {
  struct Part {
    Tile tile;
    torch::Tensor basis;
    torch::Tensor descent;
    torch::Tensor estimate;
    torch::Tensor ahead;
  };
  const auto start = torch::mm(pseudo_inverse_.to(mel.dtype()), mel).relu_();
  // The CPU skips the zeros around the basis's diagonal. An accelerator prefers few launches.
  const std::vector<Tile> whole = {{0, basis_.size(1), 0, basis_.size(0)}};
  std::vector<Part> parts;
  for (const Tile& tile : mel.is_cpu() ? tiles_ : whole) {
    const auto cut = [&](const torch::Tensor& by_bin) {
      return by_bin.narrow(0, tile.first_bin, tile.bins)
          .narrow(1, tile.first_band, tile.bands)
          .to(mel.dtype());
    };
    const auto estimate = start.narrow(0, tile.first_bin, tile.bins);
    parts.push_back({tile, cut(basis_.t()).t(), cut(descent_), estimate, estimate});
  }
  for (int64_t i = 0; i < options_.n_iter; ++i) {
    const auto error = -mel;
    const auto error_in = [&](const Tile& tile) {
      return error.narrow(0, tile.first_band, tile.bands);
    };
    for (const Part& part : parts) error_in(part.tile).addmm_(part.basis, part.ahead);
    for (Part& part : parts) {
      const auto next = torch::addmm(part.ahead, part.descent, error_in(part.tile)).relu_();
      part.ahead = torch::lerp(part.estimate, next, 1 + i / (i + 3.0));
      part.estimate = next;
    }
  }
  std::vector<torch::Tensor> estimates;
  estimates.reserve(parts.size());
  for (const Part& part : parts) estimates.push_back(part.estimate);
  return torch::cat(estimates);
}

torch::Tensor InverseMelImpl::forward(const torch::Tensor& mel, const torch::Tensor& lengths) {
  const base_internal::NoAutocast no_autocast;
  const int64_t bands = basis_.size(0);
  const int64_t bins = basis_.size(1);
  internal::require_spectrogram(kInverseMelName, "mel", mel, bands, basis_.device());
  const int64_t rows = mel.size(0);
  const int64_t frames = mel.size(2);
  auto values = mel.to(mel.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat);
  if (lengths.defined()) {
    const auto framing =
        internal::framing_of(kInverseMelName, internal::stft_options(options_.mel));
    const auto ends =
        internal::checked_lengths(kInverseMelName, lengths, rows,
                                  internal::samples_beyond(framing, frames) - 1, mel.device());
    values = values.masked_fill(~internal::valid_frames(framing.count(ends), frames), 0);
  }
  // Each frame is a problem of its own.
  const auto columns = values.transpose(0, 1).reshape({bands, rows * frames});
  const int64_t step = mel.is_cpu() ? kValuesInBlock / bins : rows * frames;
  std::vector<torch::Tensor> blocks;
  for (const auto& block : columns.split(std::max<int64_t>(step, 16), 1)) {
    blocks.push_back(internal::raised(solve(block.contiguous()), 1 / options_.mel.power));
  }
  return torch::cat(blocks, 1).view({bins, rows, frames}).transpose(0, 1).contiguous();
}

}  // namespace tutti::audio
