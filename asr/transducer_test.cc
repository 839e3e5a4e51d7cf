#include "tutti/asr/transducer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/dp/data_parallel.h"
#include "tutti/kernels/transducer_loss.h"
#include "tutti/tests/support/checks.h"
#include "tutti/tests/support/devices.h"

namespace tutti::asr {
namespace {

using testing::close;
using testing::error_of;
using testing::says;
using torch::Tensor;

ConformerTransducer make_model() {
  torch::manual_seed(0);
  ConformerTransducer model(TransducerOptions{.encoder = {.bands = 9,
                                                          .width = 8,
                                                          .layers = 1,
                                                          .heads = 2,
                                                          .kernel_size = 3,
                                                          .dropout = 0,
                                                          .subsampling = Subsampling::kUnpadded,
                                                          .subsampling_channels = 2},
                                              .classes = 10,
                                              .decoder_width = 8});
  model->to(torch::kDouble);
  return model;
}

// Founding case F3 in small; examples/long_transducer.cc has its full size. The rows are unsorted.
class Transducer : public testing::OnDevices {
 protected:
  ConformerTransducer reference_ = make_model();
  Tensor inputs_ = testing::noise({3, 35, 9});
  Tensor input_lengths_ = torch::tensor({30, 35, 19}, torch::kInt);
  Tensor targets_ = torch::randint(9, {3, 10});
  Tensor target_lengths_ = torch::tensor({7, 9, 0});
};
TUTTI_ON_ALL_DEVICES(Transducer);

TEST_P(Transducer, RaggedLogitsAreJoinedAndRecognizeRunsOnAllReplicas) {
  const torch::NoGradGuard no_grad;
  reference_->eval();
  const Tensor expected = reference_(inputs_, input_lengths_, targets_, target_lengths_);
  const std::vector<Hypothesis> texts = reference_->recognize(inputs_, input_lengths_, 3);
  ASSERT_EQ(expected.sizes(), torch::IntArrayRef({3, 8, 10, 10}));
  for (int replicas = 1; replicas <= 4; ++replicas) {
    dp::DataParallel parallel(make_model, place(replicas), {.pad_value = 0});
    parallel.module()->eval();
    const Tensor logits = parallel.forward(inputs_, input_lengths_, targets_, target_lengths_);
    const std::vector<Hypothesis> heard = parallel.apply(
        [](ConformerTransducer& net, const Tensor& x, const Tensor& lengths) {
          return dp::per_sample(net->recognize(x, lengths, 3));
        },
        inputs_, dp::host(input_lengths_));
    ASSERT_EQ(logits.sizes(), expected.sizes());
    for (int64_t row = 0; row < 3; ++row) {
      const int64_t cells = target_lengths_[row].item<int64_t>() + 1;
      EXPECT_TRUE(close(logits[row].narrow(1, 0, cells), expected[row].narrow(1, 0, cells)));
      EXPECT_EQ(heard.at(row).tokens, texts[row].tokens);
    }
  }
}

TEST_P(Transducer, LossOnReplicasIsThatOfTheLogitsOnOneDevice) {
  const Tensor logits = reference_(inputs_, input_lengths_, targets_, target_lengths_);
  const Tensor expected =
      kernels::transducer_loss(logits, targets_, torch::tensor({6, 8, 4}), target_lengths_).mean();
  expected.backward();
  for (const int replicas : {1, 2, 4}) {
    dp::DataParallel parallel(make_model, place(replicas));
    const Tensor loss = parallel.backward(
        [](ConformerTransducer& net, const Tensor& x, const Tensor& frames, const Tensor& y,
           const Tensor& lengths) {
          return dp::Loss{net->loss(x, frames, y, lengths).sum(), x.size(0)};
        },
        inputs_, dp::host(input_lengths_), targets_, dp::host(target_lengths_));
    EXPECT_TRUE(close(loss, expected));
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference_));
  }
}

TEST(TransducerArguments, ErrorsNameThemAndABatchMayBeEmpty) {
  ConformerTransducer model = make_model();
  const Tensor x = testing::noise({1, 9, 9});
  const Tensor nine = torch::tensor({9});
  const Tensor one = torch::tensor({1});
  EXPECT_THAT(error_of([&] { model(x, nine, torch::tensor({{1}}), nine); }),
              says("target_lengths must be from 0 to 1, not 9"));
  EXPECT_THAT(error_of([&] { model(x, nine, torch::tensor({{10}}), one); }), says("from 0 to 8"));
  EXPECT_THAT(error_of([&] { model->loss(x, nine, torch::tensor({{9}}), one); }),
              says("the blank"));
  EXPECT_THAT(error_of([&] { model->recognize(x, nine, 0); }), says("beam"));
  model->eval();
  EXPECT_THAT(model->recognize(x.slice(0, 1), one.slice(0, 1)), ::testing::IsEmpty());
}

}  // namespace
}  // namespace tutti::asr
