// Operators on simulated devices, against the CPU.

#include <ATen/autocast_mode.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/torch.h>

#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/device/sim.h"

namespace tutti::device {
namespace {

namespace nn = torch::nn;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using torch::Tensor;

// The parameter is whether work runs late.
class SimOperators : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    sim::reset();
    sim::set_late(GetParam());
    torch::manual_seed(0);
  }
  void TearDown() override { sim::reset(); }

  const torch::Device first_ = select("sim:0").devices[0];
  const torch::Device second_ = select("sim:1").devices[0];
};

INSTANTIATE_TEST_SUITE_P(, SimOperators, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Late" : "Eager"; });

// Maps a float64 [4, 6, 8] to anything.
using Function = std::function<Tensor(const Tensor&)>;

void expect_same(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  ASSERT_EQ(actual.dtype(), expected.dtype());
  EXPECT_TRUE(torch::allclose(actual.cpu(), expected, 1e-10, 1e-10));
}

// The output and the input's gradient.
std::vector<Tensor> forward_and_backward(const Function& function, torch::Device device) {
  torch::manual_seed(1);
  const Tensor x = torch::randn({4, 6, 8}, torch::kDouble).requires_grad_();
  const Tensor y = function(x.to(device));
  EXPECT_EQ(y.device(), device);
  y.sin().sum().backward();
  return {y, x.grad()};
}

Tensor integers(const std::vector<int64_t>& values, const Tensor& beside) {
  return torch::tensor(values).to(beside.device()) + 0;
}

std::map<std::string, Function> functions() {
  using X = const Tensor&;
  return {
      {"activations",
       [](X x) {
         return torch::glu(torch::mish(torch::silu(torch::gelu(x.prelu(x[0][0][0]))))) +
                torch::log_sigmoid(x).logcumsumexp(2).slice(2, 4);
       }},
      {"attention",
       [](X x) { return torch::scaled_dot_product_attention(x, x.cos(), x, {}, 0, true); }},
      {"cat", [](X x) { return torch::cat({x, x.flip(1), torch::stack({x[0], x[2]})}); }},
      {"channels last",
       [](X x) {
         const Tensor images = x.view({2, 2, 6, 8}).contiguous(torch::MemoryFormat::ChannelsLast);
         return torch::max_pool2d(torch::conv2d(images, images.slice(3, 0, 3), {}, 1, 1), 2);
       }},
      {"complex",
       [](X x) {
         const Tensor z = torch::complex(x, x.cos());
         return torch::view_as_real(z.conj().matmul(z.mT()) * z.conj().sum()) * 1e-3;
       }},
      {"counting",
       [](X x) {
         const Tensor best = x.argmax(2).flatten();
         return x * torch::bincount(best, {}, 8) + torch::one_hot(best).sum() +
                std::get<0>(torch::_unique2(best)).sum() + best.repeat_interleave(best).sum() +
                torch::isin(best, best + 1).sum() + torch::histc(x.detach(), 8);
       }},
      {"ctc",
       [](X x) {
         const Tensor targets = integers({1, 2, 3, 3, 4, 5, 6, 7}, x);
         return torch::ctc_loss(x.transpose(0, 1).log_softmax(2), targets,
                                torch::tensor({6, 6, 5, 4}), integers({2, 2, 2, 2}, x));
       }},
      {"distances", [](X x) { return torch::cdist(x, x.cos()) + torch::pdist(x[0]).sum(); }},
      {"double backward",
       [](X x) {
         const Tensor y = torch::conv1d(x, x.slice(2, 0, 3)).tanh().sum();
         return torch::autograd::grad({y}, {x}, {}, true, true)[0];
       }},
      {"embedding", [](X x) { return torch::embedding(x[0], integers({5, 1, 1}, x)); }},
      {"embedding_bag",
       [](X x) {
         return std::get<0>(
             torch::embedding_bag(x[0], integers({5, 1, 1, 2}, x), integers({0, 3}, x), false, 1));
       }},
      {"factories",
       [](X x) {
         return x * torch::arange(8, x.options()) + torch::eye(6, 8, x.options()) +
                torch::linspace(0, 1, 8, x.options()) +
                torch::tril_indices(3, 3, 0, torch::device(x.device())).sum();
       }},
      {"fft", [](X x) { return torch::fft::irfft(torch::fft::rfft(x).square()); }},
      {"foreach", [](X x) { return torch::stack(torch::_foreach_mul(x.unbind(), 3)); }},
      {"in place on a view",
       [](X x) {
         const Tensor y = x.clone();
         y.select(1, 2).mul_(x.select(1, 3));
         return y.add_(y);
       }},
      {"index", [](X x) { return x.index({integers({3, 0}, x), torch::tensor({1, 5})}); }},
      {"index_put", [](X x) { return x.index_put({integers({3, 1}, x)}, x[0], true); }},
      {"interpolation",
       [](X x) {
         const Tensor grid = x.view({1, 4, 24, 2}).tanh();
         return torch::upsample_linear1d(x, {24}, false).sum(1) +
                torch::grid_sampler(x.unsqueeze(0), grid, 0, 0, false);
       }},
      {"linalg", [](X x) { return torch::linalg_cholesky(x.matmul(x.mT())); }},
      {"losses",
       [](X x) {
         return torch::mse_loss(x, x.cos()) +
                torch::cross_entropy_loss(x.mean(2), integers({0, 5, 2, 2}, x)) +
                torch::binary_cross_entropy(x.sigmoid(), torch::ones_like(x));
       }},
      {"mask", [](X x) { return x.index({x > 0}) + x.masked_select(x > 0); }},
      {"masked assignment", [](X x) { return x.index_put({x > 0}, x.index({x > 0}) * 2); }},
      {"normalisation",
       [](X x) {
         return torch::instance_norm(x, {}, {}, {}, {}, true, 0.1, 1e-5, false) +
                torch::rms_norm(x, {8}) + torch::_weight_norm(x, x.mean({1, 2}, true));
       }},
      {"packed sequences",
       [](X x) {
         nn::LSTM lstm(nn::LSTMOptions(8, 4).proj_size(2));
         lstm->to(x.device(), torch::kDouble);
         const auto packed =
             nn::utils::rnn::pack_padded_sequence(x, torch::tensor({2, 6, 1, 4}), true, false);
         return std::get<0>(nn::utils::rnn::pad_packed_sequence(
             std::get<0>(lstm->forward_with_packed_input(packed))));
       }},
      {"pad", [](X x) { return torch::pad(x, {2, 1}, "reflect").unfold(2, 3, 2); }},
      {"pooling",
       [](X x) { return torch::max_pool1d(x, 2) + torch::avg_pool2d(x, {1, 2}, {1, 2}); }},
      {"sampling",
       [](X x) {
         torch::manual_seed(3);
         return x.gather(2, x[0].softmax(1).multinomial(3).unsqueeze(0)) *
                torch::bernoulli(x.sigmoid().detach()).sum();
       }},
      {"scatter",
       [](X x) { return x.scatter_reduce(2, std::get<1>(x.topk(8)), x.cos(), "amax").roll(1); }},
      {"sort", [](X x) { return std::get<0>(x.sort(1)).cumsum(2).gather(2, x.argsort()); }},
      {"stft",
       [](X x) {
         const Tensor window = torch::hann_window(16, x.options());
         const Tensor z = torch::stft(x.flatten(1), 16, 4, 16, window, false, true, true);
         return torch::istft(z * z.abs(), 16, 4, 16, window);
       }},
  };
}

TEST_P(SimOperators, FunctionsMatchTheCpuForwardAndBackward) {
  for (const auto& [name, function] : functions()) {
    SCOPED_TRACE(name);
    const std::vector<Tensor> expected = forward_and_backward(function, torch::kCPU);
    const std::vector<Tensor> actual = forward_and_backward(function, second_);
    expect_same(actual[0], expected[0]);
    expect_same(actual[1], expected[1]);
  }
}

struct LayersImpl : nn::Module {
  Tensor forward(Tensor x) {
    x = group_norm(batch_norm(conv(x))).relu();
    x = deconv(x.unsqueeze(1)).squeeze(1);
    x = std::get<0>(gru(std::get<0>(lstm(layer_norm(linear(x))))));
    return encoder(x);
  }

  nn::Conv1d conv = register_module("conv", nn::Conv1d(nn::Conv1dOptions(6, 6, 3).groups(2)));
  nn::BatchNorm1d batch_norm = register_module("batch_norm", nn::BatchNorm1d(6));
  nn::GroupNorm group_norm = register_module("group_norm", nn::GroupNorm(2, 6));
  nn::ConvTranspose2d deconv = register_module("deconv", nn::ConvTranspose2d(1, 1, 3));
  nn::Linear linear = register_module("linear", nn::Linear(8, 5));
  nn::LayerNorm layer_norm =
      register_module("layer_norm", nn::LayerNorm(nn::LayerNormOptions({5})));
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(5, 3).bidirectional(true)));
  nn::GRU gru = register_module("gru", nn::GRU(nn::GRUOptions(6, 4).num_layers(2)));
  nn::TransformerEncoderLayer encoder = register_module(
      "encoder", nn::TransformerEncoderLayer(
                     nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(8).dropout(0)));
};
TORCH_MODULE(Layers);

// The weights and buffers after two steps, and then an output in inference mode.
std::vector<Tensor> train_layers(torch::Device device) {
  torch::manual_seed(2);
  Layers layers;
  layers->to(device, torch::kDouble);
  torch::optim::SGD optimizer(layers->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));
  const Tensor x = torch::randn({4, 6, 8}, torch::kDouble).to(device);
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    layers(x).sin().mean().backward();
    optimizer.step();
  }
  std::vector<Tensor> state = layers->parameters();
  for (const Tensor& buffer : layers->buffers()) state.push_back(buffer);
  layers->eval();
  const c10::InferenceMode inference;
  state.push_back(layers(x));
  return state;
}

TEST_P(SimOperators, LayersTrainAsOnTheCpu) {
  const std::vector<Tensor> expected = train_layers(torch::kCPU);
  const std::vector<Tensor> actual = train_layers(second_);
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_EQ(actual[i].device(), second_);
    expect_same(actual[i], expected[i]);
  }
}

TEST_P(SimOperators, EveryTypeComputesAndTravels) {
  for (const torch::Dtype type :
       {torch::kBool, torch::kByte, torch::kChar, torch::kShort, torch::kInt, torch::kLong,
        torch::kHalf, torch::kBFloat16, torch::kFloat, torch::kComplexFloat}) {
    SCOPED_TRACE(type);
    const Tensor x = torch::arange(6).view({2, 3}).t().to(type);
    expect_same((x.to(first_) * x.to(first_)).to(second_) * 2.5, x * x * 2.5);
  }
}

TEST_P(SimOperators, RoundingDoesNotDependOnTheCallersThreads) {
  const Tensor x = torch::randn({1 << 20}).to(first_);
  const auto reduce = [&](int threads) {
    torch::set_num_threads(threads);
    const Tensor results = torch::stack({x.sum(), x.dot(x)}).cpu();
    EXPECT_EQ(torch::get_num_threads(), threads);
    return results;
  };
  const int threads = torch::get_num_threads();
  EXPECT_TRUE(reduce(1).equal(reduce(3)));
  torch::set_num_threads(threads);
}

TEST_P(SimOperators, MixedDevicesAreRefused) {
  const Tensor x = torch::ones({2, 2}, first_);
  EXPECT_THAT([&] { x + x.to(second_); }, ThrowsMessage<c10::Error>(HasSubstr(
                                              "Expected all tensors to be on the same device, "
                                              "but found at least two devices, sim:0 and sim:1")));
  const auto refused = ThrowsMessage<c10::Error>(HasSubstr("same device"));
  EXPECT_THAT([&] { x.mm(x.cpu()); }, refused);
  EXPECT_THAT([&] { x* x.sum().to(second_); }, refused);
  EXPECT_THAT([&] { torch::cat({x, x.to(second_)}); }, refused);
  EXPECT_THAT([&] { torch::zeros({}).add_(x.sum()); }, refused);
  EXPECT_THAT([&] { nn::Conv1d(2, 2, 1)(x); }, refused);
  EXPECT_THAT([&] { x.cpu().index({torch::tensor({0}, first_)}); }, refused);
  EXPECT_THAT([&] { x.index_select(0, torch::tensor({0})); }, refused);
  EXPECT_THROW(torch::ones({1}, torch::Device(first_.type(), sim::kDeviceCount)), c10::Error);
}

TEST_P(SimOperators, CpuScalarsAreReadAtTheCall) {
  const Tensor scale = torch::full({}, 3.0);
  const Tensor y = torch::ones({2}, first_) * scale;
  scale.zero_();
  expect_same(y, torch::full({2}, 3.0));
}

TEST_P(SimOperators, ShapeErrorsAreThrownAtTheCall) {
  const Tensor x = torch::ones({2, 3}, first_);
  EXPECT_THROW(x.mm(x), c10::Error);
  EXPECT_THROW(x.copy_(torch::ones({4})), c10::Error);
}

TEST_P(SimOperators, SparseTensorsAreRefused) {
  const Tensor x = torch::ones({2, 2}, first_);
  const auto refused = ThrowsMessage<c10::Error>(HasSubstr("only dense"));
  EXPECT_THAT([&] { x.to_sparse(); }, refused);
  EXPECT_THAT([&] { x.cpu().to_sparse().to(first_); }, refused);
}

TEST_P(SimOperators, ResizingKeepsTheContentsAndSettingSharesThem) {
  const Tensor x = torch::arange(4.0, second_) + 1;
  x.resize_({100});
  expect_same(x.slice(0, 0, 4), torch::arange(4.0) + 1);

  Tensor out = torch::empty({0}, second_);
  torch::mul_out(out, x.slice(0, 0, 4), x[1]);
  const Tensor alias = torch::empty({0}, second_).set_(out);
  EXPECT_TRUE(alias.is_set_to(out));
  alias.neg_();
  expect_same(out, (torch::arange(4.0) + 1) * -2);
  EXPECT_EQ(alias.set_().numel(), 0);
  EXPECT_EQ(alias.device(), second_);
}

TEST_P(SimOperators, TensorsAreSavedAndLoaded) {
  const Tensor x = torch::randn({3, 4});
  std::stringstream file;
  torch::save((x.to(second_) * 2).t(), file);
  Tensor loaded;
  torch::load(loaded, file);
  EXPECT_EQ(loaded.device(), second_);
  expect_same(loaded, (x * 2).t());
}

TEST_P(SimOperators, ManualSeedRepeatsRandomOperators) {
  const auto draw = [](torch::Device device) {
    torch::manual_seed(5);
    return torch::dropout(torch::randn({64}, device), 0.5, true) + torch::randperm(64, device);
  };
  expect_same(draw(second_), draw(torch::kCPU));
  expect_same(draw(second_), draw(torch::kCPU));
}

TEST_P(SimOperators, GeneratorsKeepTheirOwnState) {
  at::Generator own = at::globalContext().getAcceleratorHooksInterface().getNewGenerator(1);
  EXPECT_EQ(own.device(), second_);
  own.set_current_seed(7);
  const Tensor state = own.get_state();
  const Tensor default_state = at::globalContext().defaultGenerator(second_).get_state();
  const Tensor x = torch::rand({8}, own, second_);
  EXPECT_TRUE(at::globalContext().defaultGenerator(second_).get_state().equal(default_state));
  EXPECT_FALSE(torch::rand({8}, own, second_).equal(x));
  own.set_state(state);
  EXPECT_TRUE(torch::rand({8}, own.clone(), second_).equal(x));

  EXPECT_THROW(torch::rand({8}, own, torch::kCPU), c10::Error);
  EXPECT_THROW(torch::rand({8}, at::detail::getDefaultCPUGenerator(), second_), c10::Error);
}

TEST_P(SimOperators, AutocastFollowsCudasLists) {
  const Tensor x = torch::randn({4, 4}, first_).requires_grad_();
  at::autocast::set_autocast_dtype(first_.type(), torch::kBFloat16);
  at::autocast::set_autocast_enabled(first_.type(), true);
  const Tensor product = torch::linear(x, x).relu();
  const Tensor softmax = product.softmax(1);
  const Tensor loss = torch::mse_loss(product, x);
  at::autocast::set_autocast_enabled(first_.type(), false);
  at::autocast::clear_cache();

  const Tensor half = x.cpu().to(torch::kBFloat16);
  expect_same(product, torch::linear(half, half).relu());
  EXPECT_EQ(softmax.dtype(), torch::kFloat);
  EXPECT_EQ(loss.dtype(), torch::kFloat);
  loss.backward();
  EXPECT_TRUE(x.grad().isfinite().all().item<bool>());
}

TEST_P(SimOperators, IncludedDispatchKeysSeeEachCallOnce) {
  static int calls;
  calls = 0;
  constexpr c10::DispatchKey kKey = c10::DispatchKey::DeferredInit;
  torch::Library others(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  others.fallback(torch::CppFunction::makeFallthrough());
  torch::Library counted(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  counted.impl("neg", [](c10::DispatchKeySet keys, const Tensor& x) {
    ++calls;
    return at::_ops::neg::redispatch(keys.remove(kKey), x);
  });
  const c10::impl::IncludeDispatchKeyGuard include(kKey);
  EXPECT_EQ(torch::ones({}, first_).neg().item<float>(), -1);
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tutti::device
