#include <gtest/gtest.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <set>
#include <string>
#include <thread>

#include "tutti/tests/processes/fixture.h"

// The ranks of joining_test.sh, which reads their logs.
namespace tutti::dp {
namespace {

std::set<std::string> listening_addresses() {
  std::set<std::string> addresses;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t size = sizeof(listens);
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) {
      continue;
    }
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    size = sizeof(storage);
    getsockname(descriptor, address, &size);
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    addresses.insert(text.data());
  }
  return addresses;
}

TEST(Joins, AndListensOnLoopbackOnly) {
  ASSERT_GT(group().size(), 1);
  EXPECT_EQ(listening_addresses(), std::set<std::string>{"127.0.0.1"});
}

TEST(Joins, AndTheLastRankIsLateForABarrier) {
  for (int quick = 0; quick < 100; ++quick) group().all_gather("");
  if (group().rank() == group().size() - 1) std::this_thread::sleep_for(std::chrono::seconds(25));
  group().barrier();
  EXPECT_EQ(group().all_gather("on").size(), 3);
}

TEST(Joins, AndRankZeroFreezesWithItsStore) {
  group().barrier();
  if (group().rank() == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    std::raise(SIGSTOP);
  }
  EXPECT_THAT(testing::error_of([] { group().barrier(); }), testing::says("lost contact"));
}

}  // namespace
}  // namespace tutti::dp
