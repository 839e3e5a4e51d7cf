#include "tutti/internal/ops/cpu/product/packed_linear.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/torch.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>

#include "tutti/tests/support/own_terms.h"

namespace tutti::ops {
namespace {

using testing::Exact;
using testing::Tensors;

int64_t upto(int64_t most) { return 1 + torch::randint(most, {}).item<int64_t>(); }

void on_every_target(const std::function<void()>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    // The kernels are not compiled for every target, and then take the next best.
    hwy::DisableTargets(target - 1);
    SCOPED_TRACE(hwy::TargetName(target));
    torch::manual_seed(0);
    check();
    hwy::DisableTargets(0);
  }
}

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  return ((actual - expected).norm() / expected.norm()).item<double>();
}

// Rounding to 8 bits leaves Gaussian inputs about 0.6% of noise, and the weights' headroom 1.8%.
double tolerance(Packing packing) { return packing == Packing::kInt8 ? 0.025 : 1e-6; }

constexpr std::array kPackings{Packing::kFloat32, Packing::kInt8};

TEST(PackedLinear, EqualsLinearForAnySizesWithEachEpilogue) {
  on_every_target([] {
    for (const auto [rows, outputs, inputs] :
         {std::array<int64_t, 3>{1, 200, 640}, {7, 33, 5}, {13, 70, 257}, {515, 17, 531}}) {
      const at::Tensor x = torch::randn({rows, inputs}), bias = torch::randn({outputs});
      const at::Tensor weight = torch::randn({outputs, inputs});
      const at::Tensor expected = x.to(at::kDouble).matmul(weight.to(at::kDouble).t()) + bias;
      for (const Packing packing : kPackings) {
        const PackedLinear layer(weight, bias, packing);
        const at::Tensor y = layer(x);
        EXPECT_LT(relative_error(y, expected), tolerance(packing)) << rows;
        EXPECT_TRUE(layer(x, cpu::Activation::kRelu).equal(y.relu()));
        EXPECT_LT(relative_error(layer(x, cpu::Activation::kSilu), at::silu(y)), 1e-6);
        const at::Tensor sums = torch::ones_like(y);
        layer.add_to(sums, x, 0.5);
        EXPECT_LT(relative_error(sums, 1 + 0.5 * y), 1e-6);
        EXPECT_TRUE(layer(x[rows / 2]).equal(y[rows / 2]));
      }
    }
  });
}

// `kernel` gets the drawn float32 tensors, and `reference` the same in float64.
void expect_own_terms(const std::function<Tensors()>& draw, int octaves, double underflow,
                      const testing::Layer& kernel, const testing::Layer& reference) {
  for (int seed = 0; seed < 30; ++seed) {
    torch::manual_seed(seed);
    const Tensors in = draw();
    testing::roughen(in, octaves);
    const Exact exact([&] { return reference(testing::leaves(in, at::kDouble)); });
    on_every_target([&] { EXPECT_TRUE(exact.matches(kernel(in), {1e-5, underflow})) << seed; });
  }
}

Tensors draw_linear() {
  const at::Tensor weight = torch::randn({upto(70), upto(600)});
  return {torch::randn({upto(20), weight.size(1)}), weight, torch::randn({weight.size(0)})};
}

TEST(PackedLinear, Float32IsWithinRoundingOfEachResultsOwnTerms) {
  expect_own_terms(
      draw_linear, 14, 0,
      [](const Tensors& in) {
        return Tensors{PackedLinear(in[1], in[2], Packing::kFloat32)(in[0])};
      },
      [](const Tensors& in) { return Tensors{at::linear(in[0], in[1], in[2])}; });
}

// Bytes round by steps that the largest values of a row set, so no other row may matter.
TEST(PackedLinear, Int8IsWithinTheStepsOfEachResultsOwnRows) {
  on_every_target([] {
    for (int draw = 0; draw < 30; ++draw) {
      const Tensors in = draw_linear();
      testing::roughen(in, 14);
      const at::Tensor x = in[0].to(at::kDouble), weight = in[1].to(at::kDouble);
      // Zero is exact. 255 steps span the inputs, and 124 the sum of eight weights.
      const auto slack = [](const at::Tensor& rows, double share) {
        return rows.ne(0) * rows.abs().amax(1, true) * share;
      };
      const at::Tensor dx = slack(x, 2.0 / 255), dweight = slack(weight, 4.0 / 124);
      const at::Tensor limit =
          at::linear(dx, weight.abs() + dweight) + at::linear(x.abs(), dweight);
      const at::Tensor y = PackedLinear(in[1], {}, Packing::kInt8)(in[0]);
      EXPECT_TRUE((y - at::linear(x, weight)).abs().le(limit).all().item<bool>()) << draw;
    }
  });
}

TEST(PackedLinear, TheLargestSumsDoNotOverflow) {
  on_every_target([] {
    const at::Tensor signs = torch::tensor({1.0F, -1.0F}).unsqueeze(1);
    const at::Tensor weight = signs * (1 + 0.1 * torch::rand({2, 512}));
    const at::Tensor x = signs * torch::ones({2, 512});
    EXPECT_LT(relative_error(PackedLinear(weight, {}, Packing::kInt8)(x), x.matmul(weight.t())),
              0.01);
  });
}

TEST(PackedLinear, KeepsZerosAndSpreadsNanAsLinearDoes) {
  on_every_target([] {
    const at::Tensor x = torch::randn({3, 40}), weight = torch::randn({3, 40});
    for (const at::Tensor& matrix : {x, weight}) {
      matrix[0].zero_();
      matrix[1][17] = NAN;
    }
    for (const Packing packing : kPackings) {
      const at::Tensor y = PackedLinear(weight, {}, packing)(x);
      EXPECT_TRUE(y.isnan().equal(x.matmul(weight.t()).isnan()));
      EXPECT_TRUE(y.eq(0).equal(x.matmul(weight.t()).eq(0)));
    }
  });
}

}  // namespace
}  // namespace tutti::ops
