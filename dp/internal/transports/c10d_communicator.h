#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <memory>

#include "tutti/dp/internal/joining/membership.h"
#include "tutti/dp/internal/transports/communicator.h"
#include "tutti/dp/internal/transports/open_groups.h"

// A Communicator over one of c10d's process groups, Gloo's or NCCL's. It turns their failures into
// one kind of exception that says which rank lost contact.
namespace tutti::dp::internal {

// Wraps a group that works on `type`. Tensors elsewhere are staged through the host.
std::unique_ptr<Communicator> adapt_c10d(c10::intrusive_ptr<c10d::Backend> group,
                                         const Membership& membership, c10::DeviceType type);

// Throws std::runtime_error within the time-out if a rank cannot connect, with that rank's cause.
std::unique_ptr<Communicator> make_gloo_group(const Membership& membership);

}  // namespace tutti::dp::internal
