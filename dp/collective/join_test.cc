#include <gtest/gtest.h>
#include <torch/torch.h>

#include <barrier>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tutti/dp/collective/process_group.h"
#include "tutti/dp/internal/joining/launch_environment.h"
#include "tutti/tests/support/checks.h"

namespace tutti::dp {
namespace {

using testing::error_of;
using testing::says;

// Runs `body(rank, exchange)` on a thread for each rank.
void on_threads(int size, const std::function<void(int, const ProcessGroup::Exchange&)>& body) {
  std::barrier meeting(size);
  std::vector<std::string> posted(size);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      body(rank, [&](const std::string& own) {
        posted[rank] = own;
        meeting.arrive_and_wait();
        auto all = posted;
        meeting.arrive_and_wait();
        EXPECT_EQ(all[0].size(), own.size());
        return all;
      });
    });
  }
}

TEST(Join, RanksMayBeThreads) {
  on_threads(3, [](int rank, const ProcessGroup::Exchange& exchange) {
    const auto group = ProcessGroup::join(rank, 3, exchange);
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_TRUE(group.all_gather(torch::full({rank}, rank)).equal(torch::tensor({1, 2, 2})));
    exchange("");
  });
}

TEST(Join, ARankThatIsTakenTwiceThrowsOnAll) {
  on_threads(2, [](int /*rank*/, const ProcessGroup::Exchange& exchange) {
    EXPECT_THAT(error_of([&] { ProcessGroup::join(0, 2, exchange); }),
                says("expected 'rank 1 of 2", "a rank of its own"));
    EXPECT_THAT(error_of([&] { ProcessGroup::join(0, 3, exchange); }), says("returned 2 strings"));
  });
}

TEST(Join, BadArgumentsAreNamed) {
  EXPECT_THAT(error_of([] { ProcessGroup::join(2, 2, "localhost:1"); }), says("the rank 2"));
  EXPECT_THAT(error_of([] { ProcessGroup::join(0, 0, "localhost:1"); }), says("the size 0"));
  EXPECT_THAT(error_of([] { ProcessGroup::join(0, 1, ProcessGroup::Exchange()); }), says("empty"));
  for (const char* address :
       {"", "node", ":1", "node:", "node:0", "node:65536", "::1", "tcp://a:1"})
    EXPECT_THAT(error_of([&] { ProcessGroup::join(0, 1, address); }), says("got the address"));
  EXPECT_EQ(internal::given_environment(0, 2, " [::1]:80\n").address, "::1");
}

TEST(Join, AGroupOfOneReturnsCopies) {
  const auto group = ProcessGroup::join(0, 1, "localhost:1");
  const torch::Tensor x = testing::noise({3, 2});
  for (const auto& result : {group.all_reduce(x), group.all_gather(x), group.broadcast(x, 0)}) {
    EXPECT_TRUE(result.equal(x));
    EXPECT_FALSE(result.is_alias_of(x));
  }
  EXPECT_THAT(error_of([&] { group.broadcast(x, 1); }), says("the root 1"));
  EXPECT_THAT(error_of([&] { group.all_gather(x.sum()); }), says("0-d"));
}

}  // namespace
}  // namespace tutti::dp
