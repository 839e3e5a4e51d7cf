#include <ATen/detail/CUDAHooksInterface.h>
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>

#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/device/sim.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/base/version.h"

ABSL_FLAG(std::string, devices, "auto",
          "auto, none, or a list such as cuda:0,cuda:2 or cuda:all or 4xcpu or sim:0,sim:1.");

namespace tutti::device {
namespace {

constexpr std::string_view kUsage =
    "Shows this machine's devices, and what --devices would choose and why.";

std::string range(const std::string& type, int count) {
  if (count == 0) return "none";
  return type + ":0" + (count == 1 ? "" : " to " + type + ":" + std::to_string(count - 1));
}

void list(const std::string& spec) {
  const Placement placement = select(spec);
  std::cout << "Cores:      " << usable_cores() << " usable\n"
            << "GPUs:       " << range("cuda", at::detail::getCUDAHooks().deviceCount()) << '\n'
            << "Simulated:  " << range("sim", sim::kDeviceCount) << "\n\n"
            << "--devices=" << spec << " chooses";
  for (const c10::Device device : placement.devices) std::cout << ' ' << device;
  std::cout << '\n' << placement.reason << '\n';
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
}

}  // namespace
}  // namespace tutti::device

int main(int argc, char** argv) {
  // Abseil's own --help exits with status 1.
  if (argc > 1 && (argv[1] == std::string_view("--help") || argv[1] == std::string_view("-h"))) {
    std::cout << tutti::device::kUsage << "\n\nFlags:\n  --devices (default: auto)\n      "
              << absl::GetFlagReflectionHandle(FLAGS_devices).Help() << '\n';
    return 0;
  }
  if (argc > 1 && argv[1] == std::string_view("--version")) {
    std::cout << tutti::base_internal::kVersion << '\n';
    return 0;
  }
  absl::SetProgramUsageMessage(tutti::device::kUsage);
  const std::vector<char*> positional = absl::ParseCommandLine(argc, argv);
  try {
    if (positional.size() > 1) {
      throw std::invalid_argument(std::string("unexpected argument; did you mean --devices=") +
                                  positional[1] + "?");
    }
    tutti::device::list(absl::GetFlag(FLAGS_devices));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << tutti::base_internal::message_of(error) << '\n';
    return 1;
  }
}
