#include <torch/library.h>
#include <torch/torch.h>

#include <atomic>
#include <tuple>
#include <vector>

#include "tutti/dp/checkpoint.h"
#include "tutti/tests/support/nets.h"

// Dropout between the layers of an LSTM, GRU or RNN, which cuDNN draws in a way of its own.
namespace tutti::dp {
namespace {

using testing::close;
using testing::noise;
using torch::Tensor;
namespace nn = torch::nn;

class RecurrentDropout : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(RecurrentDropout);

nn::GRU make_gru() {
  nn::GRU gru(nn::GRUOptions(4, 16).num_layers(2).dropout(0.5).batch_first(true));
  gru->to(torch::kDouble);
  return gru;
}

Tensor run_gru(nn::GRU& gru, const Tensor& x) { return std::get<0>(gru(x)); }

void expect_masks_of_their_own(const device::Placement& placement) {
  DataParallel parallel(make_gru, placement);
  const auto x = noise({1, 5, 4}).repeat({2, 1, 1});
  torch::manual_seed(1);
  const auto first = parallel.apply(run_gru, x);
  EXPECT_FALSE(close(first[0], first[1]));
  EXPECT_FALSE(close(parallel.apply(run_gru, x), first));
  torch::manual_seed(1);
  EXPECT_TRUE(close(parallel.apply(run_gru, x), first));
}

// Within one run, the gradient must be that of the masks which made the output.
void expect_checkpoint_repeats_masks(const device::Placement& placement) {
  DataParallel parallel(make_gru, placement);
  const auto x = noise({2, 5, 4}).requires_grad_();
  const auto loss = [&](const Tensor& input) {
    torch::manual_seed(1);
    return parallel.backward(
        [](nn::GRU& gru, const Tensor& own) {
          return testing::squares(
              checkpoint([&](const Tensor& h) { return run_gru(gru, h); }, own));
        },
        input);
  };
  loss(x);
  const auto step = 1e-5 * noise(x.sizes());
  const auto change = (loss(x.detach() + step) - loss(x.detach() - step)) / 2;
  EXPECT_TRUE(close(change, (x.grad() * step).sum(), 1e-12));
}

TEST_P(RecurrentDropout, ReplicasDrawDifferentMasksThatASeedRepeats) {
  expect_masks_of_their_own(place(2));
}

TEST_P(RecurrentDropout, ACheckpointRepeatsTheMasks) {
  for (const int replicas : {1, 2}) expect_checkpoint_repeats_masks(place(replicas));
}

// Simulated devices have no cuDNN, so there LibTorch's own layers draw the same masks as ours.
class RecurrentLayers : public testing::OnDevices {
 protected:
  template <class Layer, class Run>
  static void expect_as_stock(Layer layer, const Run& run) {
    layer->to(first_device(), torch::kDouble);
    const auto x = noise({3, 3, 4}).to(first_device()).requires_grad_();
    const auto outcome = [&](const auto& call) {
      torch::manual_seed(1);
      const Tensor y = call();
      auto inputs = layer->parameters();
      inputs.push_back(x);
      return joined({y, joined(torch::autograd::grad({y.sin().sum()}, inputs))});
    };
    const auto block = [&](const Tensor& h) { return run(layer, h); };
    EXPECT_TRUE(
        close(outcome([&] { return checkpoint(block, x); }), outcome([&] { return block(x); })));
  }

  static Tensor joined(std::vector<Tensor> tensors) {
    for (auto& tensor : tensors) tensor = tensor.flatten();
    return torch::cat(tensors);
  }
};
TUTTI_ON_DEVICES(RecurrentLayers, testing::Hardware::kSim);

TEST_P(RecurrentLayers, RunOneByOneTheyGiveTheStockResultsAndGradients) {
  const auto pack = [](const Tensor& x) {
    return nn::utils::rnn::pack_padded_sequence(x, torch::tensor({3, 2, 1}));
  };
  for (const bool variant : {false, true}) {
    SCOPED_TRACE(variant);
    const int layers = variant ? 3 : 2;
    const auto shaped = [&](auto options) {
      options.num_layers(layers).dropout(0.3).bidirectional(variant);
      return options.bias(!variant).batch_first(variant);
    };
    const auto state = noise({variant ? 6 : 2, 3, 5}).to(first_device());
    const auto one_state = [&](auto& layer, const Tensor& x) {
      const auto [y, h] = layer->forward(x, state);
      const auto [packed, last] = layer->forward_with_packed_input(pack(x), state);
      return joined({y, h, packed.data(), last});
    };
    expect_as_stock(nn::GRU(shaped(nn::GRUOptions(4, 5))), one_state);
    expect_as_stock(nn::RNN(shaped(nn::RNNOptions(4, 5))), one_state);
    expect_as_stock(nn::RNN(shaped(nn::RNNOptions(4, 5).nonlinearity(torch::kReLU))), one_state);

    const std::tuple states(state.narrow(2, 0, variant ? 2 : 5).cos(), state);
    expect_as_stock(nn::LSTM(shaped(nn::LSTMOptions(4, 5).proj_size(variant ? 2 : 0))),
                    [&](nn::LSTM& layer, const Tensor& x) {
                      const auto [y, end] = layer->forward(x, states);
                      const auto [packed, last] = layer->forward_with_packed_input(pack(x), states);
                      return joined({y, std::get<0>(end), std::get<1>(end), packed.data(),
                                     std::get<0>(last), std::get<1>(last)});
                    });
  }
}

std::atomic<int> fused_dropouts = 0;

// Like cuDNN's, it ignores the generators, and warns if it is given part of a stack's weights.
std::tuple<Tensor, Tensor> fused_gru(const Tensor& input, const Tensor& state,
                                     at::TensorList weights, bool biases, int64_t layers,
                                     double dropout, bool train, bool both_ways, bool batch_first) {
  if (train && dropout > 0) ++fused_dropouts;
  if (layers == 1) {
    TORCH_WARN("RNN module weights are not part of single contiguous chunk");
  }
  TORCH_WARN("a fused GRU ran");
  return at::native::gru(input, state, weights, biases, layers, 0, train, both_ways, batch_first);
}

TEST_P(RecurrentLayers, OnlyALoneReplicaLeavesDropoutToAFusedKernel) {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::AutogradPrivateUse1,
                         __FILE__, __LINE__);
  library.impl("gru.input", &fused_gru);
  fused_dropouts = 0;
  const auto warnings = testing::warnings_of([] {
    expect_masks_of_their_own(place(2));
    expect_checkpoint_repeats_masks(place(1));
  });
  EXPECT_EQ(fused_dropouts, 0);
  EXPECT_THAT(warnings, testing::says("a fused GRU ran"));
  EXPECT_THAT(warnings, ::testing::Not(testing::says("contiguous chunk")));

  DataParallel(make_gru, place(1)).apply(run_gru, noise({2, 5, 4}));
  EXPECT_EQ(fused_dropouts, 1);
}

}  // namespace
}  // namespace tutti::dp
