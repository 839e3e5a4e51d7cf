#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "tutti/dp/internal/tensors/readback.h"
#include "tutti/internal/base/libtorch.h"

// Notices when something that a block reads has changed between its two runs.
namespace tutti::dp::internal {

// A few values from each of a run's outputs that need a gradient.
struct OutputSample {
  // `nodes` are those that the run made.
  OutputSample(const std::vector<at::Tensor>& outputs,
               const std::vector<base_internal::NodePtr>& nodes);

  std::vector<Readback> values;
  // What rounding may change, as a share of a value: half the digits of the run's coarsest type.
  double tolerance = 0;
};

// Throws std::logic_error if the samples differ by more than rounding. The host waits for no
// accelerator: samples that are still on their way are judged in a later call.
void compare_runs(std::shared_ptr<const OutputSample> first,
                  std::shared_ptr<const OutputSample> second);

}  // namespace tutti::dp::internal
