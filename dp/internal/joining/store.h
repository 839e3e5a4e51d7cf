#pragma once

#include <chrono>

#include "tutti/dp/internal/joining/launch_environment.h"
#include "tutti/dp/internal/joining/membership.h"

// The key-value store through which the ranks of a job first find one another. Rank 0 hosts it,
// unless torchrun's agent does.
namespace tutti::dp::internal {

// Hosts or joins the job's TCPStore, and waits there for all ranks. Throws std::runtime_error with
// the address that it cannot reach, the other job that it found there, or the ranks that did not
// come.
Membership join_store(const LaunchEnvironment& environment, std::chrono::milliseconds timeout);

}  // namespace tutti::dp::internal
