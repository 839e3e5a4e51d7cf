#pragma once

#include <functional>
#include <string_view>

#include "tutti/device/policy.h"
#include "tutti/internal/io/safetensors.h"

// Tutti's side of benchmarks/compare. workloads.py has PyTorch's.
namespace tutti::benchmarks {

struct Workload {
  // Does the work once. An accelerator may still be at it afterwards.
  std::function<void()> step;
  // The weights, the inputs as "in.NAME", and as "out.NAME" what a peer must compute from them.
  std::function<io::NamedTensors()> reference;
};

// Throws std::invalid_argument for an unknown key. The inputs lie on the placement's first
// device, and only the training steps use the others.
Workload make_workload(std::string_view key, const device::Placement& placement);

}  // namespace tutti::benchmarks
