#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/torch.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "tutti/internal/ops/attention.h"
#include "tutti/internal/ops/convolution.h"
#include "tutti/internal/ops/depthwise.h"
#include "tutti/internal/ops/dropout.h"
#include "tutti/internal/ops/fused.h"
#include "tutti/internal/ops/images.h"
#include "tutti/internal/ops/linear.h"
#include "tutti/internal/ops/mix.h"
#include "tutti/internal/ops/transducer_lattice.h"
#include "tutti/internal/ops/transducer_moves.h"
#include "tutti/kernels/row_random.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/gated_depthwise.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::ops {
namespace {

using testing::Derivatives;
using testing::Exact;
using testing::Layer;
using torch::Tensor;

using Sizes = std::function<int64_t(int)>;

struct Case {
  Layer layer;
  Tensors inputs;
};

// Products stand any scales, and their sums of zeros must be zero.
struct Kind {
  int octaves;
  double underflow;
};
constexpr Kind kProduct{14, 0}, kChain{7, 0}, kExponential{6, testing::kUnderflow};

// For every vector width. float64 goes through ATen. `draw` gets a source of sizes from 1 to a
// limit.
void expect_matches_aten(const Kind& kind, const std::function<Case(const Sizes&)>& draw) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    torch::manual_seed(seed);
    auto [layer, inputs] =
        draw([&](int most) { return static_cast<int64_t>(1 + random() % most); });
    testing::roughen(inputs, kind.octaves);
    for (Tensor& input : inputs) {
      if (input.dim() > 1 && random() % 2 == 0) input = input.mT().contiguous().mT();
    }
    const testing::Directions directions{
        seed, kind.octaves, seed % 5 == 4 ? Derivatives::kSecond : Derivatives::kFirst};
    const Exact exact(layer, inputs, directions);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_TRUE(
          exact.matches(differentiate(layer, testing::leaves(inputs, torch::kFloat), directions),
                        {1e-5, kind.underflow}))
          << "seed " << seed << ", " << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

Tensors listed(const Measured& result) {
  return result.moments.defined() ? Tensors{result.values, result.moments} : Tensors{result.values};
}

// Without this, a back end that was not linked would compare the reference with itself.
template <class... Kernels>
void expect_cpu_backends() {
  const Tensor x = torch::ones({2});
  EXPECT_TRUE((Backend<Kernels>::choose({x}) && ...));
  EXPECT_FALSE((Backend<Kernels>::choose({x, x.to(torch::kLong)}) || ...));
  EXPECT_FALSE((Backend<Kernels>::choose({x.to(torch::kMeta)}) || ...));
}

TEST(OwnTerms, AllowRoundingButNoErrorFromOtherValues) {
  // The rows' sums: of large terms that cancel, of small terms, and of zeros.
  const Tensor x = torch::tensor({{1e6, -1e6}, {1e-6, 2e-6}, {0.0, 0.0}}, torch::kDouble);
  const Exact exact([&] { return Tensors{x.sum(1)}; });
  const auto allows = [&](double a, double b, double c) {
    return static_cast<bool>(exact.matches({x.sum(1) + torch::tensor({a, b, c})}, {1e-5}));
  };
  EXPECT_TRUE(allows(1, 1e-11, 0));
  EXPECT_FALSE(allows(100, 0, 0));
  EXPECT_FALSE(allows(0, 1e-10, 0));
  EXPECT_FALSE(allows(0, 0, 1e-30));
  EXPECT_FALSE(allows(NAN, 0, 0));
}

TEST(Backends, EveryOperatorHasOneForTheCpu) {
  expect_cpu_backends<FusedKernel<Attention>, FusedKernel<Dropout>, FusedKernel<ImageFilter>,
                      FusedKernel<Mix>, FusedKernel<Convolution>, FusedKernel<GatedDepthwise>,
                      LatticeKernel, LinearKernel, MovesKernel>();
}

TEST(Backends, OtherTypesEmptyTensorsAndAutocastGoToTheReferenceUnlessAccepted) {
  const Tensor x = torch::ones({2});
  const auto covers = [](const Accepts& accepts, const Tensor& tensor) {
    return accepts.covers({tensor, Tensor()}, torch::kCPU);
  };
  EXPECT_TRUE(covers({}, x));
  EXPECT_FALSE(covers({}, x.to(torch::kDouble)));
  EXPECT_TRUE(covers({.any_floating_type = true}, x.to(torch::kDouble)));
  EXPECT_FALSE(covers({}, torch::ones({0})));
  EXPECT_TRUE(covers({.empty_tensors = true}, torch::ones({0})));
  at::autocast::set_autocast_enabled(torch::kCPU, true);
  EXPECT_FALSE(covers({}, x));
  EXPECT_TRUE(covers({.autocast = true}, x));
  at::autocast::set_autocast_enabled(torch::kCPU, false);
}

TEST(Backends, KeepForwardModeTangents) {
  torch::manual_seed(0);
  const auto any = [](torch::IntArrayRef shape) { return torch::randn(shape); };
  const Tensors inputs{any({2, 9, 6}), any({6, 6}), any({6}), any({17, 2})};
  for (const auto kind : {Derivatives::kTangents, Derivatives::kTangentsOfGradients}) {
    const Layer all = [&](const Tensors& in) {
      const Tensor images = in[0].view({2, 3, 3, 6}), bias = in[3].slice(0, 0, 1);
      Tensors out{tiled_linear(in[0], in[1], in[2]),
                  gated_depthwise_conv1d(in[0], torch::zeros({2, 9}, torch::kBool),
                                         in[1].slice(0, 0, 3).unsqueeze(1)),
                  add_dropout(in[0], in[0], 0.5, 0.25),
                  separable_conv(images, in[2], in[2], {{}, in[1], {}}, true).moments,
                  pool_3x3(images, Filter::kAverage, 1, false).values,
                  mix({images}, in[2].view({1, 1, 6}), in[2].view({1, 6}))};
      // LibTorch has no tangent for the gradient of a softmax.
      if (kind == Derivatives::kTangents)
        out.push_back(
            relative_attention(in[0], in[3], bias, bias, torch::zeros({2, 9}, torch::kBool)));
      return out;
    };
    for (uint64_t seed = 0; seed < 3; ++seed) {
      const testing::Directions directions{seed, 0, kind};
      const Tensors actual = differentiate(all, testing::leaves(inputs, torch::kFloat), directions);
      EXPECT_TRUE(Exact(all, inputs, directions).matches(actual, {1e-5}));
    }
  }
}

TEST(GatedDepthwise, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten(kExponential, [](const Sizes& upto) {
    const Tensor x = torch::randn({upto(3), upto(20), 2 * upto(70)}),
                 padding = torch::rand({x.size(0), x.size(1)}) < 0.2;
    return Case{[=](const Tensors& in) {
                  const bool is_exact = in[0].scalar_type() == torch::kDouble;
                  return Tensors{(is_exact ? testing::gated_depthwise_by_definition
                                           : gated_depthwise_conv1d)(in[0], padding, in[1])};
                },
                {x, 0.3 * torch::randn({x.size(2) / 2, 1, upto(33)})}};
  });
}

TEST(Convolution, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten(kProduct, [](const Sizes& upto) {
    const Tensor x =
        torch::randn({upto(3), 2 + upto(30), 2 + upto(20), upto(3) == 1 ? 1 : upto(40)});
    const int64_t channels = x.size(3), groups = upto(3) == 1 ? channels : 1,
                  outputs = groups > 1 ? channels : upto(40), size = 2 * upto(2) - 1;
    const Convolution op{
        .stride = upto(2), .padding = upto(2) == 1 ? 0 : size / 2, .groups = groups};
    return Case{
        [=](const Tensors& in) { return run_fused(op, in); },
        {x, torch::randn({outputs, channels / groups, size, size}), torch::randn({outputs})}};
  });
}

TEST(Linear, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten(kProduct, [](const Sizes& upto) {
    const Tensor x = torch::randn({upto(2), upto(upto(2) == 1 ? 20 : 600), upto(200)});
    Tensors inputs = {x, 0.1 * torch::randn({upto(110), x.size(2)})};
    if (upto(2) == 1) inputs.push_back(torch::randn({inputs[1].size(0)}));
    return Case{[](const Tensors& in) {
                  return Tensors{tiled_linear(in[0], in[1], in.size() > 2 ? in[2] : Tensor())};
                },
                inputs};
  });
}

TEST(SeparableConv, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten(kChain, [](const Sizes& upto) {
    const Tensor x = torch::randn({upto(2) == 1 ? upto(3) : 11, upto(9), upto(9), upto(37)});
    const int64_t channels = x.size(3), size = 2 * upto(3) - 1;
    const Geometry window{size, upto(2), upto(2), size == 1 ? upto(2) - 1 : 0};
    const bool scaled = upto(2) == 1, measure = upto(3) > 1;
    Tensors inputs = {x, 0.1 * torch::randn({upto(55), channels})};
    if (scaled) inputs.insert(inputs.end(), {torch::randn({channels}), torch::randn({channels})});
    if (size > 1) inputs.push_back(torch::randn({channels, 1, size, size}) / (2 * size));
    const auto layer = [=](const Tensors& in) {
      return listed(separable_conv(in[0], scaled ? in[2] : Tensor(), scaled ? in[3] : Tensor(),
                                   {size > 1 ? in.back() : Tensor(), in[1], window}, measure));
    };
    return Case{layer, inputs};
  });
}

TEST(SeparableConv, HalvesOfASeparableConvMatchAten) {
  expect_matches_aten(kChain, [](const Sizes& upto) {
    const Tensor x = torch::randn({upto(2) == 1 ? upto(3) : 43, upto(12), upto(12), upto(37)});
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

TEST(Pooling, MatchesAtenOnOddShapesAndStridesAndWithTies) {
  expect_matches_aten(kProduct, [](const Sizes& upto) {
    const Filter filter = upto(2) == 1 ? Filter::kMaximum : Filter::kAverage;
    const int64_t stride = upto(2);
    const bool measure = upto(2) == 1;
    return Case{[=](const Tensors& in) { return listed(pool_3x3(in[0], filter, stride, measure)); },
                {torch::randint(-4, 3, {upto(10), upto(9), upto(9), upto(37)}) / 4}};
  });
}

TEST(ImageKernels, PassNaNOnAndMeasureFarFromZero) {
  const Tensor x = torch::randn({2, 6, 6, 3}) + 1000;
  const Measured pooled = pool_3x3(x, Filter::kMaximum, 1, /*measure=*/true);
  const Tensor exact = measured(pooled.values.to(torch::kDouble), /*measure=*/true).moments;
  EXPECT_TRUE(testing::close(pooled.moments[1].to(torch::kDouble), exact[1], 1e-3));
  x[1][2][3][0] = NAN;
  EXPECT_EQ(pool_3x3(x, Filter::kMaximum, 1, false).values.isnan().sum().item<int>(), 9);
  EXPECT_EQ(separable_conv(x, {}, {}, {{}, torch::ones({1, 3}), {}}, false)
                .values.isnan()
                .sum()
                .item<int>(),
            1);
}

TEST(ImageKernels, MeasureOneBrightPixelInAnyPlace) {
  // Each channel has it elsewhere.
  const Tensor x = (torch::eye(576) * 1000 + torch::rand({576, 576})).view({1, 24, 24, 576});
  const auto measure = [&](torch::ScalarType type) {
    return Tensors{
        separable_conv(x.to(type), {}, {}, {{}, torch::eye(576, type), {}}, true).moments};
  };
  EXPECT_TRUE(
      Exact([&] { return measure(torch::kDouble); }).matches(measure(torch::kFloat), {1e-5}));
}

TEST(Mix, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten(kProduct, [](const Sizes& upto) {
    const Tensor terms = torch::randn({upto(9), upto(4), upto(5), upto(5), upto(37)});
    const int64_t rows = upto(2) == 1 ? 1 : terms.size(1);
    return Case{[](const Tensors& in) { return Tensors{mix(in[0].unbind(), in[1], in[2])}; },
                {terms, 0.3 * torch::randn({rows, terms.size(0), terms.size(4)}),
                 torch::randn({rows, terms.size(4)})}};
  });
}

TEST(Attention, MatchesAtenOnOddShapesAndStridesAndAnyPadding) {
  expect_matches_aten(kExponential, [](const Sizes& upto) {
    const int64_t rows = upto(3), frames = upto(upto(2) == 1 ? 20 : 150), heads = upto(3),
                  size = upto(37);
    const Tensor padding = torch::rand({rows, frames}) < torch::randint(3, {rows, 1}) / 2;
    const auto small = [](torch::IntArrayRef shape) { return 0.5 * torch::randn(shape); };
    return Case{[=](const Tensors& in) {
                  return Tensors{relative_attention(in[0], in[1], in[2], in[3], padding)};
                },
                {small({rows, frames, 3 * heads * size}), small({2 * frames - 1, heads * size}),
                 small({heads, size}), small({heads, size})}};
  });
}

TEST(Dropout, FusedFormsMatchAtenOnOddShapesAndStrides) {
  expect_matches_aten(kExponential, [](const Sizes& upto) {
    const double p = (upto(3) - 1) * 0.25;
    const Tensor x = 3 * torch::randn({upto(4), upto(9), upto(37)});
    return Case{[=](const Tensors& in) {
                  return Tensors{add_dropout(in[1], silu_dropout(in[0], p), 0.5, p)};
                },
                {x, torch::randn_like(x)}};
  });
}

class KeyedByRow : public testing::OnDevices {};
TUTTI_ON_DEVICES(KeyedByRow, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(KeyedByRow, ARowDropsTheSameInAnyShardWithAnyPaddingOnAnyDevice) {
  const auto draw = [](int64_t step, const Tensor& rows, int64_t frames, c10::Device device) {
    const kernels::RowRandom random(7, step, rows);
    const Tensor ones = torch::ones({rows.size(0), frames, 9}, device);
    return torch::stack({counter_dropout(ones, 0.5), counter_dropout(ones, 0.5)}, 1).cpu();
  };
  const Tensor whole = draw(3, torch::arange(5), 8, torch::kCPU);
  EXPECT_TRUE(
      draw(3, torch::arange(2, 5), 6, first_device()).equal(whole.slice(0, 2).slice(2, 0, 6)));
  EXPECT_FALSE(draw(4, torch::arange(5), 8, first_device()).equal(whole));
  EXPECT_FALSE(whole[0].equal(whole[1]));
  EXPECT_FALSE(whole[0][0].equal(whole[0][1]));

  const kernels::RowRandom random(7, 0, torch::arange(2));
  EXPECT_THAT(testing::error_of([] { counter_dropout(torch::ones({3, 1}), 0.5); }),
              testing::says("2 row numbers", "3 rows"));
}

TEST(Dropout, DropsIndependentlyAtItsRate) {
  torch::manual_seed(0);
  const Tensor ones = torch::ones({1000, 1024});
  const Tensor first = counter_dropout(ones, 0.2);
  EXPECT_TRUE((first.eq(0) | first.eq(1.25)).all().item<bool>());
  // Scaled to unit variance, a mean of a million has a deviation of 0.001.
  const Tensor a = (first - 1) * 2;
  const Tensor b = (counter_dropout(ones, 0.2) - 1) * 2;
  for (const Tensor& product : {a, a * b, a * a.roll(1, 0), a * a.roll(1, 1), a * a.roll(16, 1)}) {
    EXPECT_NEAR(product.mean().item<double>(), 0, 0.005);
  }
  EXPECT_TRUE(counter_dropout(ones, 0).is_same(ones));
}

TEST(Dropout, TheSeedFixesTheMaskOfBothPassesForEveryVectorWidthAndStride) {
  const auto masked = [](const Tensor& x) {
    torch::manual_seed(1);
    return counter_dropout(x, 0.5);
  };
  const Tensor mask = masked(torch::ones({7, 13}));
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const Tensor x = torch::randn({13, 7}).t().requires_grad_();
    const Tensor y = masked(x);
    y.sum().backward();
    EXPECT_TRUE(y.equal(x * mask));
    EXPECT_TRUE(x.grad().equal(mask));
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace tutti::ops
