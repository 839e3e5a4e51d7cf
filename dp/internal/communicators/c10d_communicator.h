#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <chrono>
#include <memory>

#include "tutti/dp/internal/communicators/communicator.h"

// A Communicator over one of c10d's process groups, Gloo's or NCCL's. It turns their failures into
// one kind of exception that says which rank lost contact.
namespace tutti::dp::internal {

// What a process needs to join a c10d group.
struct Membership {
  c10::intrusive_ptr<c10d::Store> store;
  int rank = 0;
  int size = 1;
  std::chrono::milliseconds timeout{0};
  // All ranks are on this machine, so nothing needs to listen beyond it.
  bool loopback = false;
  // Set by the first transport error. The groups of one job share it, so that none waits again.
  std::shared_ptr<std::atomic<bool>> broken;
};

// Wraps a group that works on `type`. Tensors elsewhere are staged through the host.
std::unique_ptr<Communicator> adapt_c10d(c10::intrusive_ptr<c10d::Backend> group,
                                         const Membership& membership, c10::DeviceType type);

std::unique_ptr<Communicator> make_gloo_group(const Membership& membership);

}  // namespace tutti::dp::internal
