#include <ATen/CPUFunctions.h>
#include <ATen/ops/empty.h>

#include <array>
#include <vector>

#include "tutti/internal/ops/cpu/normalization/channel_sums.h"
#include "tutti/internal/ops/cpu/stock.h"
#include "tutti/internal/ops/cpu/threads.h"

namespace tutti::ops::cpu {
namespace {

struct Groups {
  bool covers(const at::Tensor& x, const MaybeTensor& weight) const {
    return is_planar(x) && x.is_contiguous() && pixels >= 8 && groups > 0 &&
           channels % groups == 0 && x.numel() == images * channels * pixels &&
           is_absent_or(weight, channels);
  }
  int64_t size() const { return channels / groups; }
  Channel plane() const { return {1, pixels, 0}; }

  // Calls `work(group, its first plane)`. Both are counted through the batch.
  void for_each(c10::function_ref<void(int64_t, int64_t)> work) const {
    for_ranges(images * groups, 2 * size() * pixels, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) work(group, group * size());
    });
  }

  int64_t images, channels, pixels, groups;
};

ThreeTensors fast_group_norm(const at::Tensor& x, const MaybeTensor& weight,
                             const MaybeTensor& bias, int64_t images, int64_t channels,
                             int64_t pixels, int64_t groups, double eps) {
  const Groups g{images, channels, pixels, groups};
  if (!g.covers(x, weight) || !is_absent_or(bias, channels))
    return at::cpu::native_group_norm(x, weight, bias, images, channels, pixels, groups, eps);
  const at::Tensor y = at::empty(x.sizes(), x.options());
  const at::Tensor means = at::empty({images, groups}, x.options()),
                   inverses = at::empty({images, groups}, x.options());
  const float *scale = floats(weight), *shift = floats(bias);
  g.for_each([&](int64_t group, int64_t first) {
    const ChannelMoments moments =
        channel_moments({1, g.size() * pixels, 0}, floats(x) + first * pixels);
    const float mean = floats(means)[group] = static_cast<float>(moments.mean);
    const float inverse = floats(inverses)[group] = inverse_deviation(moments.variance, eps);
    for (int64_t i = first; i < first + g.size(); ++i) {
      blend(g.plane(),
            {.mean = mean,
             .of_x = scale != nullptr ? scale[i % channels] * inverse : inverse,
             .constant = shift != nullptr ? shift[i % channels] : 0},
            floats(x) + i * pixels, nullptr, floats(y) + i * pixels);
    }
  });
  return {y, means, inverses};
}

ThreeTensors fast_group_norm_backward(const at::Tensor& dy, const at::Tensor& x,
                                      const at::Tensor& means, const at::Tensor& inverses,
                                      const MaybeTensor& weight, int64_t images, int64_t channels,
                                      int64_t pixels, int64_t groups, std::array<bool, 3> wanted) {
  const Groups g{images, channels, pixels, groups};
  if (!g.covers(x, weight) || !g.covers(dy, weight) || !is_absent_or(means, {images, groups}) ||
      !is_absent_or(inverses, {images, groups})) {
    return at::cpu::native_group_norm_backward(dy, x, means, inverses, weight, images, channels,
                                               pixels, groups, wanted);
  }
  const at::Tensor dx = wanted[0] ? at::empty(x.sizes(), x.options()) : at::Tensor();
  const auto scale = [values = floats(weight), channels](int64_t plane) {
    return values != nullptr ? values[plane % channels] : 1.0;
  };
  std::vector<GradientSums> sums(images * channels);
  g.for_each([&](int64_t group, int64_t first) {
    const float mean = floats(means)[group];
    const double inverse = floats(inverses)[group],
                 pull = -inverse / static_cast<double>(g.size() * pixels);
    double level = 0, tilt = 0;
    for (int64_t i = first; i < first + g.size(); ++i) {
      sums[i] = gradient_sums(g.plane(), floats(x) + i * pixels, mean, floats(dy) + i * pixels);
      sums[i].dy_centred *= inverse;
      level += scale(i) * sums[i].dy;
      tilt += scale(i) * sums[i].dy_centred;
    }
    for (int64_t i = first; wanted[0] && i < first + g.size(); ++i) {
      blend(g.plane(),
            {.mean = mean,
             .of_x = static_cast<float>(pull * tilt * inverse),
             .of_dy = static_cast<float>(scale(i) * inverse),
             .constant = static_cast<float>(pull * level)},
            floats(x) + i * pixels, floats(dy) + i * pixels, floats(dx) + i * pixels);
    }
  });
  const auto total = [&](double GradientSums::* part) {
    at::Tensor totals = at::empty({channels}, x.options());
    for (int64_t c = 0; c < channels; ++c) {
      double sum = 0;
      for (int64_t image = 0; image < images; ++image) sum += sums[image * channels + c].*part;
      floats(totals)[c] = static_cast<float>(sum);
    }
    return totals;
  };
  return {dx, wanted[1] ? total(&GradientSums::dy_centred) : at::Tensor(),
          wanted[2] ? total(&GradientSums::dy) : at::Tensor()};
}

}  // namespace

void override_group_norm(torch::Library& cpu) {
  cpu.impl("native_group_norm", TORCH_FN(fast_group_norm));
  cpu.impl("native_group_norm_backward", TORCH_FN(fast_group_norm_backward));
}

}  // namespace tutti::ops::cpu
