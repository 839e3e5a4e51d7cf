#pragma once

#include <cstdint>
#include <functional>

#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"

// One training step of four Conformer blocks of width 144, with stock AdamW and no dropout.
namespace tutti::benchmarks {

struct StepOptions {
  // This process's rows, and their encoder frames.
  int64_t rows = 16;
  int64_t frames = 16;
  // Stock BatchNorm by default, because that is what LibTorch alone offers.
  bool masked_batch_norm = false;
  bool per_shard_batch_norm = false;
  int64_t shards = 0;
};

// Each returns a function that takes one step and waits for the devices to finish it.
std::function<void()> plain_step(const StepOptions& options, c10::Device device);
// BatchNorm sees the whole batch, over all replicas and ranks.
std::function<void()> wrapped_step(const StepOptions& options, const device::Placement& placement,
                                   const dp::ProcessGroup& group = {});

int64_t step_parameters();

}  // namespace tutti::benchmarks
