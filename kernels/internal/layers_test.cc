#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/torch.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "tutti/kernels/internal/depthwise.h"
#include "tutti/kernels/internal/dropout.h"
#include "tutti/kernels/internal/linear.h"
#include "tutti/tests/support/checks.h"

namespace tutti::kernels::internal {
namespace {

using testing::close;
using torch::Tensor;

using Tensors = std::vector<Tensor>;

// The result, and the first and second gradients of a function of it.
Tensors differentiate(const std::function<Tensor(const Tensors&)>& layer, Tensors inputs,
                      torch::ScalarType type) {
  for (Tensor& input : inputs) input = input.to(type).detach().requires_grad_();
  Tensors all = {layer(inputs)};
  Tensor penalty = all[0].sum();
  for (const Tensor& first : torch::autograd::grad({all[0].sin().sum()}, inputs, {}, true, true)) {
    penalty = penalty + all.emplace_back(first).square().sum();
  }
  for (const Tensor& second : torch::autograd::grad({penalty}, inputs)) all.push_back(second);
  for (Tensor& tensor : all) tensor = tensor.to(torch::kDouble);
  return all;
}

// For every vector width. float64 goes through ATen. `draw` gets a source of sizes from 1 to a
// limit.
void expect_matches_aten(const std::function<Tensor(const Tensors&)>& layer,
                         const std::function<Tensors(const std::function<int64_t(int)>&)>& draw) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (unsigned seed = 0; seed < 25; ++seed) {
      std::mt19937 random(seed);
      torch::manual_seed(seed);
      Tensors inputs = draw([&](int most) { return static_cast<int64_t>(1 + random() % most); });
      for (Tensor& input : inputs) {
        if (input.dim() > 1 && random() % 2 == 0) input = input.mT().contiguous().mT();
      }
      const Tensors actual = differentiate(layer, inputs, torch::kFloat);
      const Tensors expected = differentiate(layer, inputs, torch::kDouble);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(close(actual[i], expected[i], 1e-5)) << "seed " << seed << ", tensor " << i;
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Depthwise, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten([](const Tensors& in) { return depthwise_conv1d(in[0], in[1]); },
                      [](const auto& upto) {
                        const Tensor x = torch::randn({upto(3), upto(20), upto(70)});
                        return Tensors{x, 0.3 * torch::randn({x.size(2), 1, upto(33)})};
                      });
}

TEST(Linear, MatchesAtenOnOddShapesAndStrides) {
  expect_matches_aten(
      [](const Tensors& in) {
        return tiled_linear(in[0], in[1], in.size() > 2 ? in[2] : Tensor());
      },
      [](const auto& upto) {
        const Tensor x = torch::randn({upto(2), upto(upto(2) == 1 ? 20 : 600), upto(200)});
        Tensors inputs = {x, 0.1 * torch::randn({upto(110), x.size(2)})};
        if (upto(2) == 1) inputs.push_back(torch::randn({inputs[1].size(0)}));
        return inputs;
      });
}

TEST(Dropout, DropsIndependentlyAtItsRate) {
  torch::manual_seed(0);
  const Tensor ones = torch::ones({1000, 1024});
  const Tensor first = counter_dropout(ones, 0.2, /*training=*/true);
  EXPECT_TRUE((first.eq(0) | first.eq(1.25)).all().item<bool>());
  // Scaled to unit variance, a mean of a million has a deviation of 0.001.
  const Tensor a = (first - 1) * 2;
  const Tensor b = (counter_dropout(ones, 0.2, /*training=*/true) - 1) * 2;
  for (const Tensor& product : {a, a * b, a * a.roll(1, 0), a * a.roll(1, 1), a * a.roll(16, 1)}) {
    EXPECT_NEAR(product.mean().item<double>(), 0, 0.005);
  }
  EXPECT_TRUE(counter_dropout(ones, 0.2, /*training=*/false).is_same(ones));
}

TEST(Dropout, TheSeedFixesTheMaskOfBothPassesForEveryVectorWidthAndStride) {
  const auto masked = [](const Tensor& x) {
    torch::manual_seed(1);
    return counter_dropout(x, 0.5, /*training=*/true);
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
}  // namespace tutti::kernels::internal
