#include <torch/torch.h>

#include <cstdlib>

#include "tutti/device/sim.h"
#include "tutti/dp/internal/gradients/shard_tree.h"
#include "tutti/dp/verify.h"
#include "tutti/internal/base/thread_budget.h"
#include "tutti/tests/support/checksums.h"
#include "tutti/tests/support/nets.h"

// Options::shards in one process. tests/processes has the ranks.
namespace tutti::dp {
namespace {

using testing::checksum_of;
using testing::error_of;
using testing::make_kit;
using testing::Net;
using testing::noise;
using testing::says;
using torch::Tensor;

class SameBits : public testing::OnDevices {};
TUTTI_ON_DEVICES(SameBits, testing::Hardware::kCpu, testing::Hardware::kSim);

TEST_P(SameBits, AStockModelHasOneChecksumOnEveryPlacement) {
  const size_t expected = checksum_of({}, place(1));
  for (const int replicas : {2, 3, 5, 8})
    EXPECT_EQ(checksum_of({}, place(replicas)), expected) << replicas;
  EXPECT_NE(checksum_of({.shards = 4}, place(1)), expected);
}

// Wide enough for LibTorch to divide its operators among threads.
TEST_P(SameBits, AndWithAnyNumberOfThreads) {
  for (const bool sharded_optimizer : {false, true}) {
    const testing::ShardedRun run{.shards = 2, .width = 37, .sharded_optimizer = sharded_optimizer};
    const auto with_threads = [&](int threads) {
      const base_internal::ThreadBudget budget(threads);
      return checksum_of(run, place(1));
    };
    const size_t expected = with_threads(1);
    EXPECT_EQ(with_threads(2), expected);
    EXPECT_EQ(with_threads(3), expected);
  }
}

// Even elementwise bfloat16 operators round by where a thread's part ends.
TEST(SameBitsOnThreads, TheCallersOwnOptimizerKeepsThemToo) {
  const auto trained = [](int threads) {
    const base_internal::ThreadBudget budget(threads);
    Tensor weight;
    {
      torch::manual_seed(0);
      const auto make = [] {
        torch::nn::Linear net(331, 337);
        net->to(torch::kBFloat16);
        return net;
      };
      DataParallel parallel(make, device::select("cpu"), {.shards = 3});
      torch::optim::AdamW optimizer(parallel.module()->parameters(), 1e-2);
      for (int step = 0; step < 9; ++step) {
        optimizer.zero_grad();
        parallel.backward(
            [](torch::nn::Linear& net, const Tensor& x) { return testing::squares(net(x)); },
            torch::randn({7, 331}).to(torch::kBFloat16));
        EXPECT_EQ(at::get_num_threads(), 1);
        optimizer.step();
      }
      weight = parallel.module()->weight;
    }
    EXPECT_EQ(at::get_num_threads(), threads);
    return weight;
  };
  EXPECT_TRUE(trained(3).equal(trained(1)));
}

TEST_P(SameBits, DrawnRunsHaveOneChecksum) {
  const char* setting = std::getenv("TUTTI_PROPERTY_CASES");
  for (int seed = 0; seed < (setting ? std::stoi(setting) / 10 : 20); ++seed) {
    const auto run = testing::draw_sharded_run(seed);
    EXPECT_EQ(checksum_of(run, place(2 + seed % 7)), checksum_of(run, place(1))) << describe(run);
  }
}

class Shards : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Shards);

TEST_P(Shards, TheAnswerIsThatOfTheUnwrappedModel) {
  for (const int64_t shards : {1, 3, 7}) {
    DataParallel parallel(make_kit, place(2), {.bucket_bytes = 64, .shards = shards});
    auto reference = make_kit();
    // Only some shards reach the spare layer.
    const auto step = [](Net& net, const Tensor& x) {
      const Tensor chosen = x.select(1, 0).gt(1);
      const Tensor y = net->normalized(x);
      return testing::squares(chosen.any().item<bool>() ? y + net->spare(x) * chosen.unsqueeze(1)
                                                        : y);
    };
    for (const int64_t rows : {12, 5, 2})
      testing::expect_step_matches(parallel, reference, step, noise({rows, 4}));
    EXPECT_TRUE(verify(parallel, testing::normalized_loss, noise({9, 4})));
  }
}

TEST(SameBitsOnTheHost, SparseGradientsKeepThemAndStaySparse) {
  const auto step = [](Net& net, const Tensor& x) {
    const auto rows = torch::embedding(net->in->weight, x.argmax(1), -1, false, /*sparse=*/true);
    return testing::squares(rows * x);
  };
  const Tensor x = noise({23, 4});
  std::vector<Tensor> gradients;
  for (const char* spec : {"cpu", "3xcpu"}) {
    DataParallel parallel(make_kit, device::select(spec), {.shards = 5});
    auto reference = make_kit();
    testing::expect_step_matches(parallel, reference, step, x);
    EXPECT_TRUE(gradients.emplace_back(parallel.module()->in->weight.grad()).is_sparse());
  }
  EXPECT_TRUE(gradients[0].to_dense().equal(gradients[1].to_dense()));
}

TEST_P(Shards, EachShardDrawsItsOwnNumbersInEachCall) {
  DataParallel parallel(make_kit, place(1), {.shards = 4});
  const auto draw = [&] {
    return parallel.apply([](Net&, const Tensor& x) { return torch::rand_like(x); }, noise({4, 1}));
  };
  const Tensor all = torch::cat({draw(), draw()}).flatten().cpu();
  EXPECT_EQ(std::get<0>(torch::_unique(all)).numel(), 8);
}

TEST_P(Shards, AFailureReleasesTheShardsThatWaitForTheirTurn) {
  DataParallel parallel(make_kit, place(1), {.shards = 6});
  const auto failing = [](Net& net, const Tensor& x) {
    if (replica_index() == 1) throw std::runtime_error("broken");
    return testing::plain_loss(net, x);
  };
  EXPECT_THAT(error_of([&] { parallel.backward(failing, noise({9, 4})); }), says("broken"));
  auto reference = make_kit();
  testing::expect_step_matches(parallel, reference, testing::plain_loss, noise({9, 4}));
}

TEST_P(Shards, WhatCannotKeepTheBitsIsRefusedByName) {
  const auto wrap = [](const Options& options) {
    return DataParallel(make_kit, place(2), options);
  };
  EXPECT_THAT(error_of([&] { wrap({.shards = -1}); }), says("Options::shards", "-1"));

  auto parallel = wrap({.shards = 4});
  const Tensor x = noise({8, 4});
  auto other = wrap({});
  const auto nested = [&](Net& net, const Tensor& own) {
    return testing::squares(net->forward(own) + other.forward(own));
  };
  EXPECT_THAT(error_of([&] { parallel.backward(nested, x); }), says("4 shards", "0 shards"));
}

TEST(ShardNodes, AreThoseThatATreeIsLeftWith) {
  for (int64_t shards = 1; shards <= 33; ++shards) {
    for (int64_t begin = 0; begin <= shards; ++begin) {
      for (int64_t end = begin; end <= shards; ++end) {
        internal::ShardTree tree(shards);
        for (int64_t shard = begin; shard < end; ++shard) tree.add(shard, torch::kCPU, {});
        std::vector<internal::ShardRange> left;
        for (const auto& [node, sum] : tree.take()) left.push_back(node);
        ASSERT_EQ(internal::largest_nodes({begin, end}, shards), left)
            << begin << " to " << end << " of " << shards;
      }
    }
  }
}

TEST(ShardMemory, GrowsOnlyWithTheDepthOfTheTree) {
  constexpr double kModelBytes = 257 * 256 * 4;
  const auto placement = device::select("sim:0");
  const auto peak = [&](int64_t shards) {
    device::sim::reset();
    const int64_t before = device::sim::allocated_bytes(placement.devices[0]);
    DataParallel parallel([] { return torch::nn::Linear(256, 256); }, placement,
                          {.shards = shards});
    parallel.backward(
        [](torch::nn::Linear& net, const Tensor& x) { return testing::squares(net(x)); },
        torch::randn({shards * 4, 256}));
    return static_cast<double>(device::sim::peak_bytes(placement.devices[0]) - before) /
           kModelBytes;
  };
  EXPECT_LE(peak(64), peak(2) + 5.1);
}

}  // namespace
}  // namespace tutti::dp
