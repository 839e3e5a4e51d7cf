#include "tutti/internal/ops/images.h"

#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>

#include "tutti/internal/ops/cuda/executor/large_grids.h"
#include "tutti/internal/ops/cuda/images/filter_kernels.h"
#include "tutti/internal/ops/cuda/images/mix_kernels.h"
#include "tutti/internal/ops/cuda/images/moment_kernels.h"
#include "tutti/internal/ops/mix.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/kernel_switch.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::ops::cuda {
namespace {

using testing::close;
using testing::Layer;
using torch::Tensor;

// Draws a size from 1 to a limit.
using Sizes = std::function<int64_t(int)>;

struct Case {
  Layer layer;
  Tensors inputs;
};

Layer under_autocast(const Layer& layer, c10::DeviceType device, torch::ScalarType type) {
  return [=](const Tensors& in) {
    const auto before = at::autocast::get_autocast_dtype(device);
    at::autocast::set_autocast_dtype(device, type);
    at::autocast::set_autocast_enabled(device, true);
    Tensors results = layer(in);
    at::autocast::set_autocast_enabled(device, false);
    at::autocast::set_autocast_dtype(device, before);
    return results;
  };
}

// For the 16-bit types, four roundings' worth. float16 also underflows early.
testing::Tolerance tolerance_of(torch::ScalarType type) {
  if (type == torch::kHalf) return {0x1p-9, 0x1p-18};
  return {type == torch::kFloat ? 1e-5 : 0x1p-6};
}

// The moments count for less, or their gradients would overflow float16.
Tensors listed(const Measured& result) {
  return result.moments.defined() ? Tensors{result.values, result.moments / 64}
                                  : Tensors{result.values};
}

class ImageKernels : public testing::OnDevices {
 protected:
  void SetUp() override {
    OnDevices::SetUp();
    // Otherwise the tests would compare the reference with itself.
    const Tensor x = torch::ones({1}, first_device()).to(torch::kHalf);
    ASSERT_TRUE(Backend<FusedKernel<ImageFilter>>::choose({x}));
    ASSERT_TRUE(Backend<FusedKernel<Mix>>::choose({x}));
  }

  // float64 on the CPU goes through ATen. Every third case runs under autocast, with a mixture of
  // float32 and the type.
  static void expect_matches_aten(const std::function<Case(const Sizes&)>& draw) {
    for (unsigned seed = 0; seed < 72; ++seed) {
      std::mt19937 random(seed);
      torch::manual_seed(seed);
      const auto type = std::array{torch::kFloat, torch::kHalf, torch::kBFloat16}[seed % 3];
      const bool autocast = type != torch::kFloat && seed / 3 % 3 == 0;
      const auto [layer, inputs] =
          draw([&](int most) { return static_cast<int64_t>(1 + random() % most); });
      const testing::Directions directions{seed, type == torch::kHalf ? 1 : 7};
      testing::roughen(inputs, directions.octaves);
      const size_t surely_wanted = random() % inputs.size();
      Tensors ours, exact;
      for (Tensor input : inputs) {
        if (input.dim() > 1 && random() % 2 == 0) input = input.mT().contiguous().mT();
        if (!autocast || random() % 2 == 0) input = input.to(type);
        const bool wanted = ours.size() == surely_wanted || random() % 4 > 0;
        ours.push_back(input.to(first_device()).requires_grad_(wanted));
        exact.push_back(input.to(torch::kDouble).requires_grad_(wanted));
      }
      const Layer tested = autocast ? under_autocast(layer, first_device().type(), type) : layer;
      const Tensors actual = differentiate(tested, ours, directions),
                    again = differentiate(tested, ours, directions);
      if (!autocast) EXPECT_EQ(actual[0].scalar_type(), type);
      const testing::Exact expected([&] { return differentiate(layer, exact, directions); });
      EXPECT_TRUE(expected.matches(actual, tolerance_of(type))) << "seed " << seed;
      for (size_t i = 0; i < actual.size(); ++i)
        EXPECT_TRUE(actual[i].equal(again[i])) << "seed " << seed << ", tensor " << i;
    }
  }

  const testing::KernelSwitch kernels_{"1"};
};
TUTTI_ON_DEVICES(ImageKernels, testing::Hardware::kSim, testing::Hardware::kCuda);

TEST_P(ImageKernels, SeparableConvMatchesAten) {
  expect_matches_aten([](const Sizes& upto) {
    const Tensor x = torch::randn({upto(2) == 1 ? upto(3) : 11, upto(12), upto(12), upto(19)});
    const int64_t channels = x.size(3), size = 2 * upto(3) - 1;
    const Geometry window{size, upto(2), upto(2), upto(size == 1 ? 2 : 6) == 1 ? 1 : 0};
    const bool scaled = upto(2) == 1, measure = upto(3) > 1;
    Tensors inputs = {x, 0.2 * torch::randn({upto(23), channels})};
    if (scaled) inputs.insert(inputs.end(), {torch::randn({channels}), torch::randn({channels})});
    if (size > 1) inputs.push_back(torch::randn({channels, 1, size, size}) / size);
    const auto layer = [=](const Tensors& in) {
      return listed(separable_conv(in[0], scaled ? in[2] : Tensor(), scaled ? in[3] : Tensor(),
                                   {size > 1 ? in.back() : Tensor(), in[1], window}, measure));
    };
    return Case{layer, inputs};
  });
}

TEST_P(ImageKernels, HalvesOfASeparableConvMatchAten) {
  expect_matches_aten([](const Sizes& upto) {
    const Tensor x = torch::randn({upto(2) == 1 ? upto(3) : 11, upto(9), upto(9), upto(37)});
    const int64_t channels = x.size(3);
    const bool measure = upto(3) > 1;
    if (upto(2) == 1) {
      return Case{[=](const Tensors& in) { return listed(pointwise_conv(in[0], in[1], measure)); },
                  {x, 0.1 * torch::randn({upto(55), channels})}};
    }
    const Geometry window{.size = 2 * upto(2) + 1, .stride = upto(2)};
    const auto layer = [=](const Tensors& in) {
      return listed(separable_conv(in[0], in[1], in[2], {in[3], {}, window}, measure));
    };
    return Case{layer,
                {x, torch::randn({channels}), torch::randn({channels}),
                 torch::randn({channels, 1, window.size, window.size}) / (2 * window.size)}};
  });
}

TEST_P(ImageKernels, PoolingMatchesAtenWithTies) {
  expect_matches_aten([](const Sizes& upto) {
    const Filter filter = upto(2) == 1 ? Filter::kMaximum : Filter::kAverage;
    const int64_t stride = upto(2);
    const bool measure = upto(2) == 1;
    return Case{[=](const Tensors& in) { return listed(pool_3x3(in[0], filter, stride, measure)); },
                {torch::randint(-4, 3, {upto(10), upto(12), upto(12), upto(19)}) / 4}};
  });
}

TEST_P(ImageKernels, MixMatchesAtenWithAnyNumberOfTerms) {
  expect_matches_aten([](const Sizes& upto) {
    const int64_t count = upto(8) == 1 ? MixTerms::kMost * upto(2) + upto(2) - 1 : upto(9);
    const Tensor terms = torch::randn({count, upto(4), upto(8), upto(8), upto(19)});
    const int64_t rows = upto(2) == 1 ? 1 : terms.size(1);
    Tensors inputs = {0.3 * torch::randn({rows, count, terms.size(4)}),
                      torch::randn({rows, terms.size(4)})};
    for (const Tensor& term : terms.unbind()) inputs.push_back(term);
    return Case{
        [](const Tensors& in) { return Tensors{mix({in.begin() + 2, in.end()}, in[0], in[1])}; },
        inputs};
  });
}

TEST_P(ImageKernels, AutocastDecidesTheTypeOfAConvolutionButNotOfAPool) {
  const Layer both = [](const Tensors& in) {
    return Tensors{separable_conv(in[0], {}, {}, {{}, in[1], {}}, /*measure=*/false).values,
                   pool_3x3(in[0], Filter::kMaximum, 1, /*measure=*/false).values};
  };
  const Tensors out = under_autocast(both, first_device().type(), torch::kBFloat16)(
      {torch::ones({1, 2, 2, 3}, first_device()), torch::ones({1, 3}, first_device())});
  EXPECT_EQ(out[0].scalar_type(), torch::kBFloat16);
  EXPECT_EQ(out[1].scalar_type(), torch::kFloat);
}

TEST_P(ImageKernels, PassNaNOnAndMeasureFarFromZero) {
  // More parts than a warp has lanes.
  const Tensor x = (torch::randn({5, 17, 17, 3}) + 1000).to(first_device());
  const Measured pooled = pool_3x3(x, Filter::kMaximum, 1, /*measure=*/true);
  const Tensor exact = measured(pooled.values.cpu().to(torch::kDouble), /*measure=*/true).moments;
  EXPECT_TRUE(close(pooled.moments[0].to(torch::kDouble), exact[0], 1e-6));
  EXPECT_TRUE(close(pooled.moments[1].to(torch::kDouble), exact[1], 1e-3));
  x[1][2][3][0].fill_(NAN);
  const auto nans = [](const Measured& result) { return result.values.isnan().sum().item<int>(); };
  EXPECT_EQ(nans(pool_3x3(x, Filter::kMaximum, 1, false)), 9);
  EXPECT_EQ(nans(separable_conv(x, {}, {}, {{}, torch::ones({1, 3}, x.options()), {}}, false)), 1);
}

// The whole grid would take hours, so only the thread of the last element runs.
TEST(LargeImages, AreIndexedPast32Bits) {
  constexpr SlidingWindow kWindow{(1 << 20) + 1, 32, 32, 4, 32, 32, 3, 1, 1, 0};
  const int64_t pixels = kWindow.input_pixels(), last = 4 * pixels - 1;
  const Thread thread{last / kBlock, static_cast<int>(last % kBlock), kBlock, nullptr};
  const Sparse<float> input(last + 1), output(last + 1);
  const Floats x = input.floats(), out = output.floats();
  x.set(last, 1);
  x.set(last - 4, 7);
  const DepthwiseInputs in{kWindow, x, {}, {}, {}};
  ConvolveImages{in, out}(thread);
  EXPECT_EQ(out[last], 8);
  PoolImages{{kWindow, x, /*maximum=*/true}, out}(thread);
  EXPECT_EQ(out[last], 7);
  ConvolveImagesBack{in, x, out, nullptr, 1}(thread);
  EXPECT_EQ(out[last], 8);
  PoolImagesBack{{kWindow, x, /*maximum=*/false}, {}, x, out}(thread);
  EXPECT_FLOAT_EQ(out[last], 1.0F / 4 + 7.0F / 6);
  // Its first elements serve as the scales, the shift and the moments.
  x.set(3, 2);
  AddTerms{{{x}, x, 1, pixels, 4, 1, 0, 1}, x, {}, out}(
      Thread{last / 4 / kBlock, static_cast<int>(last / 4 % kBlock), kBlock, nullptr});
  EXPECT_EQ(out[last], 4);
  x.set(7, 3);
  MeasureBack{x, x, x, x, out, pixels, 4}(thread);
  EXPECT_FLOAT_EQ(out[last], -5);
}

}  // namespace
}  // namespace tutti::ops::cuda
