#pragma once

#include <optional>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/dp/sharded_optimizer.h"
#include "tutti/tests/property/case.h"
#include "tutti/tests/property/program.h"

namespace tutti::testing::property {

// A case's networks in their wrappers, on one rank. Every rank must make the same calls.
class Wrapped {
 public:
  // `drawn` must outlive this.
  Wrapped(const Case& drawn, const device::Placement& placement, const dp::ProcessGroup& group);

  const Net& first() { return first_.module(); }
  // Null if there is none.
  const Net& second() { return second_ ? second_->module() : first()->second; }

  // One step in the case's way, with its backward pass.
  Outputs run(const Data& data);

 private:
  // Calls the first wrapper in the case's way.
  template <class Function>
  auto call(const Function& function, const Data& data);
  Outputs run_chained(const Data& data);

  const Case& drawn_;
  dp::Split split_;
  dp::DataParallel<Net> first_;
  std::optional<dp::DataParallel<Net>> second_;
  // It only decides who gets which gradient.
  std::optional<dp::ShardedOptimizer> optimizer_;
};

}  // namespace tutti::testing::property
