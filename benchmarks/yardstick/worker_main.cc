// Tutti's process in benchmarks/compare. jobs.py describes the protocol.

#include <ATen/Context.h>
#include <absl/flags/flag.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <iostream>
#include <string>

#include "tutti/benchmarks/instruction_set.h"
#include "tutti/benchmarks/yardstick/workloads.h"
#include "tutti/internal/app/program.h"
#include "tutti/internal/io/safetensors.h"

ABSL_FLAG(std::string, workload, "", "conformer_step, supernet_step, transducer_loss or mel.");
ABSL_FLAG(std::string, reference, "",
          "Writes the weights, inputs and outputs to this file, and ends.");
ABSL_FLAG(std::string, devices, "auto", tutti::app::kDevicesHelp);

namespace {

void wait_for(const tutti::device::Placement& placement) {
  for (const c10::Device device : placement.devices) {
    if (!device.is_cpu())
      c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
  }
}

}  // namespace

int main(int argc, char** argv) {
  return tutti::app::run_main(argc, argv, "Started by benchmarks/compare.", [](const auto&) {
    tutti::benchmarks::follow_libtorchs_instruction_set();
    const auto placement = tutti::device::select(absl::GetFlag(FLAGS_devices));
    const auto workload =
        tutti::benchmarks::make_workload(absl::GetFlag(FLAGS_workload), placement);
    if (const std::string file = absl::GetFlag(FLAGS_reference); !file.empty()) {
      // TF32's rounding would hide a small difference between the two sides.
      at::globalContext().setAllowTF32CuDNN(false);
      return tutti::io::write_safetensors(file, workload.reference());
    }
    std::cout << "0\n" << std::flush;
    for (int steps = 0; std::cin >> steps;) {
      for (int i = 0; i < steps; ++i) workload.step();
      wait_for(placement);
      std::cout << steps << '\n' << std::flush;
    }
  });
}
