#include "tutti/tests/processes/fixture.h"
#include "tutti/tests/support/checksums.h"

// Options::shards across ranks. Each rank also makes the run by itself, on one device.
namespace tutti::dp {
namespace {

class BitRanks : public Ranks {
 protected:
  void expect_one_checksum(const testing::ShardedRun& run) {
    auto alone = placement_;
    alone.devices.erase(alone.devices.begin() + 1, alone.devices.end());
    const size_t together = testing::checksum_of(run, placement_, group());
    EXPECT_EQ(together, testing::checksum_of(run, alone, ProcessGroup::alone())) << describe(run);
  }

  DataParallel<testing::Net> with_shards(int64_t shards) {
    return DataParallel(testing::make_kit, placement_, {.group = group(), .shards = shards});
  }
};

TEST_F(BitRanks, AStockModelHasTheChecksumOfOneDevice) { expect_one_checksum({}); }

TEST_F(BitRanks, DrawnRunsHaveItToo) {
  for (int seed = 0; seed < std::stoi(setting("TUTTI_PROPERTY_CASES", "100")) / 10; ++seed)
    expect_one_checksum(testing::draw_sharded_run(100 * group().size() + seed));
}

// Large parts of a bucket reach their owner in slices, and small ones straight.
TEST_F(BitRanks, ShardedGradientsChangeNoBitOfAClippedRun) {
  for (const int64_t bucket_bytes : {64, 1 << 20}) {
    testing::ShardedRun run{.shards = 7, .sharded_optimizer = true};
    run.bucket_bytes = bucket_bytes;
    const size_t whole = testing::checksum_of(run, placement_, group());
    run.shard_gradients = true;
    EXPECT_EQ(testing::checksum_of(run, placement_, group()), whole);
    expect_one_checksum(run);
  }
}

TEST_F(BitRanks, DisagreementsNameBothNumbers) {
  EXPECT_THAT(testing::error_of([&] { with_shards(is_last() ? 6 : 8); }),
              testing::says("Options::shards = 8", "Options::shards = 6"));
  auto parallel = with_shards(1);
  EXPECT_THAT(
      testing::error_of([&] { parallel.backward(testing::plain_loss, testing::noise({3, 4})); }),
      testing::says("Options::shards is 1", "but it passed 3", "SamplerOptions::shards"));
}

TEST_F(BitRanks, WhatCannotKeepTheBitsIsRefusedByName) {
  auto parallel = with_shards(2 * int64_t{group().size()});
  const auto x = testing::noise({4, 4});
  const auto scale = torch::ones({}, torch::kDouble).requires_grad_();
  EXPECT_THAT(testing::error_of([&] { parallel.backward(testing::plain_loss, x * scale); }),
              testing::says("Options::shards", "the gradient of argument 1", "its own rows"));
  EXPECT_THAT(
      testing::error_of([&] { parallel.backward(Split::sizes({1, 3}), testing::plain_loss, x); }),
      testing::says("Options::shards", "dp::Split"));
}

}  // namespace
}  // namespace tutti::dp
