// Each kernel against the one that it replaces, on drawn shapes.

#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/torch.h>

#include <functional>
#include <limits>
#include <vector>

#include "tutti/internal/base/thread_budget.h"
#include "tutti/internal/ops/stock/overrides.h"
#include "tutti/tests/support/checks.h"

namespace tutti::ops::stock {
namespace {

using testing::close;
using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensors(const Tensors&)>;

struct Case {
  Layer layer;
  // Undefined ones are allowed.
  Tensors inputs;
};

int64_t pick(int64_t least, int64_t most) {
  return torch::randint(least, most + 1, {}).item<int64_t>();
}
bool one_in(int64_t n) { return pick(1, n) == 1; }
Tensor maybe(const Tensor& tensor) { return one_in(3) ? Tensor() : tensor; }

// Mostly contiguous, but also channels last or transposed, or with gaps.
Tensor drawn(at::IntArrayRef sizes) {
  Tensor x = torch::randn(sizes);
  if (one_in(8)) return x.movedim(1, -1).contiguous().movedim(-1, 1);
  if (one_in(8)) return torch::stack({x, x}, -1).select(-1, 0);
  return x;
}

// The outputs, their gradients, and the gradients of those.
Tensors differentiate(const Case& c, bool twice) {
  Tensors inputs, leaves;
  for (const Tensor& input : c.inputs) {
    inputs.push_back(input.defined() ? input.detach().requires_grad_() : input);
    if (input.defined()) leaves.push_back(inputs.back());
  }
  Tensors results = c.layer(inputs), last = results;
  for (int order = 1; order <= (twice ? 2 : 1); ++order) {
    std::erase_if(last, [](const Tensor& t) { return !t.defined() || !t.requires_grad(); });
    Tensors slopes;
    for (const Tensor& t : last)
      slopes.push_back((torch::arange(t.numel()) * 1.7).sin().view(t.sizes()));
    if (last.empty()) break;
    last = torch::autograd::grad(last, leaves, slopes, true, twice, /*allow_unused=*/true);
    results.insert(results.end(), last.begin(), last.end());
  }
  return results;
}

// Returns the share of cases in which some bits differ, which shows that our kernel ran.
double compare(int cases, const std::function<Case()>& draw) {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  int differing = 0;
  for (int seed = 0; seed < cases; ++seed) {
    torch::manual_seed(seed);
    const Case c = draw();
    const bool twice = one_in(5);
    const base_internal::ThreadBudget threads(static_cast<int>(pick(1, 3)));
    const Tensors expected = differentiate(c, twice);
    hwy::SetSupportedTargetsForTest(one_in(2) ? 0 : targets[seed % targets.size()]);
    const Overrides overrides({.products = true});
    const Tensors actual = differentiate(c, twice);
    bool same = true;
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(close(actual.at(i), expected[i], 2e-5)) << "seed " << seed << ", tensor " << i;
      if (!actual[i].defined() || !expected[i].defined()) continue;
      EXPECT_EQ(actual[i].strides(), expected[i].strides())
          << "seed " << seed << ", tensor " << i << expected[i].sizes();
      same = same && actual[i].equal(expected[i]);
    }
    differing += same ? 0 : 1;
  }
  hwy::SetSupportedTargetsForTest(0);
  return static_cast<double>(differing) / cases;
}

// `window` gives an axis's taps, stride, padding and dilation.
Case convolution(size_t axes, int64_t channels, int64_t out_channels, int64_t groups,
                 const std::function<std::array<int64_t, 4>()>& window) {
  std::vector<int64_t> x{pick(1, 10), channels}, weight{out_channels, channels / groups};
  std::vector<int64_t> strides, paddings, dilations;
  for (size_t i = 0; i < axes; ++i) {
    const auto [taps, stride, padding, dilation] = window();
    x.push_back((taps - 1) * dilation + pick(1, axes == 1 ? 150 : 20));
    weight.push_back(taps);
    strides.push_back(stride);
    paddings.push_back(padding);
    dilations.push_back(dilation);
  }
  // One number may stand for both axes.
  if (strides.front() == strides.back()) strides.resize(1);
  return {[=](const Tensors& in) {
            return Tensors{torch::convolution(in[0], in[1], in[2], strides, paddings, dilations,
                                              false, std::vector<int64_t>(axes), groups)};
          },
          {drawn(x), drawn(weight), maybe(torch::randn({out_channels}))}};
}

std::array<int64_t, 4> any_window() {
  return {pick(1, 5), one_in(2) ? 1 : pick(2, 3), pick(0, 3), one_in(4) ? 2 : 1};
}

TEST(StockKernels, ThreeByThreeConvolutionsMatchLibTorch) {
  const auto window = [] { return std::array<int64_t, 4>{3, 1, pick(0, 2), 1}; };
  EXPECT_GT(compare(50, [&] { return convolution(2, pick(8, 36), pick(8, 36), 1, window); }), 0.5);
}

TEST(StockKernels, PointwiseConvolutionsMatchLibTorch) {
  const auto window = [] { return std::array<int64_t, 4>{1, one_in(4) ? 2 : 1, 0, 1}; };
  EXPECT_GT(
      compare(50, [&] { return convolution(pick(1, 2), pick(1, 70), pick(1, 70), 1, window); }),
      0.4);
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
  const Tensor x = torch::randn({2, 8, 16, 16}), weight = torch::randn({8, 8, 3, 3});
  const Case c{[](const Tensors& in) { return Tensors{torch::conv2d(in[0], in[1], {}, 1, 1)}; },
               {x, weight}};
  for (int64_t place = 0; place < 16; ++place) {
    x.normal_()[1][3][4 + place / 4][4 + place % 4] = std::numeric_limits<float>::infinity();
    const Tensors expected = differentiate(c, false);
    const Overrides overrides;
    const Tensors actual = differentiate(c, false);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(actual[i].isfinite().equal(expected[i].isfinite()));
  }
}

TEST(StockKernels, BatchNormMatchesLibTorch) {
  const auto draw = [] {
    const int64_t channels = pick(1, 9);
    const Tensor x = one_in(3) ? drawn({pick(2, 5), channels, pick(2, 5000)})
                               : drawn({pick(2, 40), channels, pick(2, 12), pick(1, 12)});
    const bool training = !one_in(3), tracks = !training || !one_in(4);
    const Tensor mean = torch::randn({channels}), variance = torch::rand({channels}) + 0.5;
    const Layer layer = [=](const Tensors& in) {
      const Tensor m = tracks ? mean.clone() : Tensor(), v = tracks ? variance.clone() : Tensor();
      const auto [shard_mean, shard_variance] =
          torch::batch_norm_update_stats(in[0].detach(), m, v, 0.3);
      return Tensors{torch::batch_norm(in[0], in[1], in[2], m, v, training, 0.1, 1e-5, false), m, v,
                     shard_mean, shard_variance};
    };
    // LibTorch's second derivative fails for a bias without a weight.
    if (one_in(3)) return Case{layer, {x.add_(1), {}, {}}};
    return Case{layer, {x.add_(1), torch::randn({channels}), maybe(torch::randn({channels}))}};
  };
  EXPECT_GT(compare(60, draw), 0.5);
}

TEST(StockKernels, BatchNormKeepsItsDigitsFarFromZero) {
  const Tensor x = torch::randn({16, 2, 50, 50}) + 1e4;
  const Overrides overrides;
  const auto variance = std::get<1>(torch::batch_norm_update_stats(x, {}, {}, 0));
  EXPECT_TRUE(close(variance.to(torch::kDouble), x.to(torch::kDouble).var({0, 2, 3}, false), 1e-6));
}

TEST(StockKernels, PoolingMatchesLibTorch) {
  const auto draw = [] {
    const std::vector size{pick(1, 4), pick(2, 4)}, stride{pick(1, 3), pick(1, 3)};
    const std::vector padding{pick(0, size[0] / 2), pick(0, size[1] / 2)};
    const bool ceil = one_in(8), counts_padding = !one_in(4);
    const Layer layer = [=](const Tensors& in) {
      const auto [most, places] =
          torch::max_pool2d_with_indices(in[0], size, stride, padding, 1, ceil);
      return Tensors{most, places.to(torch::kDouble),
                     torch::avg_pool2d(in[0], size, stride, padding, ceil, counts_padding)};
    };
    // Rounded, so that there are ties.
    return Case{layer,
                {drawn({pick(1, 4), pick(1, 36), pick(4, 15), pick(4, 15)}).mul_(2).round_()}};
  };
  EXPECT_GT(compare(60, draw), 0.2);
}

TEST(StockKernels, MaxPoolingTreatsNanAndInfinityAsLibTorchDoes) {
  const Tensor x = torch::randn({2, 9, 8, 8}).relu().log();
  x.masked_fill_(torch::rand_like(x) < 0.1, NAN);
  const Tensor expected = std::get<1>(torch::max_pool2d_with_indices(x, 2, 1, 1));
  const Overrides overrides;
  EXPECT_TRUE(std::get<1>(torch::max_pool2d_with_indices(x, 2, 1, 1)).equal(expected));
}

TEST(StockKernels, LstmMatchesLibTorch) {
  const auto draw = [] {
    const int64_t rows = pick(2, 15), steps = pick(1, 6), inputs = pick(1, 20), layers = pick(1, 2);
    const int64_t width = one_in(10) ? 270 : pick(1, 40), directions = pick(1, 2);
    const bool biased = !one_in(3), batch_first = one_in(2);
    const auto options = torch::nn::LSTMOptions(inputs, width)
                             .num_layers(layers)
                             .bias(biased)
                             .bidirectional(directions == 2);
    Tensors all{batch_first ? drawn({rows, steps, inputs}) : drawn({steps, rows, inputs}),
                drawn({layers * directions, rows, width}),
                drawn({layers * directions, rows, width})};
    for (const Tensor& weight : torch::nn::LSTM(options)->all_weights()) all.push_back(weight);
    const int64_t unused = pick(0, 5);
    const Layer layer = [=](const Tensors& in) {
      const auto [y, h, c] = torch::lstm(in[0], {in[1], in[2]}, at::TensorList(in).slice(3), biased,
                                         layers, 0, true, directions == 2, batch_first);
      Tensors out{y, h, c};
      if (unused < 3) out[unused] = out[unused].detach();
      return out;
    };
    return Case{layer, all};
  };
  EXPECT_GT(compare(50, draw), 0.5);
}

TEST(StockKernels, LstmPassesNanOn) {
  torch::nn::LSTM lstm(3, 5);
  const Tensor x = torch::randn({3, 4, 3});
  x[1][2][0] = NAN;
  const Overrides overrides;
  const Tensor y = std::get<0>(lstm(x));
  EXPECT_TRUE(y.slice(0, 1).select(1, 2).isnan().all().item<bool>());
  EXPECT_EQ(y.isnan().sum().item<int64_t>(), 2 * 5);
}

TEST(StockKernels, ProductsMatchLibTorch) {
  const auto draw = [] {
    const auto size = [] { return one_in(3) ? pick(250, 800) : pick(1, 80); };
    const int64_t rows = size(), depth = size(), columns = size(), batch = pick(1, 4);
    if (one_in(3)) {
      return Case{[](const Tensors& in) { return Tensors{torch::bmm(in[0], in[1])}; },
                  {drawn({batch, pick(1, 40), depth}), drawn({batch, depth, pick(1, 70)})}};
    }
    return Case{[](const Tensors& in) { return Tensors{torch::linear(in[0], in[1], in[2])}; },
                {drawn({rows, depth}), drawn({columns, depth}), maybe(torch::randn({columns}))}};
  };
  EXPECT_GT(compare(50, draw), 0.3);
}

TEST(StockKernels, OtherTypesAndAutocastGetLibTorchsBits) {
  const Tensor x = torch::randn({4, 8, 9, 9}), weight = torch::randn({8, 8, 3, 3});
  const auto run = [&] {
    const auto layer = [&](const Tensor& in, const Tensor& taps) {
      return torch::batch_norm(torch::conv2d(in, taps, {}, 1, 1), {}, {}, {}, {}, true, 0.1, 1e-5,
                               false);
    };
    const Tensor wide = layer(x.to(torch::kDouble), weight.to(torch::kDouble));
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const Tensor narrow = layer(x, weight);
    at::autocast::set_autocast_enabled(at::kCPU, false);
    return std::pair(wide, narrow);
  };
  const auto expected = run();
  const Overrides overrides;
  const auto actual = run();
  EXPECT_TRUE(actual.first.equal(expected.first));
  EXPECT_EQ(actual.second.scalar_type(), torch::kBFloat16);
  EXPECT_TRUE(actual.second.equal(expected.second));
}

TEST(StockKernels, ATraceRecordsEveryLayer) {
  const Tensor weight = torch::randn({8, 8, 3, 3}), matrix = torch::randn({8, 8});
  const torch::nn::LSTM lstm(8, 8);
  for (const Tensor& parameter : lstm->parameters()) parameter.requires_grad_(false);
  const auto layers = [&](torch::jit::Stack in) {
    Tensor x = torch::conv2d(in[0].toTensor(), weight, {}, 1, 1);
    x = torch::batch_norm(x, {}, {}, {}, {}, true, 0.1, 1e-5, false);
    x = torch::linear(torch::max_pool2d(x, 2) + torch::avg_pool2d(x, 2), matrix).sum(1);
    return torch::jit::Stack{std::get<0>(lstm.ptr()->forward(torch::dropout(x, 1e-12, true)))};
  };
  const Tensor first = torch::randn({4, 8, 16, 16}), second = torch::randn_like(first);
  const Tensor expected = layers({second})[0].toTensor();
  const Overrides overrides({.products = true});
  const auto trace = torch::jit::tracer::trace({first}, layers, [](const Tensor&) { return ""; });
  torch::jit::GraphFunction traced("layers", trace.first->graph, nullptr);
  EXPECT_TRUE(close(traced({second}).toTensor(), expected, 2e-5));
}

TEST(StockKernels, MistakesGetLibTorchsMessages) {
  const Tensor x = torch::randn({4, 8, 9, 9}), three = torch::ones({3});
  const std::vector<std::function<void()>> mistakes{
      [&] { torch::conv2d(x, torch::ones({8, 7, 3, 3})); },
      [&] { torch::conv2d(x, torch::ones({8, 8, 3, 3}), three); },
      [&] { torch::conv2d(x, torch::ones({8, 1, 11, 11}), {}, 1, 1, 2, 8); },
      [&] { torch::conv2d(x, torch::ones({8, 8, 1, 1}), {}, 0); },
      [&] { torch::max_pool2d_with_indices(x, 2, 2, 2); },
      [&] { torch::avg_pool2d(x, 10); },
      [&] { torch::mm(x[0][0], torch::ones({8, 9})); },
      [&] { torch::dropout(x, 1.5, true); }};
  for (const auto& mistake : mistakes) {
    const std::string expected = testing::error_of(mistake);
    const Overrides overrides({.products = true});
    EXPECT_NE(expected, "no exception");
    EXPECT_THAT(testing::error_of(mistake),
                ::testing::StartsWith(expected.substr(0, expected.find('\n'))));
  }
}

TEST(StockKernels, DropoutKeepsItsShareAndItsMask) {
  const Overrides overrides;
  const Tensor x = (torch::rand({400, 300}) + 1).t().requires_grad_();
  torch::manual_seed(1);
  const Tensor y = torch::dropout(x, 0.3, true), mask = (y != 0).to(torch::kFloat);
  EXPECT_THAT(y.grad_fn()->name(), ::testing::HasSubstr("SeededDropout"));
  EXPECT_EQ(y.strides(), x.strides());
  EXPECT_TRUE(close(y, x * mask / 0.7, 1e-6));
  // Five standard deviations.
  EXPECT_NEAR(mask.mean().item<double>(), 0.7, 0.0067);
  const Tensor flat = mask.t().flatten();
  for (const int64_t shift : {1, 8, 300, 1 << 14})
    EXPECT_NEAR((flat * flat.roll(shift)).mean().item<double>(), 0.49, 0.01);

  const Tensor slope = torch::randn({300, 400}).requires_grad_();
  const Tensor gradient = torch::autograd::grad({y}, {x}, {slope}, true, true)[0];
  EXPECT_TRUE(close(gradient, slope * mask / 0.7, 1e-6));
  EXPECT_TRUE(close(torch::autograd::grad({gradient.sum()}, {slope})[0], mask / 0.7, 1e-6));

  torch::manual_seed(1);
  EXPECT_TRUE(torch::dropout(x, 0.3, true).equal(y));
  EXPECT_FALSE(torch::dropout(x, 0.3, true).equal(y));
  EXPECT_TRUE(torch::dropout(x, 0.3, false).is_same(x));
}

TEST(StockKernels, DropoutHidesNoNan) {
  const Overrides overrides;
  EXPECT_TRUE(torch::dropout(torch::full({99}, NAN), 0.5, true).isnan().all().item<bool>());
  EXPECT_FALSE(
      torch::dropout(torch::full({99}, INFINITY), 0.5, true).isfinite().any().item<bool>());
}

TEST(StockKernels, DropoutPassesOnSparseAndAbsentGradients) {
  const Overrides overrides;
  const Tensor table = torch::ones({30, 9}).requires_grad_();
  const Tensor dropped = torch::dropout(table, 0.5, true);
  torch::embedding(dropped, torch::tensor({1, 4}), -1, false, /*sparse=*/true)
      .square()
      .sum()
      .backward();
  const Tensor expected = torch::zeros_like(table);
  for (const int64_t row : {1, 4}) expected[row].copy_(4 * dropped[row].detach());
  EXPECT_TRUE(table.grad().is_sparse());
  EXPECT_TRUE(table.grad().to_dense().equal(expected));
  EXPECT_FALSE((*dropped.grad_fn())({Tensor()})[0].defined());
}

}  // namespace
}  // namespace tutti::ops::stock
