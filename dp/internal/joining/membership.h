#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

namespace tutti::dp::internal {

class OpenGroups;

// The calls that join a group, as the log names them.
inline constexpr const char* kFromEnvironment = "ProcessGroup::from_environment()";
inline constexpr const char* kJoin = "ProcessGroup::join()";

// What a process needs to join a c10d group.
struct Membership {
  c10::intrusive_ptr<c10d::Store> store;
  // A second connection, for reports while c10d waits on the first. All groups share its keys.
  c10::intrusive_ptr<c10d::Store> side_store;
  int rank = 0;
  int size = 1;
  std::chrono::milliseconds timeout{0};
  // Where Gloo listens, unless GLOO_SOCKET_IFNAME is set.
  std::string address;
  const char* call = kJoin;
  // Set by the first transport error. The groups of one job share it, so that none waits again.
  std::shared_ptr<std::atomic<bool>> broken = std::make_shared<std::atomic<bool>>(false);
  // Set once the job's Control exists. Copies of a membership share this too.
  std::shared_ptr<OpenGroups> nccl_groups{};
};

}  // namespace tutti::dp::internal
