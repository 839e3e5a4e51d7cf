#include <c10/core/CPUAllocator.h>
#include <torch/torch.h>

#include <algorithm>
#include <iostream>

#include "tutti/device/sim.h"
#include "tutti/dp/clip.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/support/nets.h"

// The counts of docs/performance.md, which these tests print. M is the model's size.
namespace tutti::dp {
namespace {

using torch::Tensor;
using torch::nn::Sequential;
namespace sim = device::sim;

constexpr int64_t kWidth = 64;
constexpr int64_t kModelBytes = 32 * (kWidth + 1) * kWidth * 4;

Sequential deep_stack() {
  Sequential net;
  for (int i = 0; i < 32; ++i) net->push_back(torch::nn::Linear(kWidth, kWidth));
  return net;
}

Loss output_squares(Sequential& net, const Tensor& x) { return testing::squares(net->forward(x)); }

device::Placement first_sims(int count) {
  std::string spec = "sim:0";
  for (int i = 1; i < count; ++i) spec += ",sim:" + std::to_string(i);
  return device::select(spec);
}

class Counts : public ::testing::TestWithParam<int> {
 protected:
  // In M.
  struct Cost {
    double traffic;
    double peak;
    int64_t host_waits;
  };

  void SetUp() override {
    sim::reset();
    for (const auto device : placement_.devices) before_.push_back(sim::allocated_bytes(device));
  }

  DataParallel<Sequential> wrap(Options options = {}) const {
    options.bucket_bytes = kModelBytes / 16;
    return DataParallel(deep_stack, placement_, options);
  }

  Cost cost_of(const char* name, const std::function<void()>& work) const {
    sim::reset();
    work();
    int64_t peak = 0;
    for (size_t i = 0; i < before_.size(); ++i)
      peak = std::max(peak, sim::peak_bytes(placement_.devices[i]) - before_[i]);
    const auto counters = sim::counters();
    const Cost cost{static_cast<double>(counters.peer_bytes) / kModelBytes,
                    static_cast<double>(peak) / kModelBytes, counters.host_waits};
    std::cout << name << " on " << GetParam() << ": traffic " << cost.traffic << " M, peak "
              << cost.peak << " M\n";
    // Nothing may avoid the count by going through the host.
    EXPECT_LT(counters.host_bytes, kModelBytes / 10);
    return cost;
  }

  // What it takes to reach, or hear from, every other device once.
  static double once() { return GetParam() - 1; }

  const device::Placement placement_ = first_sims(GetParam());
  const Tensor x_ = torch::randn({16, kWidth});
  std::vector<int64_t> before_;
};
INSTANTIATE_TEST_SUITE_P(, Counts, ::testing::Values(2, 4, 8), ::testing::PrintToStringParamName());

std::unique_ptr<torch::optim::Optimizer> stock_adamw(const std::vector<Tensor>& share) {
  return std::make_unique<torch::optim::AdamW>(share);
}

TEST_P(Counts, InferenceSendsOnlyWeightsThatChanged) {
  auto parallel = wrap();
  const torch::NoGradGuard no_grad;
  const auto infer = [&] { parallel.forward(x_); };
  const Cost unchanged = cost_of("inference", infer);
  EXPECT_LE(unchanged.traffic, 0.05);
  EXPECT_LE(unchanged.peak, 1.25);

  for (const auto& weight : parallel.module()->parameters()) weight.data().mul_(0.5);
  const Cost changed = cost_of("inference after a change", infer);
  EXPECT_NEAR(changed.traffic, once(), 0.05);
  EXPECT_LE(changed.peak, 1.25);

  parallel.module()->parameters()[6].data()[3][5] += 1;
  EXPECT_NEAR(cost_of("inference after a change to one layer", infer).traffic, once() / 32, 0.05);
}

TEST_P(Counts, AccumulatedBatchesUnderAHoldCostOneStep) {
  auto parallel = wrap();
  torch::optim::SGD optimizer(parallel.module()->parameters(), 0.01);
  const auto step = [&] {
    optimizer.zero_grad();
    {
      const auto held = parallel.hold_weights();
      auto window = parallel.accumulate();
      for (int batch = 0; batch < 4; ++batch) window.backward(output_squares, x_);
      window.finish();
    }
    optimizer.step();
  };
  step();
  const Cost cost = cost_of("4 accumulated batches", step);
  EXPECT_NEAR(cost.traffic, 2 * once(), 0.05);
  EXPECT_EQ(cost.host_waits, 0);
}

TEST_P(Counts, AShardedStepMovesAndHoldsWhatZeroDoes) {
  for (const bool hold : {false, true}) {
    auto parallel = wrap({.shard_gradients = true});
    ShardedOptimizer optimizer(parallel, stock_adamw);
    const auto held = hold ? std::optional(parallel.hold_weights()) : std::nullopt;
    const auto step = [&] {
      optimizer.zero_grad();
      parallel.backward(output_squares, x_);
      clip_grad_norm(parallel.module()->parameters(), 1);
      optimizer.step();
    };
    for (int call = 0; call < testing::kCheckedCalls; ++call) step();
    const Cost cost = cost_of(hold ? "a sharded step under a hold" : "a sharded step", step);
    EXPECT_NEAR(cost.traffic, 2 * once(), 0.05);
    // The weights, a share of the gradient and of AdamW's two moments, and buckets in transit.
    EXPECT_LE(cost.peak, 1 + 3.0 / GetParam() + 0.425);
    EXPECT_EQ(cost.host_waits, hold ? 0 : 2);
  }
}

// The most that one device sends, or receives, during `work`. In M.
double busiest_link(const std::function<void()>& work) {
  sim::reset();
  work();
  const auto counters = sim::counters();
  const int64_t bytes =
      std::max(std::ranges::max(counters.sent_bytes), std::ranges::max(counters.received_bytes));
  return static_cast<double>(bytes) / kModelBytes;
}

TEST_P(Counts, AShardedStepSpreadsItsTrafficOverTheLinks) {
  for (const bool hold : {false, true}) {
    auto parallel = wrap({.shard_gradients = true});
    ShardedOptimizer optimizer(parallel, stock_adamw);
    const auto held = hold ? std::optional(parallel.hold_weights()) : std::nullopt;
    double busiest = 0;
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      // Each call waits for what the other has moved, so their busiest links add up.
      busiest = busiest_link([&] { parallel.backward(output_squares, x_); });
      busiest += busiest_link([&] { optimizer.step(); });
    }
    std::cout << "a sharded step" << (hold ? " under a hold" : "") << " on " << GetParam()
              << ": busiest link " << busiest << " M\n";
    // An even spread gives 2 (N - 1) / N.
    EXPECT_LE(busiest, 2 * once() / GetParam() + 0.15);
  }
}

TEST_P(Counts, WindowsAndMicroBatchesKeepNoWholeGradient) {
  auto parallel = wrap({.micro_batch_rows = 8 / GetParam(), .shard_gradients = true});
  const ShardedOptimizer optimizer(parallel, stock_adamw);
  const auto accumulate = [&](int batches) {
    auto window = parallel.accumulate();
    for (int batch = 0; batch < batches; ++batch) window.backward(output_squares, x_);
    window.finish();
  };
  accumulate(testing::kCheckedCalls);
  parallel.module()->zero_grad();
  const Cost cost = cost_of("2 batches of 2 micro-batches, sharded", [&] { accumulate(2); });
  EXPECT_LE(cost.peak, 1 + 2.0 / GetParam() + 0.425);
}

// What one more BatchNorm layer adds to a training step.
sim::Counters cost_of_batch_norm(const device::Placement& placement, bool own_backward) {
  const auto with_layers = [&](int layers) {
    const auto make = [&] {
      Sequential net(torch::nn::Linear(512, 512));
      for (int i = 0; i < layers; ++i) net->push_back(torch::nn::BatchNorm1d(512));
      return net;
    };
    DataParallel parallel(make, placement);
    const auto held = parallel.hold_weights();
    const auto x = torch::randn({16, 512});
    for (int round = 0; round <= testing::kCheckedCalls; ++round) {
      parallel.module()->zero_grad();
      sim::reset();
      own_backward ? void(parallel.backward(output_squares, x))
                   : parallel.apply(output_squares, x).backward();
    }
    return sim::counters();
  };
  const auto fewer = with_layers(2);
  const auto more = with_layers(3);
  return {.peer_bytes = more.peer_bytes - fewer.peer_bytes,
          .launches = more.launches - fewer.launches};
}

TEST(CollectiveCounts, BatchNormGrowsLinearlyAndLaunchesLittle) {
  for (const bool own_backward : {true, false}) {
    std::vector<sim::Counters> costs;
    for (const int devices : {2, 4, 8}) {
      costs.push_back(cost_of_batch_norm(first_sims(devices), own_backward));
      std::cout << "BatchNorm on " << devices << (own_backward ? "" : ", through forward()") << ": "
                << costs.back().peer_bytes << " bytes, " << costs.back().launches << " launches\n";
    }
    EXPECT_LE(costs[2].peer_bytes, 8 * costs[0].peer_bytes);
    EXPECT_LE(costs[0].launches, 2 * 16);
  }
  // With the other replica on the CPU, only one is counted.
  for (const char* spec : {"sim:0,cpu", "cpu,sim:0"}) {
    const int64_t launches = cost_of_batch_norm(device::select(spec), true).launches;
    std::cout << "BatchNorm on " << spec << ": " << launches << " launches\n";
    EXPECT_LE(launches, 16);
  }
}

TEST(CollectiveCounts, AllReduceAndAllGatherGrowLinearly) {
  const auto traffic = [](int devices, Tensor (*collective)(const Tensor&), int64_t rows) {
    // The function's tensors have no rows of the batch.
    DataParallel parallel([] { return torch::nn::Linear(1, 1); }, first_sims(devices),
                          {.self_check = false});
    sim::reset();
    parallel.backward(
        [&](torch::nn::Linear& net, const Tensor& x) {
          return testing::squares(collective(net(x).sum().expand({rows, 4096})));
        },
        torch::randn({8, 1}));
    return static_cast<double>(sim::counters().peer_bytes);
  };
  EXPECT_LE(traffic(8, all_reduce, 1), 7.1 * traffic(2, all_reduce, 1));
  // The same 8 rows in all.
  EXPECT_LE(traffic(8, all_gather, 1), 7.1 * traffic(2, all_gather, 4));
}

// The most bytes that live at once, among the CPU tensors made while it is installed.
class PeakAllocator final : public c10::Allocator {
 public:
  PeakAllocator() { c10::SetCPUAllocator(this); }
  ~PeakAllocator() override { c10::SetCPUAllocator(inner_); }

  c10::DataPtr allocate(size_t bytes) override {
    auto* block = new Block{inner_->allocate(bytes), static_cast<int64_t>(bytes), this};
    const std::lock_guard lock(mutex_);
    peak_ = std::max(peak_, live_ += block->bytes);
    return {block->data.get(), block, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }
  int64_t peak() const { return peak_; }

 private:
  struct Block {
    c10::DataPtr data;
    int64_t bytes;
    PeakAllocator* owner;
  };
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    const std::lock_guard lock(block->owner->mutex_);
    block->owner->live_ -= block->bytes;
  }

  c10::Allocator* const inner_ = c10::GetCPUAllocator();
  std::mutex mutex_;
  int64_t live_ = 0;
  int64_t peak_ = 0;
};

TEST(CollectiveCounts, MemoryGrowsLinearlyWithCpuReplicas) {
  const auto peak = [](int replicas) {
    const auto make = [] {
      return Sequential(torch::nn::BatchNorm1d(4096), torch::nn::BatchNorm1d(4096));
    };
    const auto x = torch::randn({replicas, 4096});
    const PeakAllocator allocator;
    DataParallel(make, device::select(std::to_string(replicas) + "xcpu"))
        .backward(output_squares, x);
    std::cout << "BatchNorm on " << replicas << " CPU replicas: " << allocator.peak() << " bytes\n";
    return allocator.peak();
  };
  EXPECT_LE(peak(64), 12 * peak(8));
}

}  // namespace
}  // namespace tutti::dp
