#pragma once

#include <cstdint>
#include <functional>

#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"

namespace tutti::testing::property {

struct CheckOptions {
  // The variable TUTTI_PROPERTY_SEED overrides it, to repeat a failure.
  uint64_t first_seed = 0;
  // The variable TUTTI_PROPERTY_CASES overrides it.
  uint64_t cases = 0;
  // A placement with that many replicas.
  std::function<device::Placement(int)> place;
  dp::ProcessGroup group{};
};

// Draws cases, and expects of each that DataParallel gives the outputs, loss, gradients and buffers
// of the unwrapped model on the whole batch. With shards, they must also be exactly those of one
// device and one thread. All ranks stop after a case that fails on any of them.
void check_cases(const CheckOptions& options);

}  // namespace tutti::testing::property
