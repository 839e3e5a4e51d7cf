#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "tutti/dp/internal/transports/c10d_communicator.h"
#include "tutti/tests/support/checks.h"

namespace tutti::dp::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

// A GPU on which each group has a kernel that runs until that group's abort begins.
struct Card {
  std::mutex mutex;
  std::condition_variable changed;
  int kernels = 0;
  std::vector<std::string> log;
};

struct FakeNccl final : c10d::Backend {
  FakeNccl(Card& card, int number) : Backend(0, 2), card(card), number(number) { ++card.kernels; }

  // As in NCCL, it ends its own kernel and then waits for the whole device.
  void abort() override {
    std::unique_lock lock(card.mutex);
    --card.kernels;
    card.changed.notify_all();
    const bool idle =
        card.changed.wait_for(lock, std::chrono::seconds(20), [&] { return card.kernels == 0; });
    card.log.push_back(c10::str(idle ? "aborted " : "hung ", number));
    if (abort_throws) throw std::runtime_error("the driver is gone");
  }

  void shutdown() override {
    --card.kernels;
    card.log.push_back(c10::str("shut down ", number));
  }

  c10d::ErrorType getError() override { return error; }

  Card& card;
  int number;
  c10d::ErrorType error = c10d::ErrorType::SUCCESS;
  bool abort_throws = false;
};

class ClosingGroups : public ::testing::Test {
 protected:
  ClosingGroups() {
    membership_.broken = std::make_shared<std::atomic<bool>>(false);
    membership_.nccl_groups = std::make_shared<OpenGroups>();
    for (int number = 0; number < 3; ++number) {
      groups_.push_back(c10::make_intrusive<FakeNccl>(card_, number));
      communicators_.push_back(adapt_c10d(groups_.back(), membership_, c10::kCUDA));
    }
  }

  Card card_;
  Membership membership_;
  std::vector<c10::intrusive_ptr<FakeNccl>> groups_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
};

TEST_F(ClosingGroups, AHealthyGroupIsShutDownAloneAndReleased) {
  communicators_[1].reset();
  EXPECT_THAT(card_.log, ElementsAre("shut down 1"));
  EXPECT_EQ(groups_[1].use_count(), 1);
  EXPECT_FALSE(*membership_.broken);
}

TEST_F(ClosingGroups, AfterAFailureTheFirstToCloseAbortsTheOpenOnesTogetherAndOnce) {
  communicators_[0].reset();
  *membership_.broken = true;
  communicators_[1].reset();
  EXPECT_THAT(card_.log, UnorderedElementsAre("shut down 0", "aborted 1", "aborted 2"));
  communicators_[2].reset();
  EXPECT_EQ(card_.log.size(), 3);
}

TEST_F(ClosingGroups, AnErrorThatNoCallHasSeenCountsAsAFailure) {
  groups_[2]->error = c10d::ErrorType::TIMEOUT;
  communicators_[0].reset();
  EXPECT_THAT(card_.log, UnorderedElementsAre("aborted 0", "aborted 1", "aborted 2"));
  EXPECT_THAT(testing::error_of([&] { communicators_[1]->reduce({testing::noise({1})}); }),
              testing::says("lost contact"));
}

TEST_F(ClosingGroups, AnAbortThatThrowsGivesAWarningAndStopsNoOther) {
  groups_[0]->abort_throws = true;
  *membership_.broken = true;
  EXPECT_THAT(testing::warnings_of([&] { communicators_[0].reset(); }),
              testing::says("did not shut down cleanly", "the driver is gone"));
  EXPECT_THAT(card_.log, UnorderedElementsAre("aborted 0", "aborted 1", "aborted 2"));
}

}  // namespace
}  // namespace tutti::dp::internal
