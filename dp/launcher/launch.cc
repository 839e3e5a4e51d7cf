#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/usage.h>

#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "tutti/dp/launcher/job.h"
#include "tutti/internal/base/version.h"

ABSL_FLAG(int, nproc, 1, "How many ranks to start.");
ABSL_FLAG(int, port, 0, "The loopback port at which the ranks meet; 0 picks a free one.");

namespace {

constexpr std::string_view kUsage =
    "Runs several ranks of a program on this machine, and stops them all when one fails.\n\n"
    "  launch --nproc=N [--port=P] -- BINARY ARGS...";

}  // namespace

int main(int argc, char** argv) {
  // Abseil's own --help exits with status 1.
  if (argc > 1 && (argv[1] == std::string_view("--help") || argv[1] == std::string_view("-h"))) {
    std::cout << kUsage << "\n\nFlags:\n  --nproc  "
              << absl::GetFlagReflectionHandle(FLAGS_nproc).Help() << "\n  --port   "
              << absl::GetFlagReflectionHandle(FLAGS_port).Help() << '\n';
    return 0;
  }
  if (argc > 1 && argv[1] == std::string_view("--version")) {
    std::cout << tutti::base_internal::kVersion << '\n';
    return 0;
  }
  absl::SetProgramUsageMessage(kUsage);
  const std::vector<char*> command = absl::ParseCommandLine(argc, argv);
  try {
    return tutti::dp::launcher::run_job({command.begin() + 1, command.end()},
                                        absl::GetFlag(FLAGS_nproc), absl::GetFlag(FLAGS_port));
  } catch (const std::exception& error) {
    std::cerr << "launch: " << error.what() << '\n';
    return 1;
  }
}
