#include <gtest/gtest.h>
#include <torch/types.h>

#include <cstdint>
#include <vector>

#include "tutti/asr/conformer.h"
#include "tutti/asr/hypothesis.h"
#include "tutti/asr/transducer.h"

namespace {

namespace asr = tutti::asr;
using Sizes = std::vector<int64_t>;

asr::ConformerOptions small(asr::Subsampling subsampling) {
  return {.bands = 16,
          .width = 8,
          .layers = 1,
          .heads = 2,
          .kernel_size = 3,
          .dropout = 0,
          .subsampling = subsampling,
          .subsampling_channels = 4,
          .subsampling_factor = 4,
          .feed_forward_width = 12,
          .scale_input = true,
          .masked_batch_norm = false};
}

TEST(Released, ConformerEncoder) {
  using enum asr::Subsampling;
  for (const auto subsampling : {kPadded, kUnpadded, kDepthwise}) {
    const int64_t frames = subsampling == kUnpadded ? 4 : 5;
    EXPECT_EQ(asr::encoded_length(small(subsampling), 20), frames);
    asr::ConformerEncoder encoder(small(subsampling));
    const auto [y, lengths] = encoder(torch::randn({2, 20, 16}), torch::tensor({20, 12}));
    EXPECT_EQ(y.sizes(), (Sizes{2, frames, 8}));
    EXPECT_EQ(lengths[0].item<int64_t>(), frames);
  }
}

TEST(Released, ConformerTransducer) {
  asr::ConformerTransducer model(asr::TransducerOptions{
      .encoder = small(asr::Subsampling::kPadded), .classes = 5, .decoder_width = 6});
  const torch::Tensor x = torch::randn({2, 20, 16});
  const torch::Tensor lengths = torch::tensor({20, 12});
  const torch::Tensor targets = torch::ones({2, 3}, torch::kLong);
  EXPECT_EQ(model(x, lengths, targets, torch::tensor({2, 1})).sizes(), (Sizes{2, 5, 3, 5}));
  EXPECT_GT(model->loss(x, lengths, targets, torch::tensor({2, 1})).min().item<float>(), 0);
  model->eval();
  EXPECT_EQ(model->recognize(x, lengths).size(), 2);
  const asr::Hypothesis heard = model->recognize(x, lengths, /*beam=*/2).at(0);
  EXPECT_EQ(heard.tokens.size(), heard.frames.size());
  EXPECT_LT(heard.log_probability, 0);
}

}  // namespace
