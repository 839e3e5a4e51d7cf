#include "tutti/audio/internal/dsp/clips.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tutti/internal/base/require.h"

namespace tutti::audio::internal {
namespace {

// Samples in one block of frames. The CPU wants a block to stay in cache; accelerators want few
// launches, so their limit holds for each clip and not for the batch.
constexpr int64_t kCpuBlock = int64_t{1} << 19;
constexpr int64_t kAcceleratorBlock = int64_t{1} << 22;
// Fewer samples do not pay for the operators that copying adds.
constexpr int64_t kLeastCopied = 2048;

// Positions [begin, end) of every clip, pre-emphasised and then padded.
torch::Tensor segment(const Clips& clips, const Framing& framing, int64_t begin, int64_t end) {
  const auto type = clips.feature_type();
  if (!clips.ragged && begin > 0 && end <= clips.waves.size(1)) {
    auto samples = clips.waves.slice(1, begin, end).to(type);
    if (framing.preemphasis == 0) return samples;
    return samples.sub(clips.waves.slice(1, begin - 1, end - 1).to(type), framing.preemphasis);
  }
  // On the CPU, gathering is much slower than copying, so only the ends are gathered.
  const int64_t first = std::max<int64_t>(begin, 1);
  const int64_t last = std::min(end, clips.waves.size(1));
  if (!clips.ragged && clips.waves.is_cpu() && last - first >= kLeastCopied) {
    return torch::cat({segment(clips, framing, begin, first), segment(clips, framing, first, last),
                       segment(clips, framing, last, end)},
                      1);
  }
  const auto lengths =
      (clips.ragged ? clips.lengths() : clips.lengths().slice(0, 0, 1)).unsqueeze(1);
  const auto index = padded_positions(lengths, framing, begin, end);
  const auto read = [&](const torch::Tensor& at) {
    const auto inside = at.clamp(0, clips.waves.size(1) - 1).expand({clips.waves.size(0), -1});
    return clips.waves.gather(1, inside).to(type).masked_fill((at < 0) | (index >= lengths), 0);
  };
  if (framing.preemphasis == 0) return read(index);
  return read(index).sub(read(index - 1), framing.preemphasis);
}

// Those that come from the CPU are checked and int64. The others are returned as they are.
torch::Tensor lengths_on_device(const char* module, const torch::Tensor& lengths, int64_t rows,
                                int64_t limit, c10::Device device) {
  base_internal::require(
      lengths.scalar_type() == torch::kLong || lengths.scalar_type() == torch::kInt, module,
      ": lengths are ", lengths.scalar_type(), "; they must be int32 or int64");
  base_internal::require(lengths.dim() == 1 && lengths.size(0) == rows, module,
                         ": lengths have shape ", lengths.sizes(), ", but the batch needs [", rows,
                         "]");
  if (!lengths.is_cpu()) {
    base_internal::require(lengths.device() == device, module, ": lengths are on ",
                           lengths.device(), "; they must be on the CPU or on ", device);
    return lengths;
  }
  // A copy of our own, since the transfer may read it after the caller has changed theirs.
  const auto host = torch::empty({rows}, torch::kLong).copy_(lengths);
  const int64_t* values = host.data_ptr<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    base_internal::require(values[row] >= 0 && values[row] <= limit, module, ": lengths[", row,
                           "] is ", values[row], "; it must be from 0 to ", limit);
  }
  return host.to(device, /*non_blocking=*/true);
}

torch::Tensor clamped(const torch::Tensor& lengths, int64_t limit) {
  return lengths.to(torch::kLong).clamp(0, limit);
}

}  // namespace

int64_t Framing::count(int64_t samples) const {
  base_internal::require(samples >= 0, "frame_count: samples is ", samples,
                         "; it cannot be negative");
  const int64_t spare = samples + 2 * padding - size;
  return samples == 0 || spare < 0 ? 0 : spare / hop + (drop_last ? 0 : 1);
}

torch::Tensor Framing::count(const torch::Tensor& lengths) const {
  const auto samples = lengths.to(torch::kLong);
  const auto frames = (samples + (2 * padding - size)).div(hop, "floor") + (drop_last ? 0 : 1);
  return frames.clamp_min(0).masked_fill(samples <= 0, 0);
}

torch::Tensor checked_lengths(const char* module, const torch::Tensor& lengths, int64_t rows,
                              int64_t limit, c10::Device device) {
  const auto moved = lengths_on_device(module, lengths, rows, limit, device);
  return lengths.is_cpu() ? moved : clamped(moved, limit);
}

Clips::Clips(const char* module, c10::Device device, const torch::Tensor& waves,
             const torch::Tensor& lengths)
    : module(module), ragged(lengths.defined()) {
  base_internal::require(waves.defined(), module, ": waves is an undefined tensor");
  base_internal::require(
      waves.dim() == 1 || waves.dim() == 2 || (waves.dim() == 3 && waves.size(1) == 1), module,
      ": waves have shape ", waves.sizes(),
      "; they must be [samples], [B, samples] or [B, 1, samples]");
  base_internal::require(waves.is_floating_point(), module, ": waves are ", waves.scalar_type(),
                         "; convert them to floating point, with full scale at 1");
  base_internal::require(waves.device() == device, module, ": waves are on ", waves.device(),
                         " but the module is on ", device, "; move one of them with to()");
  this->waves = waves.dim() == 1 ? waves.unsqueeze(0) : waves.dim() == 3 ? waves.squeeze(1) : waves;
  if (!ragged) return;
  given_lengths =
      lengths_on_device(module, lengths, this->waves.size(0), this->waves.size(1), device);
  if (lengths.is_cpu()) lengths_ = given_lengths;
}

const torch::Tensor& Clips::lengths() const {
  if (lengths_.defined()) return lengths_;
  const int64_t samples = waves.size(1);
  lengths_ = ragged ? clamped(given_lengths, samples)
                    : torch::full({waves.size(0)}, samples, waves.options().dtype(torch::kLong));
  return lengths_;
}

int64_t Clips::frames(const Framing& framing) const {
  const int64_t frames = framing.count(waves.size(1));
  const int64_t least = framing.size - 2 * framing.padding + (framing.drop_last ? framing.hop : 0);
  base_internal::require(frames > 0 || waves.size(0) == 0, module, ": the waves have ",
                         waves.size(1), " samples, and one frame needs ",
                         std::max<int64_t>(least, 1));
  return frames;
}

void Clips::require_finite() const {
  if (!waves.is_cpu()) return;
  for (int64_t row = 0; row < waves.size(0); ++row) {
    const int64_t length = lengths().data_ptr<int64_t>()[row];
    for (int64_t begin = 0; begin < length; begin += kCpuBlock) {
      const auto block = waves.detach()[row].slice(0, begin, std::min(length, begin + kCpuBlock));
      if (std::isfinite(block.sum().item<double>())) continue;
      const auto bad = block.isfinite().logical_not().nonzero();
      if (bad.numel() == 0) continue;
      const auto at = bad[0].item<int64_t>();
      const auto value = block[at].item<double>();
      base_internal::require(false, module, ": sample ", begin + at, " of clip ", row, " is ",
                             std::isnan(value) ? "NaN" : c10::str(value));
    }
  }
}

c10::ScalarType Clips::feature_type() const {
  return waves.scalar_type() == torch::kDouble ? torch::kDouble : torch::kFloat;
}

torch::Tensor padded_positions(const torch::Tensor& lengths, const Framing& framing, int64_t begin,
                               int64_t end) {
  auto index = torch::arange(begin, end, lengths.options()).unsqueeze(0);
  if (framing.pad_mode != PadMode::kReflect) return index;
  const auto period = (2 * lengths - 2).clamp_min(1);
  index = index.remainder(period);
  return torch::minimum(index, period - index);
}

torch::Tensor valid_frames(const torch::Tensor& counts, int64_t frames) {
  return torch::arange(frames, counts.options()) < counts.view({counts.size(0), 1, 1});
}

bool needs_gradient(at::TensorList tensors) {
  return at::GradMode::is_enabled() && std::ranges::any_of(tensors, [](const torch::Tensor& t) {
           return t.defined() && t.requires_grad();
         });
}

int64_t frames_in_block(const torch::Tensor& batch, const Framing& framing) {
  const int64_t budget = batch.is_cpu() ? kCpuBlock / batch.size(0) : kAcceleratorBlock;
  return std::max<int64_t>(16, budget / std::max(framing.size, framing.hop));
}

torch::Tensor map_frames(const Clips& clips, const Framing& framing,
                         c10::function_ref<torch::Tensor(const torch::Tensor&)> transform) {
  const int64_t rows = clips.waves.size(0);
  const int64_t frames = clips.frames(framing);
  if (rows == 0) {
    // FFT libraries refuse an empty batch, so one silent frame gives the shape.
    const auto one = transform(
        torch::zeros({1, 1, framing.size}, clips.waves.options().dtype(clips.feature_type())));
    auto shape = one.sizes().vec();
    shape[0] = 0;
    shape[2] = frames;
    return (one.slice(0, 0, 0) + clips.waves.sum()).expand(shape).contiguous();
  }
  clips.require_finite();

  const auto past_end =
      clips.ragged ? ~valid_frames(framing.count(clips.lengths()), frames) : torch::Tensor();
  const auto compute = [&](int64_t first, int64_t last) {
    const auto samples = segment(clips, framing, first * framing.hop - framing.padding,
                                 (last - 1) * framing.hop - framing.padding + framing.size);
    auto features = transform(samples.unfold(1, framing.size, framing.hop));
    if (!clips.ragged) return features;
    const auto mask = past_end.slice(2, first, last);
    return features.masked_fill(features.dim() == 4 ? mask.unsqueeze(3) : mask, 0);
  };

  // The backward of each block would fill a whole gradient for the waves.
  if (needs_gradient(clips.waves)) return compute(0, frames).contiguous();
  const int64_t step = frames_in_block(clips.waves, framing);
  const auto head = compute(0, std::min(step, frames));
  if (step >= frames) return head.contiguous();
  if (head.requires_grad()) return torch::cat({head, compute(step, frames)}, 2).contiguous();

  auto shape = head.sizes().vec();
  shape[2] = frames;
  auto result = torch::empty(shape, head.options());
  result.slice(2, 0, step).copy_(head);
  for (int64_t first = step; first < frames; first += step) {
    const int64_t last = std::min(first + step, frames);
    result.slice(2, first, last).copy_(compute(first, last));
  }
  return result;
}

}  // namespace tutti::audio::internal
