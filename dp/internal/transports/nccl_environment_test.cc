#include "tutti/dp/internal/transports/nccl_environment.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

namespace tutti::dp::internal {
namespace {

// Null stands for a variable that is not set.
std::string mode_after(const char* mode, const char* run_id) {
  const auto put = [](const char* name, const char* value) {
    value ? setenv(name, value, /*overwrite=*/1) : unsetenv(name);
  };
  put("TORCH_NCCL_ASYNC_ERROR_HANDLING", mode);
  put("TORCHELASTIC_RUN_ID", run_id);
  set_nccl_environment();
  return std::getenv("TORCH_NCCL_ASYNC_ERROR_HANDLING");
}

TEST(NcclEnvironment, AFailureLeavesTheProcessAliveWithOrWithoutTorchrun) {
  EXPECT_EQ(mode_after(nullptr, nullptr), "2");
  EXPECT_EQ(mode_after("1", "none"), "2");
}

TEST(NcclEnvironment, AModeThatOnlyTheUserCanHaveSetStays) {
  EXPECT_EQ(mode_after("1", nullptr), "1");
  EXPECT_EQ(mode_after("0", "none"), "0");
  EXPECT_EQ(mode_after("3", "none"), "3");
}

}  // namespace
}  // namespace tutti::dp::internal
