#include <ATen/ops/batch_norm_update_stats_cpu_dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/native_batch_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <tuple>

#include "tutti/internal/ops/cpu/normalization/channel_sums.h"
#include "tutti/internal/ops/cpu/stock.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

bool covers_norm(const at::Tensor& x, std::initializer_list<MaybeTensor> vectors) {
  // LibTorch vectorises across the channels if they have next to no pixels.
  constexpr int64_t kFewestPixels = 8;
  return x.dim() > 2 && is_planar(x) && x.is_contiguous() &&
         x.numel() >= kFewestPixels * x.size(0) * x.size(1) &&
         std::ranges::all_of(vectors, [&](const auto& v) { return is_absent_or(v, x.size(1)); });
}

// Calls `work(channel, its number, the offset of its first value)`.
void for_channels(const at::Tensor& x,
                  c10::function_ref<void(const Channel&, int64_t, int64_t)> work) {
  const int64_t stride = x.numel() / x.size(0);
  const Channel channel{x.size(0), stride / x.size(1), stride};
  for_ranges(x.size(1), x.numel() / x.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) work(channel, c, c * channel.pixels);
  });
}

// Either may be null.
struct Running {
  void update(int64_t c, const Channel& channel, const ChannelMoments& moments,
              double momentum) const {
    const auto count = static_cast<double>(channel.images * channel.pixels);
    const auto move = [&](float* values, double target) {
      if (values != nullptr)
        values[c] = static_cast<float>(momentum * target + (1 - momentum) * values[c]);
    };
    move(mean, moments.mean);
    move(variance, moments.variance * count / (count - 1));
  }
  bool is_whole() const { return mean != nullptr && variance != nullptr; }

  float* mean;
  float* variance;
};

std::tuple<at::Tensor, at::Tensor> fast_update_stats(const at::Tensor& x, const MaybeTensor& mean,
                                                     const MaybeTensor& variance, double momentum) {
  if (!covers_norm(x, {mean, variance}))
    return at::cpu::batch_norm_update_stats(x, mean, variance, momentum);
  const Running running{floats(mean), floats(variance)};
  const at::Tensor means = at::empty({x.size(1)}, x.options());
  const at::Tensor variances = at::empty({x.size(1)}, x.options());
  for_channels(x, [&](const Channel& channel, int64_t c, int64_t first) {
    const ChannelMoments moments = channel_moments(channel, floats(x) + first);
    running.update(c, channel, moments, momentum);
    floats(means)[c] = static_cast<float>(moments.mean);
    floats(variances)[c] = static_cast<float>(moments.variance);
  });
  return {means, variances};
}

ThreeTensors fast_batch_norm(const at::Tensor& x, const MaybeTensor& weight,
                             const MaybeTensor& bias, const MaybeTensor& mean,
                             const MaybeTensor& variance, bool training, double momentum,
                             double eps) {
  if (!covers_norm(x, {weight, bias, mean, variance}) || !(eps > 0) ||
      !(training || Running{floats(mean), floats(variance)}.is_whole())) {
    return at::cpu::native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps);
  }
  const Running running{floats(mean), floats(variance)};
  const float *scale = floats(weight), *shift = floats(bias);
  const at::Tensor y = at::empty(x.sizes(), x.options());
  const at::Tensor means = at::empty({training ? x.size(1) : 0}, x.options());
  const at::Tensor inverses = at::empty(means.sizes(), x.options());
  for_channels(x, [&](const Channel& channel, int64_t c, int64_t first) {
    const ChannelMoments moments = training ? channel_moments(channel, floats(x) + first)
                                            : ChannelMoments{running.mean[c], running.variance[c]};
    const auto centre = static_cast<float>(moments.mean);
    const float inverse = inverse_deviation(moments.variance, eps);
    if (training) {
      running.update(c, channel, moments, momentum);
      floats(means)[c] = centre;
      floats(inverses)[c] = inverse;
    }
    blend(channel,
          {.mean = centre,
           .of_x = scale != nullptr ? scale[c] * inverse : inverse,
           .constant = shift != nullptr ? shift[c] : 0},
          floats(x) + first, nullptr, floats(y) + first);
  });
  return {y, means, inverses};
}

ThreeTensors fast_batch_norm_backward(const at::Tensor& gradient, const at::Tensor& x,
                                      const MaybeTensor& weight, const MaybeTensor& running_mean,
                                      const MaybeTensor& running_variance,
                                      const MaybeTensor& saved_mean,
                                      const MaybeTensor& saved_inverse, bool training, double eps,
                                      std::array<bool, 3> wanted) {
  const MaybeTensor& mean = training ? saved_mean : running_mean;
  const MaybeTensor& spread = training ? saved_inverse : running_variance;
  if (!covers_norm(x, {weight, mean, spread}) || floats(mean) == nullptr ||
      floats(spread) == nullptr || !is_planar(gradient) || gradient.sizes() != x.sizes()) {
    return at::cpu::native_batch_norm_backward(gradient, x, weight, running_mean, running_variance,
                                               saved_mean, saved_inverse, training, eps, wanted);
  }
  const auto make = [&](size_t i, at::IntArrayRef sizes) {
    return wanted[i] ? at::empty(sizes, x.options()) : at::Tensor();
  };
  const at::Tensor dy = gradient.contiguous(), dx = make(0, x.sizes());
  const at::Tensor dweight = make(1, {x.size(1)}), dbias = make(2, {x.size(1)});
  const float* scale = floats(weight);
  for_channels(x, [&](const Channel& channel, int64_t c, int64_t first) {
    const float centre = floats(mean)[c];
    const double inverse = training ? floats(spread)[c] : inverse_deviation(floats(spread)[c], eps);
    GradientSums sums{};
    if (training || wanted[1] || wanted[2])
      sums = gradient_sums(channel, floats(x) + first, centre, floats(dy) + first);
    if (wanted[1]) floats(dweight)[c] = static_cast<float>(sums.dy_centred * inverse);
    if (wanted[2]) floats(dbias)[c] = static_cast<float>(sums.dy);
    if (!wanted[0]) return;
    const double factor = scale != nullptr ? scale[c] * inverse : inverse;
    const double pull = -factor / static_cast<double>(channel.images * channel.pixels);
    blend(channel,
          {.mean = centre,
           .of_x = static_cast<float>(pull * sums.dy_centred * inverse * inverse),
           .of_dy = static_cast<float>(factor),
           .constant = training ? static_cast<float>(pull * sums.dy) : 0},
          training ? floats(x) + first : nullptr, floats(dy) + first, floats(dx) + first);
  });
  return {dx, dweight, dbias};
}

}  // namespace

void override_batch_norm(torch::Library& cpu) {
  cpu.impl("batch_norm_update_stats", TORCH_FN(fast_update_stats));
  cpu.impl("native_batch_norm", TORCH_FN(fast_batch_norm));
  cpu.impl("native_batch_norm_backward", TORCH_FN(fast_batch_norm_backward));
}

}  // namespace tutti::ops::cpu
