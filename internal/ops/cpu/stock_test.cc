#include <ATen/autocast_mode.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <functional>
#include <vector>

#include "tutti/internal/ops/cpu/stock_cases.h"

namespace tutti::ops::cpu {
namespace {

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

TEST(StockKernels, GroupNormMatchesLibTorch) {
  const auto draw = [] {
    const int64_t groups = pick(1, 4), channels = groups * pick(1, 5);
    const Layer layer = [=](const Tensors& in) {
      return Tensors{torch::group_norm(in[0], groups, in[1], in[2])};
    };
    const Tensor x = drawn({pick(1, 5), channels, pick(2, 30), pick(2, 30)}).add_(1);
    if (one_in(3)) return Case{layer, {x, {}, {}}};
    return Case{layer, {x, torch::randn({channels}), torch::randn({channels})}};
  };
  EXPECT_GT(compare(40, draw, 7), 0.5);
}

TEST(StockKernels, LayerNormMatchesLibTorch) {
  const auto draw = [] {
    const Tensor x = drawn({pick(1, 40), pick(1, 9), pick(3, 90)}).add_(1);
    const std::vector shape = x.sizes().slice(one_in(4) ? 1 : 2).vec();
    const Layer layer = [=](const Tensors& in) {
      return Tensors{torch::layer_norm(in[0], shape, in[1], in[2])};
    };
    const Layer definition = [=](const Tensors& in) {
      const Tensor rows = in[0].flatten(-std::ssize(shape)), gaps = rows - rows.mean(-1, true);
      const Tensor y = (gaps / (gaps.square().mean(-1, true) + 1e-5).sqrt()).view(in[0].sizes());
      const Tensor scaled = in[1].defined() ? y * in[1] : y;
      return Tensors{in[2].defined() ? scaled + in[2] : scaled};
    };
    return Case{.layer = layer,
                .inputs = one_in(3) ? Tensors{x, {}, {}}
                                    : Tensors{x, torch::randn(shape), maybe(torch::randn(shape))},
                .definition = definition};
  };
  EXPECT_GT(compare(40, draw, 7), 0.5);
}

std::vector<std::function<Tensor(const Tensor&)>> activations() {
  return {[](const Tensor& x) { return x.tanh(); },
          [](const Tensor& x) { return x.clone().tanh_(); },
          [](const Tensor& x) { return x.sigmoid(); },
          [](const Tensor& x) { return x.clone().sigmoid_(); },
          [](const Tensor& x) { return torch::silu(x); },
          [](const Tensor& x) {
            Tensor y = x.clone();
            return torch::silu_(y);
          },
          [](const Tensor& x) { return torch::gelu(x); },
          [](const Tensor& x) { return torch::gelu(x, "tanh"); }};
}

TEST(StockKernels, ActivationsAreWithinAFewRoundingsEverywhere) {
  const Tensor sizes = torch::cat({torch::logspace(-30, 0, 3001), torch::linspace(0, 60, 60001)});
  const Tensor x = torch::cat({sizes, -sizes}).requires_grad_();
  const Tensor wide = x.detach().to(torch::kDouble).requires_grad_();
  const Overrides overrides;
  for (const auto& activation : activations()) {
    const Tensor y = activation(x), exact = activation(wide);
    const Tensor slope = torch::autograd::grad({exact.sum()}, {wide})[0];
    // The formula in float64 cancels in GELU's far tail.
    const Tensor allowed = 3e-7 * (exact.abs() + (wide * slope).abs()) + 1e-15 * wide.abs();
    EXPECT_TRUE((y - exact).abs().le(allowed).all().item<bool>());
    EXPECT_LT((torch::autograd::grad({y}, {x}, {torch::ones_like(y)})[0] - slope)
                  .abs()
                  .max()
                  .item<double>(),
              2e-6);
  }
}

TEST(StockKernels, ActivationsKeepLayoutsNanAndInfinity) {
  const Tensor special = torch::tensor({NAN, INFINITY, -INFINITY, 0.0F, 1e30F, -1e30F}),
               images = torch::randn({2, 6, 5, 7});
  const Tensors inputs{special,
                       special[3],
                       images.permute({0, 2, 3, 1}),
                       images.chunk(2, 1)[1],
                       images.select(3, 2),
                       images[0][0][0].expand({3, 7})};
  for (const auto& activation : activations()) {
    for (const Tensor& x : inputs) {
      const auto strides = activation(x).strides().vec();
      const Tensor expected = activation(x.to(torch::kDouble)).to(torch::kFloat);
      const Overrides overrides;
      EXPECT_TRUE(activation(x).allclose(expected, 1e-5, 1e-7, /*equal_nan=*/true));
      EXPECT_EQ(activation(x).strides(), strides);
    }
  }
}

TEST(StockKernels, SoftmaxMatchesLibTorch) {
  const auto draw = [] {
    const int64_t axis = one_in(6) ? 1 : -1;
    const Layer definition = [=](const Tensors& in) {
      const Tensor shifted = in[0] - in[0].detach().amax(axis, true),
                   sum = shifted.exp().sum(axis, true);
      return Tensors{shifted.exp() / sum, shifted - sum.log()};
    };
    return Case{.layer =
                    [=](const Tensors& in) {
                      return Tensors{in[0].softmax(axis), in[0].log_softmax(axis)};
                    },
                .inputs = {drawn({pick(1, 9), pick(1, 9), pick(2, one_in(4) ? 5000 : 40)})},
                .definition = definition};
  };
  EXPECT_GT(compare(40, draw, 4, testing::kUnderflow), 0.5);
}

TEST(StockKernels, SoftmaxTreatsNanAndInfinityAsLibTorchDoes) {
  const Tensor x = torch::tensor({{0.0F, -INFINITY, -80.0F},
                                  {-INFINITY, -INFINITY, -INFINITY},
                                  {1.0F, INFINITY, 2.0F},
                                  {1.0F, 2.0F, NAN},
                                  {1e30F, 1e30F, 0.0F}});
  const auto run = [&] { return torch::cat({x.softmax(1), x.log_softmax(1)}); };
  const Tensor expected = run();
  const Overrides overrides;
  EXPECT_TRUE(run().allclose(expected, 1e-5, 0, /*equal_nan=*/true));
}

TEST(StockKernels, FusedAttentionMatchesLibTorch) {
  const auto draw = [] {
    const int64_t rows = pick(1, 3), heads = pick(1, 2), group = pick(1, 2), width = pick(1, 40),
                  queries = pick(1, 110), keys = one_in(2) ? queries : pick(1, 170);
    const auto heads_of = [&](int64_t count, int64_t length) {
      return one_in(2) ? torch::randn({rows, count, length, width})
                       : torch::randn({rows, length, count, width}).transpose(1, 2);
    };
    const bool causal = one_in(3);
    // Some queries see no key.
    std::optional<Tensor> mask;
    if (!causal && !one_in(3))
      mask = torch::rand({rows, 1, one_in(3) ? 1 : queries, keys}) < (one_in(2) ? 0.03 : 0.7);
    const std::optional<double> scale = one_in(3) ? std::optional(0.3) : std::nullopt;
    const Layer layer = [=](const Tensors& in) {
      return Tensors{torch::scaled_dot_product_attention(in[0], in[1], in[2], mask, 0, causal,
                                                         scale, group > 1)};
    };
    // LibTorch's kernel has no second derivative.
    return Case{layer,
                {heads_of(heads * group, queries), heads_of(heads, keys), heads_of(heads, keys)},
                /*has_second_derivative=*/false};
  };
  EXPECT_GT(compare(40, draw, 2, testing::kUnderflow), 0.5);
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

TEST(StockKernels, UpsamplingMatchesLibTorch) {
  const auto draw = [] {
    const Tensor x = drawn({pick(1, 3), pick(1, 6), pick(1, 9), pick(1, 20)});
    const std::vector size{x.size(2) * 2, x.size(3) * (one_in(5) ? 3 : 2)};
    return Case{[=](const Tensors& in) { return Tensors{torch::upsample_nearest2d(in[0], size)}; },
                {x}};
  };
  // Most sums of four of the drawn slopes are exact, whoever adds them.
  EXPECT_GT(compare(60, draw), 0);
}

TEST(StockKernels, MaxPoolingTreatsNanAndInfinityAsLibTorchDoes) {
  const Tensor x = torch::randn({2, 9, 8, 8}).relu().log();
  x.masked_fill_(torch::rand_like(x) < 0.1, NAN);
  const Tensor expected = std::get<1>(torch::max_pool2d_with_indices(x, 2, 1, 1));
  const Overrides overrides;
  EXPECT_TRUE(std::get<1>(torch::max_pool2d_with_indices(x, 2, 1, 1)).equal(expected));
}

TEST(StockKernels, ProductsMatchLibTorch) {
  const auto draw = [] {
    const auto size = [] { return one_in(3) ? pick(250, 800) : pick(1, one_in(3) ? 7 : 80); };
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
      [&] { torch::conv_transpose2d(x, torch::ones({8, 8, 3, 3}), {}, 2, 0, 2); },
      [&] { torch::gelu(x, "other"); },
      [&] { torch::layer_norm(x, {8}); },
      [&] {
        torch::gru(x[0], torch::ones({1, 8, 1}), {torch::ones({3, 9}), torch::ones({3, 1})}, false,
                   1, 0, true, false, false);
      },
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
}  // namespace tutti::ops::cpu
