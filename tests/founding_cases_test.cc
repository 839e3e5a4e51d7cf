#include <torch/torch.h>

#include <thread>

#include "tutti/audio/mel_spectrogram.h"
#include "tutti/device/to_device.h"
#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/tests/support/nets.h"

// The reports from users of other libraries that Tutti was started to answer.
namespace tutti {
namespace {

using testing::close;
using testing::noise;
using torch::Tensor;
namespace nn = torch::nn;

class FoundingCase : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(FoundingCase);

struct KeywordSpotter : nn::Module {
  KeywordSpotter() {
    register_module("mel", mel);
    register_module("body", body);
  }
  Tensor forward(const Tensor& waves) {
    return body->forward((mel(waves) + 1e-6).log().unsqueeze(1));
  }

  audio::MelSpectrogram mel{audio::MelOptions{.sample_rate = 16000,
                                              .n_fft = 400,
                                              .hop_length = 160,
                                              .n_mels = 64,
                                              .center = false,
                                              .htk = true,
                                              .fmin = 125,
                                              .fmax = 7500}};
  nn::Sequential body{nn::Conv2d(1, 4, 3),      nn::BatchNorm2d(4), nn::Tanh(),
                      nn::AdaptiveAvgPool2d(2), nn::Flatten(),      nn::Linear(16, 3)};
};

TEST_P(FoundingCase, AMelLayerUnderAConvolutionalNetMatchesOneDevice) {
  const auto make = [] { return torch::manual_seed(1), std::make_shared<KeywordSpotter>(); };
  dp::DataParallel parallel(make, place(2));
  const auto reference = make();
  const auto waves = torch::randn({5, 4000});
  const auto y = parallel.forward(waves);
  const auto expected = reference->forward(waves);
  EXPECT_TRUE(close(y, expected, 1e-4));
  y.square().mean().backward();
  expected.square().mean().backward();
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference, 1e-4));
}

struct LooseKernel : nn::Module {
  explicit LooseKernel(torch::Device device)
      : kernel(torch::eye(4, torch::kDouble).mul(2).to(device)) {}
  Tensor forward(const Tensor& x) { return x.matmul(kernel); }
  Tensor kernel;
};

TEST_P(FoundingCase, ALooseTensorWorksIfTheFactoryTakesTheDevice) {
  dp::DataParallel parallel(
      [](torch::Device device) { return std::make_shared<LooseKernel>(device); }, place(2));
  const auto x = noise({3, 4});
  EXPECT_TRUE(close(parallel.forward(x), x * 2));
}

class FoundingCaseOnTwoDevices : public testing::OnDevices {};
TUTTI_ON_DEVICES(FoundingCaseOnTwoDevices, testing::Hardware::kSim, testing::Hardware::kMultiGpu);

TEST_P(FoundingCaseOnTwoDevices, OtherwiseTheErrorNamesTheReplicaBothDevicesAndTheRemedy) {
  const auto devices = place(2).devices;
  dp::DataParallel parallel([&] { return std::make_shared<LooseKernel>(devices[0]); }, place(2));
  EXPECT_THAT(testing::error_of([&] { parallel.forward(noise({3, 4})); }),
              testing::says("replica 1", devices[0].str(), devices[1].str(), "register_buffer"));
}

TEST_P(FoundingCase, OneCallMovesANestedBatch) {
  struct Batch {
    Tensor x;
    std::map<std::string, std::vector<std::optional<Tensor>>> more;
    std::string name;
  };
  const Batch batch{noise({2}).requires_grad_(), {{"a", {std::nullopt, noise({3})}}}, "name"};
  const auto moved = device::to_device(batch, place(2).devices[1]);
  EXPECT_EQ(moved.x.device(), place(2).devices[1]);
  EXPECT_EQ(moved.more.at("a")[1]->device(), place(2).devices[1]);
  EXPECT_TRUE(close(*moved.more.at("a")[1], *batch.more.at("a")[1]));
  EXPECT_FALSE(moved.more.at("a")[0]);
  EXPECT_EQ(moved.name, "name");
  moved.x.sum().backward();
  EXPECT_TRUE(close(batch.x.grad(), torch::ones_like(batch.x)));
  EXPECT_EQ(device::to_device(moved, place(2)).x.device(), first_device());
}

TEST_P(FoundingCase, NoneMovesNothing) {
  const auto none = device::select("none");
  const auto device = place(2).devices[1];
  auto reference = testing::make_kit();
  dp::DataParallel parallel(
      [&] {
        auto net = testing::make_kit();
        net->to(device);
        return net;
      },
      none);
  const auto x = noise({3, 4});
  const auto there = device::to_device(x.to(device), none);
  EXPECT_EQ(parallel.forward(there).device(), device);
  EXPECT_TRUE(close(parallel.backward(testing::plain_loss, there),
                    testing::reference_step(reference, testing::plain_loss, x)));
  EXPECT_EQ(parallel.module()->in->weight.grad().device(), device);
  EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
}

TEST(FoundingCaseOnTheHost, AutoNeedsNoLineAboutCuda) {
  dp::DataParallel parallel(testing::make_kit, device::select("auto"));
  auto reference = testing::make_kit();
  testing::expect_step_matches(parallel, reference, testing::plain_loss, noise({5, 4}));
}

TEST_P(FoundingCase, ParallelApplyTakesAnyCallableAndOneReplicaRunsInline) {
  using Input = std::pair<Tensor, std::map<std::string, int>>;
  const std::vector<Input> inputs = {{noise({2, 4}), {{"gain", 2}}},
                                     {noise({1, 4}), {{"gain", 3}}}};
  const std::vector nets = {testing::make_kit(), testing::make_kit()};
  const torch::NoGradGuard no_grad;
  const auto outputs = dp::parallel_apply(
      place(2),
      [](const auto& net, const Input& input) {
        return net->spare(input.first) * input.second.at("gain");
      },
      nets, inputs);
  EXPECT_TRUE(close(outputs[1], nets[0]->spare(inputs[1].first) * 3));
  EXPECT_FALSE(outputs[1].requires_grad());
  EXPECT_EQ(dp::parallel_apply(place(1), std::this_thread::get_id)[0], std::this_thread::get_id());
}

}  // namespace
}  // namespace tutti
