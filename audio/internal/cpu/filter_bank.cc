// The CPU back end of the filter bank, of CFP and of standardising. It uses the caller's share of
// LibTorch's threads.

#include <c10/util/FunctionRef.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tutti/audio/internal/cpu/fft_plan.h"
#include "tutti/audio/internal/cpu/frame_kernel.h"
#include "tutti/audio/internal/dsp/filter_bank.h"
#include "tutti/audio/internal/dsp/standardize.h"
#include "tutti/internal/ops/backends.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::audio::internal {
namespace {

// A multiple of every vector's lanes.
constexpr int64_t kFramesInTask = 256;
// Less work than this many values does not pay for waking a thread.
constexpr int64_t kValuesInThread = int64_t{1} << 17;

void on_threads(int64_t values, c10::function_ref<void()> work) {
  ops::cpu::on_threads(values / kValuesInThread, work);
}

// Faulting in fresh small pages takes a third as long as computing what goes in them.
void prefer_huge_pages(const torch::Tensor& tensor) {
  constexpr size_t kHugePage = size_t{1} << 21;
  void* start = tensor.data_ptr();
  size_t bytes = tensor.nbytes();
  if (std::align(kHugePage, kHugePage, start, bytes) == nullptr) return;
  ::madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// Read from the tensor in every call, since training or a checkpoint may have changed it.
std::vector<Recipe::Band> bands_of(const torch::Tensor& basis) {
  const int64_t bins = basis.size(1);
  std::vector<Recipe::Band> bands(basis.size(0));
  const float* row = basis.data_ptr<float>();
  for (auto& band : bands) {
    const float* begin = std::find_if(row, row + bins, [](float weight) { return weight != 0; });
    const float* end = row + bins;
    while (end > begin && end[-1] == 0) --end;
    band = {.first_bin = begin - row, .weights = {begin, end}};
    row += bins;
  }
  return bands;
}

// The kernel sees only the samples that lie in a frame.
bool unframed_samples_are_finite(std::span<const float> clip, const Framing& framing) {
  const int64_t frames = framing.count(std::ssize(clip));
  const int64_t framed = frames == 0 || framing.hop > framing.size
                             ? 0
                             : (frames - 1) * framing.hop + framing.size - framing.padding;
  return std::ranges::all_of(clip.subspan(std::min(framed, std::ssize(clip))),
                             [](float sample) { return std::isfinite(sample); });
}

bool fits_tiles(const FilterBank& bank, const Framing& framing) {
  const auto& window = bank.stft.window;
  // Larger exponents could overflow the kernel's doubled magnitudes.
  return window.defined() && window.is_cpu() && window.numel() == framing.size &&
         bank.basis.dim() == 2 && bank.basis.size(1) <= framing.size / 2 + 1 && bank.power <= 4 &&
         fft_plan(framing.size) != nullptr &&
         !torch::autograd::isFwGradDefinedTensorList(at::TensorList{window, bank.basis});
}

bool fits_kernel(const FilterBank& bank, const Framing& framing) {
  return fits_tiles(bank, framing) && bank.basis.size(1) == framing.size / 2 + 1;
}

// Without layers, this is the plain filter bank.
torch::Tensor apply_layers(const FilterBank& bank, const CfpLayers& cfp, const Clips& clips,
                           const Framing& framing) {
  const auto waves = clips.waves.stride(1) == 1 ? clips.waves : clips.waves.contiguous();
  const auto window = bank.stft.window.to(torch::kFloat).contiguous();
  const auto basis = bank.basis.to(torch::kFloat).contiguous();
  Recipe recipe{.plan = fft_plan(framing.size),
                .hop = framing.hop,
                .padding = framing.padding,
                .reflect = framing.pad_mode == PadMode::kReflect,
                .preemphasis = static_cast<float>(framing.preemphasis),
                .window = window.data_ptr<float>(),
                .power = static_cast<float>(bank.power),
                .bands = bands_of(basis),
                .log_guard = static_cast<float>(bank.log_guard.value_or(0))};
  torch::Tensor period_basis;
  if (!cfp.layers.empty()) {
    period_basis = cfp.period_basis.to(torch::kFloat).contiguous();
    recipe.period_bands = bands_of(period_basis);
    recipe.layer_guard = CfpLayers::kLogGuard;
    for (const auto& [exponent, cutoff] : cfp.layers)
      recipe.layers.push_back({static_cast<float>(exponent), cutoff});
  }
  const int64_t rows = waves.size(0);
  const int64_t bands = basis.size(0);
  const int64_t frames = clips.frames(framing);
  auto features = torch::empty({rows, bands, frames}, torch::kFloat);
  prefer_huge_pages(features);

  const float* samples = waves.data_ptr<float>();
  const int64_t row_stride = waves.stride(0);
  const int64_t* lengths = clips.lengths().data_ptr<int64_t>();
  float* values = features.data_ptr<float>();
  const int64_t tasks_in_row = (frames + kFramesInTask - 1) / kFramesInTask;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> finite = true;
  on_threads(rows * frames * framing.size, [&] {
    FrameKernel kernel(recipe);
    for (int64_t task = next++; task < rows * tasks_in_row; task = next++) {
      const int64_t row = task / tasks_in_row;
      const std::span clip(samples + row * row_stride, lengths[row]);
      const int64_t first = task % tasks_in_row * kFramesInTask;
      const int64_t end = std::min(first + kFramesInTask, frames);
      const int64_t last = std::clamp(framing.count(lengths[row]), first, end);
      float* out = values + row * bands * frames;
      if (!kernel.run(clip, first, last, out, frames)) finite = false;
      if (first == 0 && !unframed_samples_are_finite(clip, framing)) finite = false;
      for (int64_t band = 0; last < end && band < bands; ++band) {
        std::fill(out + band * frames + last, out + band * frames + end, 0.0F);
      }
    }
  });
  if (!finite) clips.require_finite();
  return features;
}

Features apply_in_tiles(const FilterBank& bank, const Clips& clips, const Framing& framing) {
  return {apply_layers(bank, {}, clips, framing), {}};
}

void standardize_rows(const torch::Tensor& features, const torch::Tensor& counts, double guard) {
  const int64_t bands = features.size(1);
  const int64_t frames = features.size(2);
  const int64_t rows = features.size(0) * bands;
  const int64_t* valid = counts.data_ptr<int64_t>();
  float* values = features.data_ptr<float>();
  constexpr int64_t kRowsInTask = 8;
  std::atomic<int64_t> next = 0;
  on_threads(features.numel(), [&] {
    for (int64_t first = 0; (first = next.fetch_add(kRowsInTask)) < rows;) {
      for (int64_t row = first; row < std::min(first + kRowsInTask, rows); ++row) {
        standardize(std::span(values + row * frames, valid[row / bands]), guard);
      }
    }
  });
}

constexpr ops::Accepts kAnyFloat32{.empty_tensors = true, .autocast = true};
const ops::Backend<FilterBankKernel> kFilterBank(c10::kCPU, {fits_kernel, apply_in_tiles},
                                                 kAnyFloat32);
const ops::Backend<CfpKernel> kCfp(c10::kCPU, {fits_tiles, apply_layers}, kAnyFloat32);
const ops::Backend<StandardizeKernel> kStandardize(c10::kCPU, {standardize_rows}, kAnyFloat32);

}  // namespace
}  // namespace tutti::audio::internal
