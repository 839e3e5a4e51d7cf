#pragma once

#include <string>

// These read and change this process's environment, which the ranks inherit. Not thread-safe.
namespace tutti::dp::launcher {

// Under `bazel run`, returns to the user's folder and forgets the launcher's runfiles.
void leave_bazel();

// Sets the variables that all ranks share. Port 0 picks a free one. Throws if the port is taken.
void describe_job(int ranks, int port);

void describe_rank(int rank);

// `name` itself if it has a slash, or else its first match in PATH. Throws if there is none.
std::string find_program(const std::string& name);

}  // namespace tutti::dp::launcher
