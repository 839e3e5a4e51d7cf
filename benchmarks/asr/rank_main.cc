// One rank of Tutti's side in compare_ddp.py. benchmarks/yardstick/jobs.py has the protocol.

#include <absl/flags/flag.h>

#include <cstdint>
#include <functional>
#include <iostream>

#include "tutti/benchmarks/asr/step.h"
#include "tutti/device/policy.h"
#include "tutti/dp/collective/process_group.h"
#include "tutti/internal/app/program.h"

ABSL_FLAG(int64_t, rows, 8, "This rank's rows.");
ABSL_FLAG(int64_t, frames, 16, "Encoder frames in a row.");
ABSL_FLAG(bool, per_shard, false, "Normalise by this rank's rows, as DDP does.");
ABSL_FLAG(int64_t, shards, 0, "dp::Options::shards.");

int main(int argc, char** argv) {
  return tutti::app::run_main(argc, argv, "Started by compare_ddp.", [](const auto&) {
    const std::function<void()> step = tutti::benchmarks::wrapped_step(
        {.rows = absl::GetFlag(FLAGS_rows),
         .frames = absl::GetFlag(FLAGS_frames),
         .per_shard_batch_norm = absl::GetFlag(FLAGS_per_shard),
         .shards = absl::GetFlag(FLAGS_shards)},
        tutti::device::select("cpu"), tutti::dp::ProcessGroup::from_environment());
    std::cout << tutti::benchmarks::step_parameters() << '\n' << std::flush;
    for (int steps = 0; std::cin >> steps;) {
      for (int i = 0; i < steps; ++i) step();
      std::cout << steps << '\n' << std::flush;
    }
  });
}
