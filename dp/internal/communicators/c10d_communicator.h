#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "tutti/dp/internal/communicators/communicator.h"
#include "tutti/dp/internal/communicators/open_groups.h"

// A Communicator over one of c10d's process groups, Gloo's or NCCL's. It turns their failures into
// one kind of exception that says which rank lost contact.
namespace tutti::dp::internal {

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
  // Set by the first transport error. The groups of one job share it, so that none waits again.
  std::shared_ptr<std::atomic<bool>> broken;
  // Copies of a membership share this too.
  std::shared_ptr<OpenGroups> nccl_groups = std::make_shared<OpenGroups>();
};

// Wraps a group that works on `type`. Tensors elsewhere are staged through the host.
std::unique_ptr<Communicator> adapt_c10d(c10::intrusive_ptr<c10d::Backend> group,
                                         const Membership& membership, c10::DeviceType type);

// Throws std::runtime_error within the time-out if a rank cannot connect, with that rank's cause.
std::unique_ptr<Communicator> make_gloo_group(const Membership& membership);

}  // namespace tutti::dp::internal
