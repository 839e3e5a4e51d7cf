#include "tutti/internal/ops/cuda/executor/executor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>
#include <vector>

namespace tutti::ops::cuda {
namespace {

constexpr Grid kGrid{.blocks = 3, .threads = 64, .shared_bytes = 64 * sizeof(float)};

TEST(Executor, RunsEveryThreadOnceInAnOrderThatChanges) {
  std::set<int64_t> first_blocks, first_threads;
  for (int launch = 0; launch < 40; ++launch) {
    std::vector<int64_t> order;
    order.reserve(3 * 64);
    execute(kGrid, [&](const Thread& thread) { order.push_back(thread.in_grid()); });
    first_blocks.insert(order[0] / 64);
    first_threads.insert(order[0] % 64);
    ASSERT_EQ(order.size(), 3 * 64);
    std::ranges::sort(order);
    for (int i = 0; i < 3 * 64; ++i) ASSERT_EQ(order[i], i);
  }
  EXPECT_EQ(first_blocks.size(), 3);
  EXPECT_GT(first_threads.size(), 10);
}

// Twice, each thread passes a number to its partner through shared memory. Returns how many end
// with another number than their own.
int wrong_after_two_swaps(int partner_mask, int missing_barrier) {
  int wrong = 0;
  execute(kGrid, [&](const Thread& thread) {
    auto value = static_cast<float>(thread.in_grid());
    for (int round = 0; round < 2; ++round) {
      thread.shared<float>()[thread.index] = value;
      if (missing_barrier != 2 * round) thread.sync();
      // It holds a warp together, and no more than that.
      thread.warp_sum(0);
      value = thread.shared<float>()[thread.index ^ partner_mask];
      if (missing_barrier != 2 * round + 1) thread.sync();
    }
    wrong += value != static_cast<float>(thread.in_grid());
  });
  return wrong;
}

TEST(Executor, AMissingBarrierGivesAWrongResult) {
  EXPECT_EQ(wrong_after_two_swaps(kWarp, /*missing_barrier=*/-1), 0);
  EXPECT_EQ(wrong_after_two_swaps(1, /*missing_barrier=*/-1), 0);
  for (const int missing : {0, 1, 2})
    EXPECT_GT(wrong_after_two_swaps(kWarp, missing), 0) << missing;
  // Not even the lanes of one warp keep step.
  EXPECT_GT(wrong_after_two_swaps(1, /*missing_barrier=*/1), 0);
}

TEST(Executor, SharedMemoryStartsAsNaNInEveryBlock) {
  execute(kGrid, [](const Thread& thread) {
    EXPECT_TRUE(std::isnan(thread.shared<float>()[thread.index]));
    thread.shared<float>()[thread.index] = 1;
  });
}

TEST(Executor, WarpsReduceTheirOwnLanes) {
  execute(kGrid, [](const Thread& thread) {
    const auto value = static_cast<float>(thread.in_grid());
    const auto first = static_cast<float>(thread.warp_in_grid() * kWarp);
    EXPECT_EQ(thread.warp_sum(value), 32 * first + 31 * 16);
    EXPECT_EQ(thread.warp_max(value), first + 31);
  });
}

TEST(Executor, RefusesABarrierOrExchangeThatOnlySomeReach) {
  const auto first_warp_syncs = [](const Thread& thread) {
    if (thread.warp() == 0) thread.sync();
  };
  const auto one_lane_exchanges = [](const Thread& thread) {
    if (thread.lane() == 0) thread.exchange(1, 1);
  };
  EXPECT_THROW(execute(kGrid, first_warp_syncs), std::logic_error);
  EXPECT_THROW(execute(kGrid, one_lane_exchanges), std::logic_error);
  EXPECT_EQ(wrong_after_two_swaps(kWarp, /*missing_barrier=*/-1), 0);
}

}  // namespace
}  // namespace tutti::ops::cuda
