#include <gtest/gtest.h>

#include <cstddef>
#include <exception>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tutti/dp/apply/parallel_apply.h"
#include "tutti/dp/apply/replica_error.h"
#include "tutti/dp/apply/workers.h"

namespace {

namespace dp = tutti::dp;

TEST(Released, ParallelApply) {
  const auto placement = tutti::device::select("2xcpu");
  dp::Workers first(placement);
  dp::Workers workers = std::move(first);
  EXPECT_EQ(workers.size(), 2);
  EXPECT_EQ(workers.devices(), placement.devices);
  std::vector<int> values(2);
  workers.run([&](size_t replica) { values[replica] = static_cast<int>(replica) + 1; });
  dp::parallel_apply(workers, [](int& value) { value *= 10; }, values);
  const auto add = [](int a, int b) { return a + b; };
  EXPECT_EQ(dp::parallel_apply(workers, add, values, std::vector{1, 2}), (std::vector{11, 22}));
  EXPECT_EQ(dp::parallel_apply(placement, add, values, values), (std::vector{20, 40}));
}

TEST(Released, ReplicaError) {
  dp::Workers workers(tutti::device::select("2xcpu"));
  try {
    workers.run([](size_t replica) {
      if (replica == 1) throw std::domain_error("no");
    });
    FAIL();
  } catch (const dp::ReplicaError& error) {
    EXPECT_EQ(error.replica(), 1);
    EXPECT_TRUE(error.device().is_cpu());
    EXPECT_THROW(std::rethrow_exception(error.cause()), std::domain_error);
    EXPECT_THROW(throw dp::ReplicaError(0, c10::kCPU, error.cause()), std::runtime_error);
  }
}

}  // namespace
