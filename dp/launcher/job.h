#pragma once

#include <string>
#include <vector>

namespace tutti::dp::launcher {

// Runs `ranks` copies of `command` on this machine and waits for them, reporting on standard error.
// Returns the launcher's exit status: 0, 1 if a rank failed, or 128 plus the signal that ended it.
// Port 0 picks a free one. Throws if the job cannot start.
//
// Takes over the process's signals and environment, so call it once, with no other thread running.
int run_job(const std::vector<std::string>& command, int ranks, int port);

}  // namespace tutti::dp::launcher
