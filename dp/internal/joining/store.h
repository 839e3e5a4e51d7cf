#pragma once

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <chrono>
#include <cstdint>
#include <string>

#include "tutti/dp/internal/joining/launch_environment.h"
#include "tutti/dp/internal/joining/membership.h"

// The key-value store through which the ranks of a job first find one another. Rank 0 hosts it,
// unless torchrun's agent does.
namespace tutti::dp::internal {

enum class StoreRole { kClient, kHost, kHostHereOnly };

// A host may leave the port to the system, with 0. kHostHereOnly listens only at `host`.
c10::intrusive_ptr<c10d::TCPStore> open_store(const std::string& host, uint16_t port,
                                              StoreRole role, std::chrono::milliseconds timeout);

// Hosts or joins the job's TCPStore, and waits there for all ranks. Throws std::runtime_error with
// the address that it cannot reach, the other job that it found there, or the ranks that did not
// come.
Membership join_store(const LaunchEnvironment& environment, std::chrono::milliseconds timeout);

}  // namespace tutti::dp::internal
