#include "tutti/kernels/transducer_loss.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/torch.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"
#include "tutti/tests/support/own_terms.h"

namespace tutti::kernels {
namespace {

using testing::close;
using testing::error_of;
using testing::says;
using testing::Tensors;
using torch::Tensor;

struct Case {
  Tensor logits;
  Tensor targets;
  Tensor frames;
  Tensor lengths;
  int64_t blank = 0;
};

// No row need fill the shape, and the padding holds junk.
Case draw(int seed, int64_t classes) {
  torch::manual_seed(seed);
  Case c{.logits = 3 * testing::noise({3, 5, 5, classes}),
         .targets = torch::randint(classes - 1, {3, 6}),
         .frames = torch::randint(5, {3}) + (seed % 2),
         .lengths = torch::randint(5, {3}, torch::kInt),
         .blank = seed % 3 == 0 ? 0 : classes - 1};
  if (c.blank == 0) c.targets += 1;
  for (int64_t b = 0; b < 3; ++b) {
    const int length = c.lengths[b].item<int>();
    c.logits[b].slice(0, c.frames[b].item<int>()).fill_(NAN);
    c.logits[b].slice(1, length + 1).fill_(NAN);
    c.targets[b].slice(0, length).fill_(-7);
  }
  return c;
}

// The losses, and the gradient of their weighted sum.
std::pair<Tensor, Tensor> run(const Case& c, torch::Device device, torch::ScalarType type) {
  const Tensor logits = c.logits.to(device, type).detach().requires_grad_();
  const Tensor losses =
      transducer_loss(logits, c.targets.to(device), c.frames, c.lengths.to(device), c.blank);
  losses.backward(torch::arange(1, 4, losses.options()));
  return {losses.to(torch::kDouble), logits.grad().to(torch::kDouble)};
}

testing::Layer layer_of(const Case& c) {
  return [&c](const Tensors& in) {
    const c10::Device device = in[0].device();
    return Tensors{
        transducer_loss(in[0], c.targets.to(device), c.frames, c.lengths.to(device), c.blank)};
  };
}

// Walks every alignment, one by one.
double likelihood(const Case& c, const Tensor& probabilities, int64_t b, int64_t t, int64_t u) {
  const int length = c.lengths[b].item<int>();
  if (t == c.frames[b].item<int>()) return u == length ? 1 : 0;
  const auto p = probabilities.accessor<double, 4>()[b][t][u];
  double total = p[c.blank] * likelihood(c, probabilities, b, t + 1, u);
  if (u < length) {
    total += p[c.targets[b][u].item<int>()] * likelihood(c, probabilities, b, t, u + 1);
  }
  return total;
}

class TransducerLoss : public testing::OnDevices {};
TUTTI_ON_DEVICES(TransducerLoss, testing::Hardware::kCpu, testing::Hardware::kSim,
                 testing::Hardware::kCuda);

TEST_P(TransducerLoss, IsTheSumOverAllAlignmentsWithAnyPadding) {
  for (int seed = 0; seed < 20; ++seed) {
    const Case c = draw(seed, 2 + seed % 4);
    const Tensor losses = run(c, first_device(), torch::kDouble).first;
    for (int64_t b = 0; b < 3; ++b) {
      const bool empty = c.frames[b].item<int>() == 0;
      const double expected = empty ? 0 : -std::log(likelihood(c, c.logits.softmax(3), b, 0, 0));
      EXPECT_NEAR(losses[b].item<double>(), expected, 1e-10) << seed;
    }
  }
}

TEST_P(TransducerLoss, GradientMatchesFiniteDifferences) {
  for (int seed = 0; seed < 3; ++seed) {
    const Case c = draw(seed, 3);
    const auto total = [&] {
      return (transducer_loss(c.logits, c.targets, c.frames, c.lengths, c.blank) *
              torch::arange(1, 4))
          .sum()
          .item<double>();
    };
    const Tensor expected = torch::zeros_like(c.logits);
    for (int64_t i = 0; i < c.logits.numel(); ++i) {
      double& value = c.logits.data_ptr<double>()[i];
      const double centre = std::exchange(value, value + 1e-5);
      const double above = total();
      value = centre - 1e-5;
      expected.data_ptr<double>()[i] = (above - total()) / 2e-5;
      value = centre;
    }
    EXPECT_TRUE(close(run(c, first_device(), torch::kDouble).second, expected, 1e-7)) << seed;
  }
}

TEST_P(TransducerLoss, Float32MatchesFloat64ForEveryVectorWidthAndStride) {
  for (int seed = 0; seed < 30; ++seed) {
    Case c = draw(seed, std::array{2, 7, 16, 33, 1500}[seed % 5]);
    c.logits = c.logits.to(torch::kFloat);
    testing::roughen({c.logits}, 6);
    if (seed % 2 == 1) c.logits = c.logits.transpose(1, 3).contiguous().transpose(1, 3);
    const testing::Directions directions{static_cast<uint64_t>(seed), 6};
    const testing::Exact exact(layer_of(c), {c.logits}, directions);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      const Tensors actual =
          differentiate(layer_of(c), testing::leaves({c.logits}, first_device()), directions);
      EXPECT_TRUE(exact.matches(actual, {1e-5, testing::kUnderflow})) << "seed " << seed;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_P(TransducerLoss, OneHugeLogitDoesNotOverflowInAnyPlace) {
  // 19 classes leave a partial vector at the end, for every vector width.
  for (int64_t place = 0; place < 19; ++place) {
    const Case c = draw(1, 19);
    c.logits.select(3, place).add_(200);
    EXPECT_TRUE(close(run(c, first_device(), torch::kFloat).first,
                      run(c, torch::kCPU, torch::kDouble).first, 1e-5))
        << "class " << place;
  }
}

TEST_P(TransducerLoss, PassesOnANanAndTakesAnEmptyBatch) {
  Case c = draw(1, 20);
  c.logits[0][0][0][5] = NAN;
  EXPECT_TRUE(run(c, first_device(), torch::kFloat).first[0].isnan().item<bool>());
  const Tensor none = torch::zeros({0}, torch::kLong).to(first_device());
  const Tensor logits = torch::zeros({0, 2, 1, 3}, first_device());
  EXPECT_EQ(transducer_loss(logits, none.view({0, 0}), none, none).numel(), 0);
}

TEST(TransducerLossErrors, ATangentIsRefusedAndNotDropped) {
  Case c = draw(1, 3);
  c.logits = c.logits.to(torch::kFloat).requires_grad_();
  const auto refusal = [&](testing::Derivatives kind) {
    return error_of(
        [&] { testing::differentiate(layer_of(c), {c.logits}, {.derivatives = kind}); });
  };
  EXPECT_THAT(refusal(testing::Derivatives::kTangents), says("no forward-mode", "backward()"));
  EXPECT_THAT(refusal(testing::Derivatives::kTangentsOfGradients), says("no second derivative"));
}

TEST(TransducerLossErrors, NameTheArgument) {
  const Case c = draw(1, 3);
  const auto refusal = [&](const Tensor& targets, const Tensor& frames, const Tensor& lengths) {
    return error_of([&] { transducer_loss(c.logits, targets, frames, lengths); });
  };
  EXPECT_THAT(refusal(c.targets, c.frames + 9, c.lengths), says("logit_lengths", "0 to 5"));
  EXPECT_THAT(refusal(c.targets, c.frames, c.lengths + 9), says("target_lengths", "0 to 4"));
  EXPECT_THAT(refusal(c.targets * 0 + 3, c.frames, c.lengths * 0 + 1), says("targets", "0 to 2"));
  EXPECT_THAT(refusal(c.targets.slice(1, 0, 3), c.frames, c.lengths), says("at least 4"));
}

}  // namespace
}  // namespace tutti::kernels
