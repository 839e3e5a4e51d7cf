// Each kernel against the one that it replaces, on drawn shapes and rough values.

#include <ATen/autocast_mode.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/torch.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <vector>

#include "tutti/internal/base/thread_budget.h"
#include "tutti/internal/ops/stock/overrides.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::ops::stock {
namespace {

using testing::close;
using testing::Derivatives;
using testing::Exact;
using testing::Layer;
using testing::Tensors;
using torch::Tensor;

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

Tensors differentiate(const Case& c, const testing::Directions& directions = {}) {
  return testing::differentiate(c.layer, testing::leaves(c.inputs, torch::kFloat), directions);
}

// Returns the share of cases in which some bits differ, which shows that our kernel ran.
double compare(int cases, const std::function<Case()>& draw, int octaves = 14,
               double underflow = 0) {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  int differing = 0;
  for (int seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(c10::str("seed ", seed));
    torch::manual_seed(seed);
    const Case c = draw();
    testing::roughen(c.inputs, octaves);
    const testing::Directions directions{static_cast<uint64_t>(seed), octaves,
                                         one_in(5) ? Derivatives::kSecond : Derivatives::kFirst};
    const base_internal::ThreadBudget threads(static_cast<int>(pick(1, 3)));
    hwy::SetSupportedTargetsForTest(one_in(2) ? 0 : targets[seed % targets.size()]);
    const Tensors theirs = differentiate(c, directions);
    const Tensors ours = [&] {
      const Overrides overrides({.products = true});
      return differentiate(c, directions);
    }();
    bool same = true;
    for (size_t i = 0; i < theirs.size(); ++i) {
      EXPECT_EQ(ours[i].defined(), theirs[i].defined()) << "tensor " << i;
      if (!ours[i].defined() || !theirs[i].defined()) continue;
      EXPECT_EQ(ours[i].strides(), theirs[i].strides()) << "tensor " << i << theirs[i].sizes();
      same = same && ours[i].equal(theirs[i]);
    }
    if (same) continue;
    ++differing;
    EXPECT_TRUE(Exact(c.layer, c.inputs, directions).matches(ours, {1e-5, underflow}));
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
  EXPECT_GT(compare(50, [&] { return convolution(2, pick(12, 44), pick(12, 44), 1, window); }),
            0.5);
}

TEST(StockKernels, ConvolutionsOfManyChannelsMatchLibTorchInAnyWindow) {
  EXPECT_GT(
      compare(30,
              [] { return convolution(pick(1, 2), pick(16, 36), pick(16, 36), 1, any_window); }),
      0.3);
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

TEST(StockKernels, BatchNormMatchesLibTorch) {
  const auto draw = [] {
    const int64_t channels = pick(1, 9);
    const Tensor x = one_in(3) ? drawn({pick(2, 5), channels, pick(2, 5000)})
                               : drawn({pick(2, 40), channels, pick(2, 12), pick(1, 12)});
    const bool training = !one_in(3), tracks = !training || !one_in(4);
    const Tensor mean = torch::randn({channels}), variance = torch::rand({channels}) + 0.5;
    const Layer layer = [=](const Tensors& in) {
      const auto copy = [&](const Tensor& t) {
        return tracks ? t.clone().to(in[0].dtype()) : Tensor();
      };
      const Tensor m = copy(mean), v = copy(variance);
      const auto [shard_mean, shard_variance] =
          torch::batch_norm_update_stats(in[0].detach(), m, v, 0.3);
      return Tensors{torch::batch_norm(in[0], in[1], in[2], m, v, training, 0.1, 1e-5, false), m, v,
                     shard_mean, shard_variance};
    };
    // LibTorch's second derivative fails for a bias without a weight.
    if (one_in(3)) return Case{layer, {x.add_(1), {}, {}}};
    return Case{layer, {x.add_(1), torch::randn({channels}), maybe(torch::randn({channels}))}};
  };
  EXPECT_GT(compare(60, draw, 7), 0.5);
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
  EXPECT_GT(compare(50, draw, 4, testing::kUnderflow), 0.5);
}

// While it lives, it notes the size of the largest block that a CPU tensor gets.
class LargestBlock final : public c10::Allocator {
 public:
  LargestBlock() { c10::SetCPUAllocator(this); }
  ~LargestBlock() override { c10::SetCPUAllocator(plain_); }

  c10::DataPtr allocate(size_t size) override {
    bytes = std::max(bytes, size);
    return plain_->allocate(size);
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

  size_t bytes = 0;

 private:
  c10::Allocator* plain_ = c10::GetCPUAllocator();
};

TEST(StockKernels, AnLstmWithoutGradientsKeepsNoGatesOfPastSteps) {
  torch::nn::LSTM lstm(torch::nn::LSTMOptions(3, 8).bidirectional(true));
  const Tensor x = torch::randn({1111, 5, 3});
  const base_internal::ThreadBudget one_thread(1);
  const Overrides overrides;
  const auto [y, state] = lstm(x);
  const torch::NoGradGuard no_grad;
  const LargestBlock largest;
  const auto [lean_y, lean_state] = lstm(x);
  EXPECT_EQ(largest.bytes, y.nbytes());
  EXPECT_TRUE(lean_y.equal(y));
  EXPECT_TRUE(std::get<0>(lean_state).equal(std::get<0>(state)));
  EXPECT_TRUE(std::get<1>(lean_state).equal(std::get<1>(state)));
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

TEST(StockKernels, KeepForwardModeTangents) {
  torch::manual_seed(0);
  const Case c{[](const Tensors& in) {
                 const Tensor x = torch::conv2d(in[0], in[1], {}, 1, 1);
                 return Tensors{torch::max_pool2d(in[0], 2), torch::avg_pool2d(x, 2),
                                torch::linear(x, in[1].flatten(1).slice(1, 0, 8))};
               },
               {torch::randn({4, 16, 8, 8}), torch::randn({16, 16, 3, 3})}};
  for (const auto kind : {Derivatives::kTangents, Derivatives::kTangentsOfGradients}) {
    const Exact exact(c.layer, c.inputs, {.derivatives = kind});
    const Overrides overrides({.products = true});
    EXPECT_TRUE(exact.matches(differentiate(c, {.derivatives = kind}), {1e-5}));
  }
}

TEST(StockKernels, DropoutMasksTangentsAsItDoesValuesAndGradients) {
  const Overrides overrides;
  const Case c{[](const Tensors& in) { return Tensors{torch::dropout(in[0], 0.5, true)}; },
               {torch::ones({30, 9})}};
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const Tensor gradient = differentiate(c, {seed, 14})[1];
    EXPECT_TRUE(differentiate(c, {seed, 14, Derivatives::kTangentsOfGradients})[1].equal(gradient));
    const testing::Directions forward{seed, 14, Derivatives::kTangents};
    const Tensors dropped = differentiate(c, forward);
    const Tensor direction =
        differentiate({[](const Tensors& in) { return in; }, c.inputs}, forward)[1];
    EXPECT_TRUE(dropped[1].equal(direction * dropped[0]));
  }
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
  const Tensor x = (torch::randn({400, 300}) * 10).exp2().t().requires_grad_();
  torch::manual_seed(1);
  const Tensor y = torch::dropout(x, 0.3, true), mask = (y != 0).to(torch::kFloat);
  EXPECT_THAT(y.grad_fn()->name(), ::testing::HasSubstr("SeededDropout"));
  EXPECT_EQ(y.strides(), x.strides());
  EXPECT_TRUE(y.allclose(x * mask / 0.7, 1e-6, 0));
  // Five standard deviations.
  EXPECT_NEAR(mask.mean().item<double>(), 0.7, 0.0067);
  const Tensor flat = mask.t().flatten();
  for (const int64_t shift : {1, 8, 300, 1 << 14})
    EXPECT_NEAR((flat * flat.roll(shift)).mean().item<double>(), 0.49, 0.01);

  const Tensor slope = torch::randn({300, 400}).requires_grad_();
  const Tensor gradient = torch::autograd::grad({y}, {x}, {slope}, true, true)[0];
  EXPECT_TRUE(gradient.allclose(slope * mask / 0.7, 1e-6, 0));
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
