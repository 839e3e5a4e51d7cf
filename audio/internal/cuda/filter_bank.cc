// The CUDA back end of the filter bank and of standardising. The FFT is LibTorch's.

#include "tutti/audio/internal/dsp/filter_bank.h"

#include <ATen/Functions.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <cstdint>

#include "tutti/audio/internal/cuda/filter_bank_kernels.h"
#include "tutti/audio/internal/dsp/standardize.h"
#include "tutti/internal/ops/cuda/launch.h"

namespace tutti::audio::internal {
namespace {

namespace cuda = ops::cuda;

// Of a frame's powers in shared memory. An odd length spreads the frames over the banks.
int stride_of(const Framing& framing) { return static_cast<int>((framing.size / 2 + 1) | 1); }

int frames_in_tile(const Framing& framing) {
  return std::min<int>(cuda::kWarp, cuda::kMostSharedBytes / sizeof(float) / stride_of(framing));
}

// The reference multiplies by a dense basis as a matrix.
bool fits_gpu(const FilterBank& bank, const Framing& framing) {
  const auto& window = bank.stft.window;
  return !bank.is_dense && frames_in_tile(framing) > 0 && window.defined() &&
         window.numel() == framing.size && bank.basis.dim() == 2 &&
         bank.basis.size(1) == framing.size / 2 + 1 &&
         !torch::autograd::isFwGradDefinedTensorList(at::TensorList{window, bank.basis});
}

// The kernels read every other floating type.
torch::Tensor readable(const torch::Tensor& tensor) {
  return (tensor.scalar_type() == at::kDouble ? tensor.to(at::kFloat) : tensor).contiguous();
}

// One call of the operator. A long clip goes in blocks, so that the temporaries stay small.
class GpuFilterBank {
 public:
  GpuFilterBank(const FilterBank& bank, const Clips& clips, const Framing& framing)
      : bank_(bank),
        framing_(framing),
        waves_(clips.waves.contiguous()),
        lengths_(clips.ragged ? clips.given_lengths.contiguous() : torch::Tensor()),
        window_(readable(bank.stft.window)),
        basis_(readable(bank.basis)),
        ranges_(empty({basis_.size(0), 2}, at::kInt)),
        counts_(empty({waves_.size(0)}, at::kLong)),
        features_(empty({waves_.size(0), basis_.size(0), clips.frames(framing)}, at::kFloat)) {}

  Features run() const {
    const int64_t frames = features_.size(2), step = frames_in_block(waves_, framing_);
    for (int64_t first = 0; first < frames; first += step) {
      const torch::Tensor spectra = at::fft_rfft(cut(first, std::min(step, frames - first)));
      sum_bands(at::view_as_real(spectra).contiguous(), first);
    }
    return {features_, counts_};
  }

 private:
  torch::Tensor empty(at::IntArrayRef shape, at::ScalarType type) const {
    return at::empty(shape, waves_.options().dtype(type));
  }

  cuda::FramedClips framed_clips(cuda::Launch& launch) const {
    const bool narrow = lengths_.defined() && lengths_.scalar_type() == at::kInt;
    return {.waves = launch.floats(waves_),
            .lengths32 = narrow ? launch.data<int32_t>(lengths_) : nullptr,
            .lengths64 = narrow ? nullptr : launch.data<int64_t>(lengths_),
            .rows = waves_.size(0),
            .samples = waves_.size(1),
            .size = framing_.size,
            .hop = framing_.hop,
            .padding = framing_.padding,
            .preemphasis = static_cast<float>(framing_.preemphasis),
            .reflect = framing_.pad_mode == PadMode::kReflect,
            .drop_last = framing_.drop_last};
  }

  cuda::BandWeights band_weights(cuda::Launch& launch) const {
    return {.weights = launch.floats(basis_),
            .ranges = launch.data<int32_t>(ranges_),
            .bands = basis_.size(0),
            .bins = static_cast<int>(basis_.size(1))};
  }

  torch::Tensor cut(int64_t first, int64_t frames) const {
    torch::Tensor out = empty({waves_.size(0), frames, framing_.size}, at::kFloat);
    cuda::Launch launch(out.device());
    launch.run(cuda::warp_for_each(
                   std::max(waves_.size(0) * frames, cuda::divide_up(basis_.size(0), cuda::kWarp))),
               cuda::CutFrames{.clips = framed_clips(launch),
                               .basis = band_weights(launch),
                               .window = launch.floats(window_),
                               .first = first,
                               .frames = frames,
                               .out = launch.data<float>(out),
                               .counts = launch.data<int64_t>(counts_)});
    return out;
  }

  void sum_bands(const torch::Tensor& spectra, int64_t first) const {
    const int64_t rows = spectra.size(0), frames = spectra.size(1);
    const int tile = frames_in_tile(framing_), stride = stride_of(framing_);
    cuda::Launch launch(spectra.device());
    launch.run({.blocks = rows * cuda::divide_up(frames, tile),
                .shared_bytes = tile * stride * int{sizeof(float)}},
               cuda::SumBands{.basis = band_weights(launch),
                              .spectra = launch.data<float>(spectra),
                              .counts = launch.data<int64_t>(counts_),
                              .first = first,
                              .frames = frames,
                              .all_frames = features_.size(2),
                              .tile = tile,
                              .stride = stride,
                              .power = static_cast<float>(bank_.power),
                              .log_guard = static_cast<float>(bank_.log_guard.value_or(0)),
                              .out = launch.data<float>(features_)});
  }

  const FilterBank& bank_;
  const Framing& framing_;
  torch::Tensor waves_, lengths_, window_, basis_;
  // The first block's cut() fills the first two.
  torch::Tensor ranges_, counts_, features_;
};

Features apply_on_gpu(const FilterBank& bank, const Clips& clips, const Framing& framing) {
  return GpuFilterBank(bank, clips, framing).run();
}

void standardize_on_gpu(const torch::Tensor& features, const torch::Tensor& counts, double guard) {
  cuda::Launch launch(features.device());
  launch.run(cuda::warp_for_each(features.size(0) * features.size(1)),
             cuda::StandardizeBands{.features = launch.floats(features),
                                    .counts = launch.data<int64_t>(counts),
                                    .rows = features.size(0),
                                    .bands = features.size(1),
                                    .frames = features.size(2),
                                    .guard = static_cast<float>(guard)});
}

const cuda::GpuBackend<FilterBankKernel> kGpuFilterBank({fits_gpu, apply_on_gpu});
const cuda::GpuBackend<StandardizeKernel> kGpuStandardize({standardize_on_gpu});

}  // namespace
}  // namespace tutti::audio::internal
