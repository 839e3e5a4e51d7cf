#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <atomic>
#include <random>
#include <sstream>
#include <thread>

#include "tutti/tests/support/nets.h"

namespace tutti::dp {
namespace {

using testing::close;
using testing::error_of;
using testing::expect_step_matches;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::plain_loss;
using testing::says;
using torch::Tensor;

class Replication : public testing::OnDevices {
 protected:
  Net reference_ = make_kit();
};
TUTTI_ON_ALL_DEVICES(Replication);

TEST_P(Replication, TheFactoryRunsOnceForEachReplicaAndSpare) {
  std::vector<torch::Device> built;
  DataParallel parallel([&](torch::Device device) { return built.push_back(device), make_kit(); },
                        place(3));
  for (int step = 0; step < 3; ++step)
    expect_step_matches(parallel, reference_, plain_loss, noise({4, 4}));
  auto expected = place(3).devices;
  expected.insert(expected.end(), 2, first_device());
  EXPECT_EQ(built, expected);
}

TEST_P(Replication, ReplicasFollowEveryKindOfChangeToTheMaster) {
  DataParallel parallel(make_kit, place(3));
  std::stringstream checkpoint;
  torch::save(make_kit(), checkpoint);
  const std::vector<std::function<void(Net&)>> changes = {
      [](Net& net) { torch::optim::SGD(net->parameters(), 0.1).step(); },
      [](Net& net) { net->in->weight.data().mul_(2); },
      [](Net& net) { net->out->bias.set_data(net->out->bias.detach() + 1); },
      [](Net& net) { net->norm->running_mean.add_(1); },
      [](Net& net) { net->norm->eval(); },
      [](Net& net) { net->in->weight.requires_grad_(false); },
      [](Net& net) { net->in->weight.requires_grad_(true); },
      [](Net& net) { net->train(); },
      [&](Net& net) { net->zero_grad(), checkpoint.seekg(0), torch::load(net, checkpoint); },
  };
  for (const auto& change : changes) {
    expect_step_matches(parallel, reference_, testing::normalized_loss, noise({6, 4}));
    change(parallel.module());
    change(reference_);
  }
  expect_step_matches(parallel, reference_, testing::normalized_loss, noise({6, 4}));
  parallel.module()->to(torch::kFloat);
  reference_->to(torch::kFloat);
  const auto x = torch::randn({6, 4});
  EXPECT_TRUE(close(parallel.forward(x), reference_->forward(x), 1e-5));
}

TEST_P(Replication, ReplicasFollowTheMasterUnderAutocast) {
  DataParallel parallel([] { return torch::nn::Linear(4, 3); }, place(3));
  const auto type = first_device().type();
  const auto x = torch::ones({3, 4});
  at::autocast::set_autocast_enabled(type, true);
  parallel.forward(x);
  parallel.module()->weight.data().fill_(2);
  parallel.module()->bias.data().fill_(1);
  const auto y = parallel.forward(x);
  at::autocast::set_autocast_enabled(type, false);
  EXPECT_TRUE(close(y, torch::full({3, 3}, 9, at::autocast::get_autocast_dtype(type))));
}

TEST_P(Replication, TrainingGoesOnAfterInferenceMode) {
  DataParallel parallel(make_kit, place(3));
  {
    const c10::InferenceMode inference;
    const auto x = noise({5, 4});
    EXPECT_TRUE(close(parallel.forward(x), reference_->forward(x)));
  }
  expect_step_matches(parallel, reference_, testing::normalized_loss, noise({6, 4}));
}

TEST_P(Replication, BuffersStartAsTheMastersAndKeepTheFirstShardsWrites) {
  for (const bool in_place : {true, false}) {
    DataParallel parallel(make_kit, place(3));
    const auto remember = [&](Net& net, const Tensor& x) {
      const auto seen = net->state.expand_as(x).clone();
      in_place ? void(net->state.add_(x[0])) : net->state.set_data(net->state + x[0]);
      return seen;
    };
    const auto x = noise({3, 4});
    parallel.apply(remember, x);
    EXPECT_TRUE(close(parallel.apply(Split::sizes({0, 2, 1}), remember, x), x[0].expand_as(x)));
    EXPECT_TRUE(close(parallel.module()->state, x[0] * 2));
  }
}

TEST_P(Replication, ReassigningABuffersMemberIsAnError) {
  DataParallel parallel(make_kit, place(2));
  const auto count = [](Net& net, const Tensor&) { net->state = net->state + 1; };
  EXPECT_THAT(error_of([&] {
                for (int call = 0; call < 2; ++call) parallel.apply(count, noise({2}));
              }),
              says("'state' was reassigned", "copy_()"));
}

struct WithLambda : testing::Kit {
  WithLambda() = default;
  WithLambda(const WithLambda&) = delete;
  WithLambda& operator=(const WithLambda&) = delete;

  std::function<Tensor(const Tensor&)> head = [this](const Tensor& x) { return spare(x); };
  Tensor loose = noise({3});
};

TEST_P(Replication, StoredLambdasAndPlainMembersBelongToTheirReplica) {
  DataParallel parallel([] { return std::make_shared<WithLambda>(); }, place(3));
  const auto before = parallel.module()->spare->weight.detach().clone();
  parallel.for_each_replica([](auto& net) {
    net->temperature = 4;
    net->spare->weight.data().mul_(2);
  });
  auto& master = *parallel.module();
  EXPECT_TRUE(close(master.spare->weight, before * 2));
  const auto x = noise({5, 4}).to(first_device());
  const auto y = parallel.apply(
      [](auto& net, const Tensor& own) {
        return net->head(own) / net->temperature + net->loose.to(own.device());
      },
      x);
  EXPECT_TRUE(close(y, master.head(x) / 4 + master.loose.to(x.device())));
}

TEST_P(Replication, ChangingOnlyTheMastersStructureIsAnError) {
  DataParallel parallel(make_kit, place(2));
  const auto extend = [](Net& net) {
    net->register_parameter("gain", torch::ones({1}, torch::kDouble));
  };
  parallel.for_each_replica(extend);
  extend(reference_);
  const auto step = [](Net& net, const Tensor& x) {
    return plain_loss(net, x * net->named_parameters()["gain"]);
  };
  expect_step_matches(parallel, reference_, step, noise({4, 4}));
  parallel.module()->register_buffer("late", torch::ones({1}));
  EXPECT_THAT(error_of([&] { parallel.forward(noise({4, 4})); }),
              says("'late'", "for_each_replica"));
}

TEST_P(Replication, WrappedAndBareCheckpointsAreInterchangeable) {
  DataParallel parallel(make_kit, place(2));
  parallel.backward(testing::normalized_loss, noise({6, 4}));
  torch::optim::SGD(parallel.module()->parameters(), 0.1).step();
  std::stringstream checkpoint;
  torch::save(parallel.module(), checkpoint);
  torch::load(reference_, checkpoint, torch::kCPU);
  EXPECT_TRUE(testing::same_parameters(*parallel.module(), *reference_, 0));
  EXPECT_TRUE(testing::same_buffers(*parallel.module(), *reference_, 0));
}

TEST_P(Replication, AnLstmTrainsAndInfersWithoutWarnings) {
  const auto make = [] {
    torch::manual_seed(1);
    torch::nn::LSTM lstm(torch::nn::LSTMOptions(4, 5).num_layers(2).batch_first(true));
    lstm->to(torch::kDouble);
    return lstm;
  };
  auto reference = make();
  const auto output = [](torch::nn::LSTM& net, const Tensor& x) {
    return std::get<0>(net->forward(x));
  };
  const auto x = noise({5, 3, 4});
  const auto warnings = testing::warnings_of([&] {
    DataParallel parallel(make, place(3));
    for (int step = 0; step < 2; ++step) {
      parallel.backward(
          [&](auto& net, const Tensor& own) { return testing::squares(output(net, own)); }, x);
      testing::squares(output(reference, x)).mean().backward();
      for (auto* net : {&parallel.module(), &reference})
        torch::optim::SGD((*net)->parameters(), 0.1).step();
    }
    parallel.module()->eval();
    const torch::NoGradGuard no_grad;
    EXPECT_TRUE(close(parallel.apply(output, x), output(reference, x)));
  });
  EXPECT_EQ(warnings, "");
}

TEST_P(Replication, TheCpuAndADeviceMayMixInEitherOrder) {
  for (const int host : {0, 1}) {
    auto placement = place(3);
    placement.devices[host] = torch::kCPU;
    DataParallel parallel(make_kit, placement, {.bucket_bytes = 100});
    auto reference = make_kit();
    const auto x = noise({7, 4});
    expect_step_matches(parallel, reference, testing::normalized_loss, x);
    parallel.apply(testing::normalized_loss, x).backward();
    testing::reference_step(reference, testing::normalized_loss, x);
    EXPECT_TRUE(testing::same_gradients(*parallel.module(), *reference));
  }
}

TEST_P(Replication, ASeededRunWithDropoutRepeatsBitForBit) {
  const auto run = [] {
    torch::manual_seed(7);
    DataParallel parallel(make_kit, place(4), {.bucket_bytes = 100});
    for (int step = 0; step < 5; ++step) {
      parallel.backward(
          [](Net& net, const Tensor& x) {
            std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % 2000));
            return testing::normalized_loss(net, torch::dropout(x, 0.3, true));
          },
          noise({9, 4}));
      parallel.apply(plain_loss, noise({9, 4})).backward();
    }
    return parallel.module();
  };
  EXPECT_TRUE(testing::same_gradients(*run(), *run(), 0));
}

TEST(ReplicationOnTheHost, AMemberThatViewsAParameterFollowsTheMaster) {
  struct Tied : testing::Kit {
    Tensor transposed = in->weight.detach().t();
  };
  DataParallel parallel([] { return std::make_shared<Tied>(); }, device::select("2xcpu"));
  parallel.for_each_replica([](auto&) {});
  parallel.module()->in->weight.data().add_(1);
  const auto x = noise({4, 4});
  EXPECT_TRUE(close(
      parallel.apply([](auto& net, const Tensor& own) { return own.matmul(net->transposed); }, x),
      x.matmul(parallel.module()->transposed)));
}

TEST(Options, ImpossibleValuesAreNamed) {
  const auto cpu = device::select("cpu");
  EXPECT_THAT(error_of([&] { DataParallel(make_kit, cpu, {.micro_batch_rows = -1}); }),
              says("micro_batch_rows", "-1"));
  EXPECT_THAT(error_of([&] { DataParallel(make_kit, cpu, {.bucket_bytes = 0}); }),
              says("bucket_bytes", "0"));
}

TEST(AutomaticPlacement, DividesOnlyABatchThatIsWorthIt) {
  device::Placement machine = device::select("4xcpu");
  const auto shards_of = [&](int64_t width, const torch::Tensor& x, const Split& split = {}) {
    DataParallel parallel([&] { return torch::nn::Linear(8, width); }, machine,
                          {.self_check = false});
    std::atomic<int> shards = 0;
    const auto y = parallel.apply(
        split,
        [&](torch::nn::Linear& net, const torch::Tensor& rows) {
          ++shards;
          return net(rows).sum(-1);
        },
        x);
    EXPECT_TRUE(testing::close(y, parallel.module()(x).sum(-1), 1e-6));
    return shards.load();
  };
  EXPECT_EQ(shards_of(8, torch::randn({64, 8})), 4);
  machine.whole_machine = true;
  // Too little work, and too few rows for the weights.
  EXPECT_EQ(shards_of(8, torch::randn({4096, 8})), 1);
  EXPECT_EQ(shards_of(1 << 15, torch::randn({64, 8})), 1);
  EXPECT_EQ(shards_of(2048, torch::randn({1024, 8})), 2);
  EXPECT_EQ(shards_of(2048, torch::randn({8, 256, 8})), 4);
  EXPECT_EQ(shards_of(8, torch::randn({4, 8}), Split::sizes({1, 1, 0, 2})), 3);
}

}  // namespace
}  // namespace tutti::dp
