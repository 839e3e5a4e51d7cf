#include "tutti/asr/internal/ctc.h"

#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cmath>
#include <cstdint>
#include <vector>

namespace tutti::asr::internal {
namespace {

using Ids = std::vector<int64_t>;

// Adds up every path of `frames` classes out of three that spells the target.
double likelihood(const torch::Tensor& logits, int64_t frames, const Ids& target) {
  const torch::Tensor probabilities = logits.softmax(1);
  double total = 0;
  for (int64_t code = 0; code < std::llround(std::pow(3, frames)); ++code) {
    Ids path;
    double probability = 1;
    for (int64_t t = 0, rest = code; t < frames; ++t, rest /= 3) {
      path.push_back(rest % 3);
      probability *= probabilities[t][rest % 3].item<double>();
    }
    if (ctc_collapse(path, 2) == target) total += probability;
  }
  return total;
}

TEST(Ctc, CollapseMergesRepeatsButNotAcrossABlank) {
  EXPECT_EQ(ctc_collapse(Ids{9, 1, 1, 9, 1, 0, 0, 9}, 9), (Ids{1, 1, 0}));
  EXPECT_EQ(ctc_collapse(Ids{}, 9), Ids{});
}

TEST(Ctc, LossMatchesTheSumOverAllPaths) {
  torch::manual_seed(0);
  const torch::Tensor logits = torch::randn({3, 5, 3}, torch::kDouble);
  const torch::Tensor targets = torch::tensor({{0, 0, 1}, {1, 0, 0}, {0, 0, 0}});
  const double expected = -std::log(likelihood(logits[0], 5, {0, 0, 1}) *
                                    likelihood(logits[1], 3, {1}) * likelihood(logits[2], 2, {}));
  EXPECT_NEAR(ctc_loss_sum(logits, {5, 3, 2}, targets, {3, 1, 0}).item<double>(), expected, 1e-10);
}

TEST(Ctc, MinFramesIsWhereATargetBecomesPossible) {
  const torch::Tensor logits = torch::zeros({5, 3}, torch::kDouble);
  for (const Ids& target : {Ids{0}, Ids{0, 1, 0}, Ids{1, 1, 0}, Ids{0, 0, 0}}) {
    EXPECT_GT(likelihood(logits, ctc_min_frames(target), target), 0);
    EXPECT_EQ(likelihood(logits, ctc_min_frames(target) - 1, target), 0);
  }
}

TEST(Ctc, AnImpossibleTargetAddsNothing) {
  const torch::Tensor logits = torch::ones({1, 2, 3}, torch::requires_grad());
  const torch::Tensor loss = ctc_loss_sum(logits, {2}, torch::tensor({{1, 1}}), {2});
  loss.backward();
  EXPECT_EQ(loss.item<float>(), 0);
  EXPECT_TRUE(logits.grad().equal(torch::zeros_like(logits)));
}

}  // namespace
}  // namespace tutti::asr::internal
