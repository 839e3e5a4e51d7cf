#include "tutti/internal/base/pipeline.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace tutti::base_internal {
namespace {

TEST(Pipeline, GivesEachResultOrFailureInOrderAndKeepsToItsBound) {
  for (const int threads : {1, 2, 5}) {
    for (const int64_t ahead : {1, 3, 100}) {
      std::atomic<int64_t> asked = 3;
      Pipeline pipeline({.first = 3, .end = 60, .threads = threads, .ahead = ahead},
                        [&](int64_t number, int /*thread*/) {
                          EXPECT_LT(number, asked + ahead);
                          if (number % 7 < 2) throw std::runtime_error("bad");
                          return std::make_shared<int64_t>(number);
                        });
      while (!pipeline.done()) {
        const int64_t number = asked++;
        if (number % 7 < 2) {
          EXPECT_THROW(pipeline.take<int64_t>(), std::runtime_error);
        } else {
          EXPECT_EQ(*pipeline.take<int64_t>(), number);
        }
      }
      EXPECT_EQ(asked, 60);
    }
  }
}

TEST(Pipeline, ASourceThatFailedIsNotReadAgainUnasked) {
  int reads = 0;
  {
    Pipeline pipeline({}, [&](int64_t /*number*/, int /*thread*/) {
      if (++reads == 2) throw std::runtime_error("bad");
      return nullptr;
    });
    pipeline.take<void>();
    EXPECT_THROW(pipeline.take<void>(), std::runtime_error);
  }
  EXPECT_EQ(reads, 2);
}

TEST(Concurrently, CallsEachNumberOnceAndASlowCallHoldsUpNoOther) {
  std::promise<void> last_began;
  std::vector<int> calls(200);
  std::vector<std::thread::id> ids(3);
  concurrently(calls.size(), 3, [&](size_t i, int thread) {
    if (i == 0) last_began.get_future().wait();
    if (i + 1 == calls.size()) last_began.set_value();
    ++calls[i];
    if (ids.at(thread) == std::thread::id()) ids[thread] = std::this_thread::get_id();
    EXPECT_EQ(ids[thread], std::this_thread::get_id());
  });
  EXPECT_EQ(calls, std::vector<int>(200, 1));
  concurrently(0, [](size_t /*i*/) { ADD_FAILURE(); });
}

TEST(Concurrently, PassesOnTheFailureOfTheLowestNumberAndSkipsTheRest) {
  std::promise<void> later_failed;
  std::atomic<int> calls = 0;
  try {
    concurrently(100, 2, [&](size_t i, int /*thread*/) {
      ++calls;
      if (i == 0) later_failed.get_future().wait();
      if (i == 1) later_failed.set_value();
      throw std::runtime_error(std::to_string(i));
    });
    ADD_FAILURE();
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "0");
  }
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace tutti::base_internal
