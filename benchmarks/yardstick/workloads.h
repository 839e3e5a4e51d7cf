#pragma once

#include <functional>
#include <string_view>

#include "tutti/device/policy.h"
#include "tutti/internal/io/safetensors.h"

// Tutti's side of benchmarks/compare. workloads.py has PyTorch's.
namespace tutti::benchmarks {

struct Workload {
  // Does the work once, and waits for the devices.
  std::function<void()> step;
  // The weights, the inputs as "in.NAME", and as "out.NAME" what a peer must compute from them.
  std::function<io::NamedTensors()> reference;
};

// Throws std::invalid_argument for an unknown key. Only the training steps use the placement.
Workload make_workload(std::string_view key, const device::Placement& placement);

}  // namespace tutti::benchmarks
