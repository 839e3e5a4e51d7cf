#include <gtest/gtest.h>
#include <torch/types.h>

#include <cmath>

#include "tutti/kernels/row_random.h"
#include "tutti/kernels/transducer_loss.h"

namespace {

namespace kernels = tutti::kernels;

TEST(Released, TransducerLoss) {
  // Two frames and one token give two paths of three moves, each with a probability of 1/4.
  const torch::Tensor logits = torch::zeros({1, 2, 2, 4}).requires_grad_();
  const torch::Tensor targets = torch::ones({1, 1}, torch::kLong);
  const torch::Tensor frames = torch::tensor({2});
  const torch::Tensor tokens = torch::tensor({1});
  for (const torch::Tensor& loss : {kernels::transducer_loss(logits, targets, frames, tokens),
                                    kernels::transducer_loss(logits, targets, frames, tokens, 0)}) {
    EXPECT_NEAR(loss.item<float>(), std::log(32), 1e-5);
    EXPECT_TRUE(loss.requires_grad());
  }
}

TEST(Released, RowRandom) {
  const kernels::RowRandom random(/*seed=*/1, /*step=*/2, torch::arange(3));
  EXPECT_THROW(kernels::RowRandom(1, 2, torch::ones({3})), c10::ValueError);
}

}  // namespace
