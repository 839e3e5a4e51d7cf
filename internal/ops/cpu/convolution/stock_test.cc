#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <vector>

#include "tutti/internal/ops/cpu/stock_cases.h"

namespace tutti::ops::cpu {
namespace {

// `window` gives an axis's taps, stride, padding and dilation.
Case convolution(size_t axes, int64_t channels, int64_t out_channels, int64_t groups,
                 const std::function<std::array<int64_t, 4>()>& window, bool transposed = false) {
  std::vector<int64_t> x{pick(1, axes == 3 ? 3 : 10), channels},
      weight{out_channels, channels / groups};
  if (transposed) weight = {channels, out_channels / groups};
  std::vector<int64_t> strides, paddings, dilations, further;
  const int64_t longest = std::array{150, transposed ? 10 : 20, transposed ? 4 : 8}.at(axes - 1);
  for (size_t i = 0; i < axes; ++i) {
    const auto [taps, stride, padding, dilation] = window();
    x.push_back((transposed ? 2 * padding : (taps - 1) * dilation) + pick(1, longest));
    further.push_back(transposed ? pick(0, stride - 1) : 0);
    weight.push_back(taps);
    strides.push_back(stride);
    paddings.push_back(padding);
    dilations.push_back(dilation);
  }
  // One number may stand for all axes.
  if (std::ranges::count(strides, strides[0]) == std::ssize(strides)) strides.resize(1);
  return {[=](const Tensors& in) {
            return Tensors{torch::convolution(in[0], in[1], in[2], strides, paddings, dilations,
                                              transposed, further, groups)};
          },
          {drawn(x), drawn(weight), maybe(torch::randn({out_channels}))}};
}

std::array<int64_t, 4> any_window() {
  return {pick(1, 5), one_in(2) ? 1 : pick(2, 3), pick(0, 3), one_in(4) ? 2 : 1};
}

TEST(StockKernels, ThreeByThreeConvolutionsMatchLibTorch) {
  const auto window = [] { return std::array<int64_t, 4>{3, 1, pick(0, 2), 1}; };
  EXPECT_GT(compare(50, [&] { return convolution(2, pick(12, 44), pick(12, 44), 1, window); }),
            0.5);
}

TEST(StockKernels, ConvolutionsOfManyChannelsMatchLibTorchInAnyWindow) {
  EXPECT_GT(
      compare(30,
              [] { return convolution(pick(1, 2), pick(16, 36), pick(16, 36), 1, any_window); }),
      0.3);
}

TEST(StockKernels, TransposedConvolutionsMatchLibTorch) {
  const auto draw = [] {
    const int64_t groups = one_in(10) ? 2 : 1;
    return convolution(pick(1, 2), groups * pick(1, 20), groups * pick(1, one_in(2) ? 5 : 36),
                       groups, any_window, /*transposed=*/true);
  };
  EXPECT_GT(compare(50, draw), 0.5);
}

TEST(StockKernels, UnpaddedConvolutionsOfSmallImagesMatchLibTorch) {
  const auto window = [] {
    return std::array<int64_t, 4>{pick(3, 5), pick(1, 2), 0, one_in(4) ? 2 : 1};
  };
  EXPECT_GT(
      compare(30, [&] { return convolution(2, pick(12, 20), pick(12, 36), 1, window, one_in(3)); }),
      0.5);
}

TEST(StockKernels, ConvolutionsOfVolumesMatchLibTorch) {
  const auto window = [] {
    return std::array<int64_t, 4>{pick(1, 3), pick(1, 2), pick(0, 1), one_in(5) ? 2 : 1};
  };
  EXPECT_GT(
      compare(40, [&] { return convolution(3, pick(1, 9), pick(1, 20), 1, window, one_in(3)); }),
      0.5);
}

TEST(StockKernels, ConvolutionsOfRowsLongerThanATileMatchLibTorch) {
  const auto draw = [] {
    const bool transposed = one_in(3);
    const int64_t stride = pick(1, 3), dilation = one_in(2) ? 1 : pick(2, 300),
                  padding = pick(0, 400), in = pick(1, 3), out = pick(1, 18);
    const Layer layer = [=](const Tensors& t) {
      return Tensors{torch::convolution(t[0], t[1], {}, {1, stride}, {1, padding}, {1, dilation},
                                        transposed, {0, 0}, 1)};
    };
    return Case{layer,
                {torch::randn({2, in, 2, pick(900, 2000)}),
                 torch::randn({transposed ? in : out, transposed ? out : in, 2, 3})}};
  };
  EXPECT_GT(compare(12, draw), 0.5);
}

TEST(StockKernels, AConvolutionSeesOnlyWhatLiesUnderItsTaps) {
  // As in a PixelCNN, an output depends on the pixels before it.
  const Tensor weight = torch::randn({16, 16, 3, 3}), x = torch::randn({2, 16, 16, 16});
  weight.flatten(2).slice(2, 4).zero_();
  const Overrides overrides;
  const auto past = [&] { return torch::conv2d(x, weight, {}, 1, 1).flatten(2).slice(2, 0, 86); };
  const Tensor before = past();
  x.flatten(2).slice(2, 85).fill_(-1e9);
  EXPECT_TRUE(past().equal(before));
}

TEST(StockKernels, SumsOverAMillionSamplesKeepTheirDigits) {
  torch::manual_seed(0);
  // The weight's gradient, where all terms are positive, so that the sums grow.
  const auto expect_digits = [](at::IntArrayRef sizes, at::IntArrayRef taps, int64_t groups) {
    const Tensor x = torch::rand(sizes);
    const auto gradient = [&](torch::ScalarType type) {
      const Tensor weight = torch::zeros(taps, type).requires_grad_();
      const Tensor y = groups == 0 ? torch::linear(x.to(type), weight)
                                   : torch::conv2d(x.to(type), weight, {}, 1, "valid", 1, groups);
      y.backward(torch::full_like(y, 0.75));
      return weight.grad();
    };
    const Tensor exact = gradient(torch::kDouble);
    const Overrides overrides({.products = true});
    EXPECT_LT((gradient(torch::kFloat) / exact - 1).abs().max().item<double>(), 5e-6) << sizes;
  };
  expect_digits({1, 2, 1, 1 << 20}, {2, 1, 1, 3}, 2);
  expect_digits({1 << 14, 2, 8, 8}, {2, 1, 3, 3}, 2);
  expect_digits({1, 2, 1 << 10, 1 << 10}, {2, 2, 1, 1}, 1);
  expect_digits({1, 16, 1 << 10, 1 << 8}, {16, 16, 1, 2}, 1);
  expect_digits({1 << 20, 8}, {8, 8}, 0);
}

TEST(StockKernels, PointwiseConvolutionsMatchLibTorch) {
  const auto window = [] { return std::array<int64_t, 4>{1, one_in(4) ? 2 : 1, 0, 1}; };
  const auto draw = [&] {
    Case c = convolution(pick(1, 2), pick(1, 70), pick(1, 70), 1, window);
    // Other layouts are left to LibTorch, so fewer cases have them.
    for (const int i : {0, 1})
      if (one_in(2)) c.inputs[i] = c.inputs[i].clone(at::MemoryFormat::Contiguous);
    return c;
  };
  EXPECT_GT(compare(50, draw), 0.4);
}

TEST(StockKernels, OtherDenseAndGroupedConvolutionsMatchLibTorch) {
  const auto draw = [] {
    const int64_t groups = one_in(6) ? 2 : 1;
    return convolution(pick(1, 2), groups * pick(1, 6), groups * pick(1, 12), groups, any_window);
  };
  EXPECT_GT(compare(80, draw), 0.3);
}

TEST(StockKernels, DepthwiseConvolutionsMatchLibTorch) {
  const auto draw = [] {
    const int64_t channels = pick(2, 36);
    return convolution(pick(1, 2), channels, channels, channels, any_window);
  };
  EXPECT_GT(compare(60, draw), 0.5);
}

TEST(StockKernels, AnInfinityStaysInItsWindows) {
  const Tensor x = torch::randn({2, 16, 16, 16}), weight = torch::randn({16, 16, 3, 3});
  const Case c{[](const Tensors& in) { return Tensors{torch::conv2d(in[0], in[1], {}, 1, 1)}; },
               {x, weight}};
  for (int64_t place = 0; place < 16; ++place) {
    x.normal_()[1][3][4 + place / 4][4 + place % 4] = std::numeric_limits<float>::infinity();
    const Tensors expected = differentiate(c);
    const Overrides overrides;
    const Tensors actual = differentiate(c);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(actual[i].isfinite().equal(expected[i].isfinite()));
  }
}

}  // namespace
}  // namespace tutti::ops::cpu
