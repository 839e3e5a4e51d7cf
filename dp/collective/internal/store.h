#pragma once

#include <chrono>

#include "tutti/dp/collective/internal/c10d_backend.h"
#include "tutti/dp/collective/internal/launch_environment.h"

namespace tutti::dp::internal {

// Hosts or joins the job's TCPStore. Throws std::runtime_error with the address and the cause.
Membership join_store(const LaunchEnvironment& environment, std::chrono::milliseconds timeout);

}  // namespace tutti::dp::internal
