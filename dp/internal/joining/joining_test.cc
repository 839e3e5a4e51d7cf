#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tutti/dp/internal/joining/job_identity.h"
#include "tutti/dp/internal/joining/listen_address.h"
#include "tutti/dp/internal/joining/roll_call.h"
#include "tutti/dp/internal/joining/sockets.h"
#include "tutti/dp/internal/joining/wait_log.h"
#include "tutti/dp/internal/lockstep/device_share.h"
#include "tutti/tests/support/checks.h"

namespace tutti::dp::internal {
namespace {

using std::chrono::milliseconds;
using ::testing::ElementsAre;
using testing::error_of;
using testing::says;

// The store outlives the attempts, as an agent's does. A thread stands for a process, and one whose
// time is up for a process that was killed.
class Attempts : public ::testing::Test {
 protected:
  std::future<Roll> start(int rank, int size, const std::string& note,
                          milliseconds life = milliseconds(60000)) {
    const Attendee attendee{rank, size, job_, store_is_reused_, note};
    return std::async(std::launch::async, [=, this] {
      return call_roll(store_, attendee, std::chrono::steady_clock::now() + life);
    });
  }

  void die_while_joining(int rank, int size) {
    EXPECT_THAT(error_of([&] { start(rank, size, "dead", milliseconds(100)).get(); }),
                says("did not come"));
  }

  // Starts the ranks in this order, far enough apart that each sees the store without the next.
  void expect_new_attempt(const std::vector<int>& order) {
    const int size = static_cast<int>(order.size());
    std::vector<std::string> notes;
    for (int rank = 0; rank < size; ++rank) {
      notes.push_back(c10::str("rank ", rank, " of attempt ", prefixes_.size()));
    }
    std::vector<std::future<Roll>> ranks;
    for (const int rank : order) {
      ranks.push_back(start(rank, size, notes[rank]));
      std::this_thread::sleep_for(milliseconds(60));
    }
    std::set<std::string> prefixes;
    for (auto& rank : ranks) {
      const Roll roll = rank.get();
      EXPECT_EQ(roll.notes, notes);
      prefixes.insert(roll.prefix);
    }
    ASSERT_EQ(prefixes.size(), 1);
    EXPECT_TRUE(prefixes_.insert(*prefixes.begin()).second);
  }

  c10d::HashStore store_;
  // Those of the next process to start.
  JobIdentity job_{.name = "ours"};
  bool store_is_reused_ = true;
  std::set<std::string> prefixes_;
};

TEST_F(Attempts, EachHasANewPrefixWhateverTheOrderAndTheSize) {
  expect_new_attempt({2, 1, 0});
  expect_new_attempt({1, 2, 0});
  expect_new_attempt({0, 2, 1});
  expect_new_attempt({1, 0});
  expect_new_attempt({3, 0, 1, 2});
}

TEST_F(Attempts, OneThatDiedWhileJoiningLeavesNothingThatCounts) {
  // It dies before the roster, before the confirmations, and before rank 0 has come.
  for (const auto& dead : std::vector<std::vector<int>>{{0, 1}, {0}, {1, 2}}) {
    for (const int rank : dead) die_while_joining(rank, 3);
    expect_new_attempt({2, 1, 0});
  }
  auto first = start(0, 3, "dead", milliseconds(600));
  die_while_joining(1, 3);
  die_while_joining(2, 3);
  EXPECT_THAT(error_of([&] { first.get(); }), says("did not come"));
  expect_new_attempt({1, 2, 0});
}

TEST_F(Attempts, ARankThatDiesAfterAnsweringIsReplaced) {
  auto first = start(0, 3, "a");
  die_while_joining(1, 3);
  auto last = start(2, 3, "c");
  EXPECT_EQ(first.wait_for(milliseconds(300)), std::future_status::timeout);
  EXPECT_THAT(start(1, 3, "b").get().notes, ElementsAre("a", "b", "c"));
  EXPECT_EQ(first.get().prefix, last.get().prefix);
}

TEST_F(Attempts, TheOthersFollowANewRankZero) {
  auto second = start(1, 3, "b");
  die_while_joining(0, 3);
  auto last = start(2, 3, "c");
  EXPECT_THAT(start(0, 3, "a").get().notes, ElementsAre("a", "b", "c"));
  EXPECT_EQ(second.get().prefix, last.get().prefix);
}

TEST_F(Attempts, TheErrorNamesWhoIsAbsentNowAndNotWhoWasBefore) {
  auto first = start(0, 4, "", milliseconds(2000));
  auto second = start(1, 4, "", milliseconds(2000));
  EXPECT_EQ(error_of([&] { first.get(); }), "ranks 2 to 3 did not come");
  EXPECT_EQ(error_of([&] { second.get(); }), "ranks 2 to 3 did not come");
  EXPECT_EQ(error_of([&] { start(2, 4, "", milliseconds(200)).get(); }), "rank 0 did not come");
}

TEST_F(Attempts, AStrangerIsRefusedWheneverItComesAndTakesNoPlace) {
  store_is_reused_ = false;
  const auto stranger = [&](int rank, int size) {
    job_.name = "theirs";
    auto started = start(rank, size, "stranger");
    job_.name = "ours";
    return started;
  };
  const auto expect_refused = [](std::future<Roll> started) {
    EXPECT_EQ(error_of([&] { started.get(); }), "its job is theirs, and rank 0's is ours");
  };
  auto early = stranger(2, 3);
  EXPECT_EQ(early.wait_for(milliseconds(60)), std::future_status::timeout);
  auto second = start(1, 3, "b");
  auto first = start(0, 3, "a");
  expect_refused(std::move(early));
  for (const int size : {2, 3}) expect_refused(stranger(1, size));
  EXPECT_THAT(start(2, 3, "c").get().notes, ElementsAre("a", "b", "c"));
  EXPECT_EQ(first.get().prefix, second.get().prefix);
  const int64_t keys = store_.getNumKeys();
  expect_refused(stranger(1, 2));
  EXPECT_EQ(store_.getNumKeys(), keys);
}

TEST_F(Attempts, ProgramsTakeTurnsInAnAgentsStoreButDoNotMix) {
  for (const char* program : {"train", "evaluate", "train"}) {
    job_.name = program;
    expect_new_attempt({1, 0});
  }
  job_.name = "ours";
  auto first = start(0, 2, "a");
  job_.name = "theirs";
  EXPECT_THAT(error_of([&] { start(1, 2, "stranger").get(); }), says("rank 0's is ours"));
  job_.name = "ours";
  EXPECT_THAT(start(1, 2, "b").get().notes, ElementsAre("a", "b"));
  EXPECT_THAT(first.get().notes, ElementsAre("a", "b"));
}

using Variables = std::map<std::string, std::string>;

// As another rank gets it.
JobIdentity job_of(Variables variables, const Variables& otherwise = {}) {
  variables.insert(otherwise.begin(), otherwise.end());
  return parse_job(format_job(identify_job([&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  })));
}

TEST(JobIdentity, ComesFromTheLauncherThatNumberedTheRanks) {
  const Variables step = {
      {"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "1"}};
  const std::string command = job_of({{"WORLD_SIZE", "4"}}).name;
  EXPECT_THAT(command, says("joining_test with arguments"));
  EXPECT_EQ(job_of(step).name, "Slurm's step 7.1");
  EXPECT_EQ(job_of({{"WORLD_SIZE", "4"}}, step).name, "Slurm's step 7.1");
  // Its machines may be steps of their own, as when one is replaced.
  EXPECT_EQ(job_of({{"WORLD_SIZE", "8"}}, step).name, command);
  EXPECT_EQ(job_of({{"WORLD_SIZE", "4"}, {"TORCHELASTIC_RUN_ID", "none"}}, step).name, command);
  EXPECT_EQ(job_of({{"WORLD_SIZE", "4"}, {"TORCHELASTIC_RUN_ID", "a"}}, step).name,
            "torchrun's run a");
  EXPECT_EQ(job_of({{"OMPI_COMM_WORLD_SIZE", "4"}, {"PMIX_NAMESPACE", "a@1"}}, step).name,
            "Open MPI's a@1");
  EXPECT_EQ(job_of({{"TUTTI_JOB_ID", "two words"}}, step).name, "TUTTI_JOB_ID=two words");
}

TEST(JobIdentity, AFolderCountsOnlyOnOneMachine) {
  EXPECT_TRUE(is_same_job({"train", "node0", "here"}, {"train", "node1", "there"}));
  EXPECT_FALSE(is_same_job({"train", "node0", "here"}, {"train", "node0", "there"}));
}

TEST(NameAbsent, JoinsNeighboursAndStaysShort) {
  EXPECT_EQ(name_absent({true, true}), "");
  EXPECT_EQ(name_absent({true, false}), "rank 1");
  EXPECT_EQ(name_absent({false, true, false, false, false}), "ranks 0, 2 to 4");
  std::vector<bool> odd(1000);
  for (size_t rank = 1; rank < odd.size(); rank += 2) odd[rank] = true;
  EXPECT_EQ(name_absent(odd), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and more");
}

// Each route is "from to is_local".
std::string address_of(int rank, const std::vector<std::string>& lines) {
  std::vector<Route> routes;
  for (const auto& line : lines) routes.push_back(parse_route(format_route(parse_route(line))));
  return listen_address(routes, rank);
}

TEST(ListenAddress, IsLoopbackOnOneMachine) {
  for (const int rank : {0, 1}) {
    EXPECT_EQ(address_of(rank, {"127.0.0.1 127.0.1.1 1", "192.0.2.1 192.0.2.1 1"}), "127.0.0.1");
    EXPECT_EQ(address_of(rank, {"192.0.2.2 192.0.2.1 0", "192.0.2.2 192.0.2.1 0"}), "127.0.0.1");
    EXPECT_EQ(address_of(rank, {"::1 ::1 1", "127.0.0.1 127.0.0.1 1"}), "::1");
  }
}

TEST(ListenAddress, IsWhereARankReachedTheStoreFrom) {
  EXPECT_EQ(address_of(1, {"127.0.0.1 127.0.1.1 1", "192.0.2.2 192.0.2.1 0"}), "192.0.2.2");
  EXPECT_EQ(address_of(1, {"::1 ::1 1", "2001:db8::2 2001:db8::1 0"}), "2001:db8::2");
}

// 127.0.0.9 stands for a real address, since every machine has it.
TEST(ListenAddress, OnTheStoresMachineIsWhereAnotherMachineReachedIt) {
  const std::string here = "127.0.0.1 127.0.1.1 1";
  EXPECT_EQ(address_of(1, {here, here, "192.0.2.2 127.0.0.9 0"}), "127.0.0.9");
  // The other machine dialled an address that is translated, so the route back to it decides.
  EXPECT_EQ(address_of(0, {here, "127.0.0.9 192.0.2.1 0"}), "127.0.0.1");
}

std::vector<std::vector<size_t>> shares(const std::vector<std::vector<std::string>>& seen) {
  std::vector<std::vector<size_t>> result;
  for (int rank = 0; rank < std::ssize(seen); ++rank) result.push_back(share_of(seen, rank));
  return result;
}

using Shares = std::vector<std::vector<size_t>>;
using Cards = std::vector<std::string>;

TEST(DeviceShare, RanksDivideOnlyTheDevicesThatOthersSeeToo) {
  const Cards ab = {"a", "b"};
  const Cards cd = {"c", "d"};
  EXPECT_EQ(shares({ab, cd}), (Shares{{0, 1}, {0, 1}}));
  EXPECT_EQ(shares({ab, ab}), (Shares{{0}, {1}}));
  EXPECT_EQ(shares({ab, cd, ab, cd}), (Shares{{0}, {0}, {1}, {1}}));
  EXPECT_EQ(shares({ab, ab, ab}), (Shares{{0}, {0}, {1}}));
  EXPECT_EQ(shares({ab, Cards{"b", "a"}}), (Shares{{0}, {0}}));
  EXPECT_EQ(shares({Cards(4, "cpu"), Cards(4, "cpu"), Cards()}), (Shares{{0, 1}, {2, 3}, {}}));
}

}  // namespace
}  // namespace tutti::dp::internal
