#include "tutti/tests/property/check.h"
#include "tutti/tests/support/devices.h"

namespace tutti::dp {
namespace {

class Property : public testing::OnDevices {};
TUTTI_ON_ALL_DEVICES(Property);

TEST_P(Property, AnyModelBatchAndReplicaCountGivesOneAnswer) {
  // Each kind of hardware gets cases of its own.
  testing::property::check_cases(
      {.first_seed = static_cast<uint64_t>(GetParam()) * 1000000, .cases = 120, .place = place});
}

}  // namespace
}  // namespace tutti::dp
