#include "tutti/dp/launcher/environment.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <system_error>

#include "tutti/internal/base/cores.h"

namespace tutti::dp::launcher {
namespace {

TEST(DescribeJob, RefusesAPortInUse) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(listen(listener, 1), 0);
  ASSERT_EQ(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size), 0);
  const int port = ntohs(address.sin_port);

  EXPECT_THAT([&] { describe_job(2, port); },
              ::testing::ThrowsMessage<std::system_error>(::testing::HasSubstr(
                  "cannot use --port=" + std::to_string(port) + ": Address already in use")));
  close(listener);
}

TEST(DescribeJob, GivesALoneRankAllTheCores) {
  unsetenv("OMP_NUM_THREADS");
  describe_job(1, 0);
  EXPECT_STREQ(std::getenv("OMP_NUM_THREADS"),
               std::to_string(base_internal::usable_cores()).c_str());
}

}  // namespace
}  // namespace tutti::dp::launcher
