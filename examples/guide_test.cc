#include <c10/core/StreamGuard.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/torch.h>

#include <atomic>
#include <iostream>
#include <optional>
#include <string>

#include "tutti/audio/griffin_lim.h"
#include "tutti/audio/inverse_mel.h"
#include "tutti/audio/log_mel.h"
#include "tutti/audio/mel_stream.h"
#include "tutti/audio/read.h"
#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/device/to_device.h"
#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/dp/clip.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/dp/torchscript.h"
#include "tutti/dp/transfer/gather.h"
#include "tutti/dp/transfer/replicate.h"
#include "tutti/dp/transfer/scatter.h"
#include "tutti/dp/verify.h"
#include "tutti/nas/supernet.h"

// The C++ blocks of the README and of every page but tutorial.md and loops.md. docs_test.sh checks
// that each is here.

namespace {

namespace dp = tutti::dp;
using torch::Tensor;

struct NetImpl : torch::nn::Module {
  Tensor encode(const Tensor& x) { return hidden(x).tanh(); }
  Tensor forward(const Tensor& x) { return head(encode(x)) / temperature; }

  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(8, 8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 1));
  double temperature = 1;
};
TORCH_MODULE(Net);

dp::Loss loss_fn(Net& net, Tensor x, Tensor y) {
  return {.sum = (net->forward(x) - y).square().sum(), .count = y.size(0)};
}

class Guide : public ::testing::Test {
 protected:
  // The mean loss of the master, unwrapped.
  Tensor expected(dp::DataParallel<Net>& wrapper) const {
    return (wrapper.module()->forward(x) - y).square().mean();
  }

  const Tensor x = torch::randn({10, 8});
  const Tensor y = torch::randn({10, 1});
  dp::DataParallel<Net> parallel{[] { return Net(); }, tutti::device::select("3xcpu")};
};

TEST_F(Guide, TrainingThroughForward) {
  dp::DataParallel parallel([] { return Net(); });  // was: Net net;
  torch::optim::AdamW optimizer(parallel.module()->parameters(), 1e-3);

  optimizer.zero_grad();
  torch::Tensor output = parallel.forward(x);  // was: net->forward(x)
  torch::Tensor loss = torch::mse_loss(output, y.to(output.device()));
  loss.backward();
  optimizer.step();

  parallel.module()->to(torch::kCPU);
  EXPECT_LT(expected(parallel).item<float>(), loss.item<float>());
}

TEST_F(Guide, TrainingWithBackward) {
  torch::Tensor loss = parallel.backward(
      [](Net& net, torch::Tensor x, torch::Tensor y) {
        return dp::Loss{.sum = (net->forward(x) - y).square().sum(), .count = y.numel()};
      },
      x, y);

  EXPECT_TRUE(loss.allclose(expected(parallel)));
}

TEST_F(Guide, ForwardAndApply) {
  Tensor prediction = parallel.forward(x);
  auto [codes, norms] = parallel.apply(
      [](Net& net, Tensor x) {
        Tensor codes = net->encode(x);
        return std::pair(codes, codes.norm(2, 1));
      },
      x);

  EXPECT_TRUE(prediction.allclose(parallel.module()->forward(x), 1e-4, 1e-6));
  EXPECT_TRUE(norms.allclose(codes.norm(2, 1)));
}

TEST_F(Guide, Accumulation) {
  const std::vector batches = {std::pair(x.slice(0, 0, 7), y.slice(0, 0, 7)),
                               std::pair(x.slice(0, 7), y.slice(0, 7))};

  auto window = parallel.accumulate();
  for (const auto& [inputs, targets] : batches) window.backward(loss_fn, inputs, targets);
  Tensor loss = window.finish();

  EXPECT_TRUE(loss.allclose(expected(parallel)));
}

TEST_F(Guide, Holds) {
  const std::vector batches = {std::pair(x, y)};
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.01);
  const Tensor before = expected(parallel);

  optimizer.zero_grad();
  {
    const auto held = parallel.hold_weights();
    auto window = parallel.accumulate();
    for (const auto& [inputs, targets] : batches) window.backward(loss_fn, inputs, targets);
    window.finish();
  }
  optimizer.step();

  const auto frozen = parallel.module()->hidden->parameters();
  for (const Tensor& weight : frozen) weight.requires_grad_(false);
  const auto held = parallel.hold_weights(frozen);

  EXPECT_LT(parallel.backward(loss_fn, x, y).item<double>(), before.item<double>());
}

TEST_F(Guide, ShardedGradients) {
  const std::vector batches(3, std::pair(x, y));
  torch::manual_seed(1);
  const auto before = dp::DataParallel([] { return Net(); }).evaluate(loss_fn, x, y).item<double>();
  torch::manual_seed(1);

  dp::DataParallel parallel([] { return Net(); }, tutti::device::select("auto"),
                            {.shard_gradients = true});
  dp::ShardedOptimizer optimizer(parallel, [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::AdamW>(share, 1e-3);
  });
  const auto held = parallel.hold_weights();
  for (const auto& [inputs, targets] : batches) {
    optimizer.zero_grad();
    parallel.backward(loss_fn, inputs, targets);
    dp::clip_grad_norm(parallel.module()->parameters(), 1.0);
    optimizer.step();
  }

  EXPECT_LT(parallel.evaluate(loss_fn, x, y).item<double>(), before);
}

TEST_F(Guide, Markers) {
  const Tensor lengths = torch::randint(1, 9, {10});
  const Tensor mixing = torch::randn({8, 8});

  Tensor trimmed = parallel.apply(
      [](Net& net, Tensor x, Tensor lengths, Tensor mixing) {
        const auto longest = lengths.max().item<int64_t>();
        return dp::padded(net->encode(x.matmul(mixing)).narrow(1, 0, longest), 0);
      },
      x, dp::host(lengths), dp::shared(mixing));

  EXPECT_EQ(trimmed.size(1), lengths.max().item<int64_t>());
}

TEST_F(Guide, SplitsAndPlainMembers) {
  const std::vector<double> lengths = {9, 1, 1, 1, 1, 1, 1, 1, 1, 1};

  parallel.for_each_replica([](Net& net) { net->temperature = 0.5; });

  Tensor loss = parallel.backward(dp::Split::by_cost(lengths), loss_fn, x, y);

  EXPECT_TRUE(loss.allclose(expected(parallel)));
}

TEST_F(Guide, ShardedOptimizer) {
  dp::ShardedOptimizer optimizer(parallel, [](const std::vector<Tensor>& share) {
    return std::make_unique<torch::optim::AdamW>(share, 1e-3);
  });
  optimizer.zero_grad();
  Tensor loss = parallel.backward(loss_fn, x, y);
  dp::clip_grad_norm(parallel.module()->parameters(), 1.0);
  optimizer.step();

  EXPECT_LT(expected(parallel).item<float>(), loss.item<float>());
}

TEST_F(Guide, ShardedOptimizerWithGroups) {
  dp::ShardedOptimizer optimizer(parallel, [&](const std::vector<Tensor>& /*share*/) {
    using torch::optim::AdamWOptions;
    std::vector<torch::optim::OptimizerParamGroup> groups;
    groups.emplace_back(parallel.module()->hidden->parameters(),
                        std::make_unique<AdamWOptions>(1e-4));
    groups.emplace_back(parallel.module()->head->parameters(),
                        std::make_unique<AdamWOptions>(1e-2));
    return std::make_unique<torch::optim::AdamW>(groups);
  });

  dp::ShardedOptimizer head_optimizer(parallel, parallel.module()->head->parameters(),
                                      [](const std::vector<Tensor>& share) {
                                        return std::make_unique<torch::optim::SGD>(share, 0.1);
                                      });

  torch::optim::StepLR scheduler(optimizer, 10, 0.5);
  static_cast<torch::optim::AdamWOptions&>(optimizer.param_groups()[1].options()).weight_decay(0);

  const dp::ProcessGroup group;
  const std::string path = ::testing::TempDir() + "optimizer.pt";
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  if (group.rank() == 0) archive.save_to(path);
  group.barrier();

  torch::load(optimizer, path);

  Tensor loss = parallel.backward(loss_fn, x, y);
  optimizer.step();
  scheduler.step();
  EXPECT_LT(expected(parallel).item<float>(), loss.item<float>());
  EXPECT_EQ(optimizer.param_groups()[1].options().get_lr(), 1e-2);
  EXPECT_EQ(head_optimizer.shards().size(), 2);
}

TEST_F(Guide, Verify) {
  dp::Report report = dp::verify(parallel, loss_fn, x, y);
  if (!report) std::cerr << report << '\n';

  EXPECT_TRUE(report);
}

TEST_F(Guide, TorchScript) {
  const std::string path = ::testing::TempDir() + "model.pt";
  torch::jit::Module model("Model");
  model.define("def forward(self, x):\n  return x * 2\n");
  model.save(path);

  dp::DataParallel scripted([&] { return torch::jit::load(path); }, tutti::device::select("auto"));
  Tensor output = scripted.forward(x).toTensor();

  EXPECT_TRUE(output.cpu().equal(x * 2));
}

TEST_F(Guide, TheParts) {
  const auto placement = tutti::device::select("2xcpu");
  auto replicas = dp::replicate([] { return Net(); }, placement);
  dp::Workers workers(placement);

  replicas.refresh();
  auto outputs = dp::parallel_apply(
      workers, [](Net& net, Tensor x) { return net->encode(x); }, replicas,
      dp::scatter(x, placement));
  Tensor codes = dp::gather(outputs, placement.devices[0]);

  EXPECT_TRUE(codes.allclose(replicas[0]->encode(x), 1e-4, 1e-6));
}

TEST_F(Guide, TheSameBatchOnAllRanks) {
  const auto group = dp::ProcessGroup::from_environment();
  dp::DataParallel parallel([] { return Net(); }, tutti::device::select("auto"),
                            {.group = group, .same_batch_on_all_ranks = true});

  torch::optim::AdamW optimizer(parallel.module()->parameters(), 1e-3);
  Tensor prediction = parallel.forward(x);
  Tensor loss = torch::mse_loss(prediction, y.to(prediction.device()));
  loss.backward();
  optimizer.step();

  parallel.module()->to(torch::kCPU);
  EXPECT_LT(expected(parallel).item<float>(), loss.item<float>());
}

TEST_F(Guide, SearchesOverReplicas) {
  namespace nas = tutti::nas;
  const nas::SearchSpace space{.nodes = 1};
  const nas::SupernetOptions options{.space = space, .shape = {.channels = 2, .cells = 3}};
  const torch::Tensor images = torch::randn({5, 3, 8, 8});
  dp::DataParallel parallel([&] { return nas::Supernet(options); }, tutti::device::select("auto"));

  // A rollout batch of 4: image i uses architecture i mod 4, on any number of replicas.
  const torch::Tensor logits = torch::randn({2, space.edges(), 4, 8}, torch::requires_grad());
  const nas::Architecture architecture{{logits[0].softmax(-1)}, {logits[1].softmax(-1)}};
  torch::Tensor y =
      parallel.forward(images, dp::shared(architecture), torch::arange(images.size(0)),
                       /*detach_arch=*/false);

  // A discrete candidate runs only its own operations.
  const nas::Genotype genotype = nas::derive(space, architecture);
  torch::Tensor z = parallel.forward(images, dp::shared(genotype));
  y.square().sum().backward();
  EXPECT_TRUE(logits.grad().any().item<bool>());
  EXPECT_EQ(z.sizes(), y.sizes());
}

TEST_F(Guide, ChoosesDevicesAndMovesAStruct) {
  tutti::device::Placement placement = tutti::device::select("auto");
  std::cerr << placement.reason << '\n';  // placement.devices has one entry for each replica

  struct Batch {
    torch::Tensor x;
    std::optional<torch::Tensor> mask;
    std::string name;
  };
  const Batch batch{.x = x, .mask = std::nullopt, .name = "first"};
  Batch moved = tutti::device::to_device(batch, placement.devices[0]);

  EXPECT_EQ(moved.x.device(), placement.devices[0]);
}

// The rest is compiled but not run. Simulated devices must be chosen before any other use of
// LibTorch's devices, and the audio blocks need a recording. Their packages test both.

namespace audio = tutti::audio;
namespace sim = tutti::device::sim;

[[maybe_unused]] void mix_simulated_devices(Net& model, const Tensor& x) {
  auto devices = tutti::device::select("sim:0,sim:1").devices;
  model->to(devices[0]);
  model->forward(x.to(devices[1]));
  // Expected all tensors to be on the same device, but found at least two devices, sim:0 and sim:1
}

[[maybe_unused]] void miss_a_wait(torch::Device device) {
  sim::set_late(true);
  c10::Stream side = sim::new_stream(device);
  torch::Tensor y;
  {
    c10::StreamGuard guard(side);
    y = torch::ones({4}, device) * 2;
  }
  y.sum().item<float>();  // NaN: nothing made the current stream wait for `side`
}

[[maybe_unused]] void compute_features() {
  audio::Audio clip = audio::read("memo.m4a", {.sample_rate = 16000});
  audio::LogMel log_mel(audio::LogMelOptions{
      .mel = {.sample_rate = 16000, .n_fft = 400, .hop_length = 160, .n_mels = 80},
      .normalize = true});
  auto [features, frame_counts] = log_mel->forward(clip.samples);  // [1, 80, frames], [1]
}

[[maybe_unused]] audio::LogMelOptions parakeet_front_end() {
  return audio::LogMelOptions{.mel = {.sample_rate = 16000,
                                      .n_fft = 512,
                                      .hop_length = 160,
                                      .n_mels = 80,
                                      .win_length = 400,
                                      .pad_mode = audio::PadMode::kZeros,
                                      .symmetric_window = true,
                                      .preemphasis = 0.97,
                                      .drop_last_frame = true},
                              .normalize = true};
}

[[maybe_unused]] void restore_waves(const Tensor& waves, const Tensor& lengths) {
  const audio::MelOptions options{
      .sample_rate = 16000, .n_fft = 400, .hop_length = 160, .n_mels = 80};
  audio::InverseMel inverse_mel(audio::InverseMelOptions{.mel = options});
  audio::GriffinLim griffin_lim(audio::GriffinLimOptions{.n_fft = 400, .hop_length = 160});
  torch::Tensor mel = audio::MelSpectrogram(options)->forward(waves, lengths);
  torch::Tensor restored =
      griffin_lim->forward(inverse_mel->forward(mel, lengths), lengths, waves.size(-1));
}

[[maybe_unused]] void stream_features(const audio::MelSpectrogram& mel,
                                      const std::atomic<bool>& recording, Tensor (*next_chunk)(),
                                      void (*consume)(const Tensor&)) {
  audio::MelStream stream(mel);
  while (recording) consume(stream.push(next_chunk()));  // [B, n_mels, new frames]
  consume(stream.finish());
}

}  // namespace
