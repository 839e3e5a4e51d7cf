#include <gtest/gtest.h>
#include <torch/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "tutti/dp/collective/collectives.h"
#include "tutti/dp/collective/process_group.h"

namespace {

namespace dp = tutti::dp;

TEST(Released, CollectivesOutsideAReplica) {
  const torch::Tensor x = torch::arange(3);
  EXPECT_TRUE(dp::all_reduce(x).equal(x));
  EXPECT_TRUE(dp::all_gather(x).equal(x));
  dp::barrier();
  EXPECT_EQ(dp::replica_index(), 0);
}

TEST(Released, ProcessGroupWithoutALauncher) {
  const dp::ProcessGroupOptions options{.timeout = std::chrono::seconds(5)};
  for (const dp::ProcessGroup& group : {dp::ProcessGroup(), dp::ProcessGroup::from_environment(),
                                        dp::ProcessGroup::from_environment(options)}) {
    EXPECT_EQ(group.rank() + group.local_rank(), 0);
    EXPECT_EQ(group.size() * group.local_size(), 1);
    group.barrier();
    EXPECT_EQ(group.all_gather("own"), std::vector<std::string>{"own"});
  }
}

}  // namespace
