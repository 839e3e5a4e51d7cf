#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "tutti/internal/ops/cpu/stock_cases.h"

namespace tutti::ops::cpu {
namespace {

// x, h, c for an LSTM, and the weights.
Case recurrent(bool is_lstm) {
  const bool is_long = one_in(10);
  const int64_t rows = pick(1, 15), steps = is_long ? 400 / rows + 1 : pick(1, 6),
                inputs = pick(1, 20), layers = is_long ? 1 : pick(1, 2);
  const int64_t width = !is_long && one_in(10) ? 270 : pick(1, 40), directions = pick(1, 2);
  const bool biased = !one_in(3), batch_first = one_in(2), both = directions == 2;
  Tensor sizes;
  if (one_in(3))
    (sizes = std::get<0>(torch::randint(1, rows + 1, {steps}, torch::kLong).sort(0, true)))[0] =
        rows;
  Tensors all{batch_first ? drawn({rows, steps, inputs}) : drawn({steps, rows, inputs})};
  if (sizes.defined()) all[0] = drawn({sizes.sum().item<int64_t>(), inputs});
  for (int i = 0; i < (is_lstm ? 2 : 1); ++i)
    all.push_back(drawn({layers * directions, rows, width}));
  const auto shaped = [&](auto options) {
    return options.num_layers(layers).bias(biased).bidirectional(both);
  };
  for (const Tensor& weight :
       is_lstm ? torch::nn::LSTM(shaped(torch::nn::LSTMOptions(inputs, width)))->all_weights()
               : torch::nn::GRU(shaped(torch::nn::GRUOptions(inputs, width)))->all_weights())
    all.push_back(weight);
  const int64_t unused = pick(0, 5);
  const Layer layer = [=](const Tensors& in) {
    const at::TensorList weights = at::TensorList(in).slice(is_lstm ? 3 : 2);
    const auto listed = [](const auto& tuple) {
      return std::apply([](const auto&... each) { return Tensors{each...}; }, tuple);
    };
    Tensors out = is_lstm
                      ? listed(sizes.defined() ? torch::lstm(in[0], sizes, {in[1], in[2]}, weights,
                                                             biased, layers, 0, true, both)
                                               : torch::lstm(in[0], {in[1], in[2]}, weights, biased,
                                                             layers, 0, true, both, batch_first))
                      : listed(sizes.defined() ? torch::gru(in[0], sizes, in[1], weights, biased,
                                                            layers, 0, true, both)
                                               : torch::gru(in[0], in[1], weights, biased, layers,
                                                            0, true, both, batch_first));
    if (unused < std::ssize(out)) out[unused] = out[unused].detach();
    return out;
  };
  return Case{layer, all};
}

TEST(StockKernels, LstmMatchesLibTorch) {
  EXPECT_GT(compare(50, [] { return recurrent(/*is_lstm=*/true); }, 4, testing::kUnderflow), 0.5);
}

TEST(StockKernels, GruMatchesLibTorch) {
  EXPECT_GT(compare(50, [] { return recurrent(/*is_lstm=*/false); }, 4, testing::kUnderflow), 0.5);
}

TEST(StockKernels, RecurrentLayersDropBetweenLayersOnlyInTrainingAndTheirResultsMayBeChanged) {
  torch::nn::GRU gru(torch::nn::GRUOptions(3, 8).num_layers(2).dropout(1));
  const Tensor x = torch::randn({5, 2, 3});
  const auto run = [&] {
    gru->zero_grad();
    const auto [y, h] = gru(x);
    (y.relu_().sum() + h.mul_(2).sum()).backward();
    return torch::cat({y.flatten(), gru->all_weights()[0].grad().flatten()}).detach();
  };
  for (const bool training : {true, false}) {
    gru->train(training);
    const Tensor expected = run();
    const Overrides overrides;
    EXPECT_TRUE(close(run(), expected, 1e-5));
  }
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

}  // namespace
}  // namespace tutti::ops::cpu
