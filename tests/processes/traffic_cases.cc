#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/processes/fixture.h"

// The traffic among ranks in docs/performance.md, which these tests print. M is the model's size.
namespace tutti::dp {
namespace {

// By the kernel's count, on this process's own sockets.
int64_t bytes_received() {
  int64_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    tcp_info info{};
    socklen_t size = sizeof(info);
    if (getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
      bytes += static_cast<int64_t>(info.tcpi_bytes_received);
  }
  return bytes;
}

class TrafficRanks : public Ranks {
 protected:
  using Stack = torch::nn::Sequential;

  static constexpr int64_t kShards = 8;
  static constexpr int64_t kWidth = 256;

  DataParallel<Stack> with_shards(Options options) const {
    options.group = group();
    options.shards = kShards;
    const auto make = [] {
      Stack net(torch::nn::BatchNorm1d{kWidth});
      for (int i = 0; i < 32; ++i) net->push_back(torch::nn::Linear(kWidth, kWidth));
      return net;
    };
    return DataParallel(make, placement_, options);
  }

  static Loss output_squares(Stack& net, const at::Tensor& x) {
    return testing::squares(net->forward(x));
  }

  static void expect_traffic_of_an_all_reduce(const Stack& net, torch::optim::Optimizer& optimizer,
                                              const std::function<void()>& differentiate) {
    const auto step = [&] {
      optimizer.zero_grad();
      differentiate();
      optimizer.step();
    };
    step();
    // No rank starts a step before all have read their counts.
    const int64_t before = bytes_received();
    group().barrier();
    constexpr int kSteps = 3;
    for (int i = 0; i < kSteps; ++i) step();
    group().barrier();

    double bytes = 0;
    for (const std::string& each : group().all_gather(std::to_string(bytes_received() - before)))
      bytes += std::stod(each);
    size_t model_bytes = 0;
    for (const at::Tensor& weight : net->parameters()) model_bytes += weight.nbytes();
    const double traffic = bytes / kSteps / static_cast<double>(model_bytes);
    if (group().rank() == 0)
      std::cout << "On " << group().size() << " ranks: traffic " << traffic << " M\n";
    const std::map<int, double> limits = {{4, 6.6}, {8, 15.5}};
    EXPECT_LE(traffic, limits.at(group().size()));
    // No sum reaches all ranks with less, so a lower count has missed some bytes.
    EXPECT_GE(traffic, 2 * (group().size() - 1));
  }

  const at::Tensor x_ = torch::ones({2 * kShards, kWidth}).cumsum(0);
  const at::Tensor own_ = x_.slice(0, 0, x_.size(0) / group().size());
};

TEST_F(TrafficRanks, AStepWithShardsMovesWhatAnAllReduceDoes) {
  auto parallel = with_shards({});
  torch::optim::SGD optimizer(parallel.module()->parameters(), 1e-3);
  expect_traffic_of_an_all_reduce(parallel.module(), optimizer,
                                  [&] { parallel.backward(output_squares, own_); });
}

TEST_F(TrafficRanks, SoDoesOneWithShardedGradients) {
  auto parallel = with_shards({.shard_gradients = true});
  ShardedOptimizer optimizer(parallel, [](const std::vector<at::Tensor>& share) {
    return std::make_unique<torch::optim::SGD>(share, 1e-3);
  });
  expect_traffic_of_an_all_reduce(parallel.module(), optimizer,
                                  [&] { parallel.backward(output_squares, own_); });
}

TEST_F(TrafficRanks, SoDoesOneThroughForward) {
  auto parallel = with_shards({.same_batch_on_all_ranks = true});
  torch::optim::SGD optimizer(parallel.module()->parameters(), 1e-3);
  expect_traffic_of_an_all_reduce(parallel.module(), optimizer,
                                  [&] { parallel.forward(x_).square().mean().backward(); });
}

}  // namespace
}  // namespace tutti::dp
