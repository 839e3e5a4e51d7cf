#pragma once

#include <memory>
#include <string>

#include "tutti/dp/internal/transports/communicator.h"

// All that needs CUDA's headers. A build without CUDA links no_nccl.cc, where nothing is available.
namespace tutti::dp::internal {

struct Membership;

// Names the card, or is empty if NCCL cannot serve the device. NCCL refuses ranks that share one.
std::string nccl_identity(c10::Device device);

// c10d's NCCL process group. Every rank needs an identity of its own.
std::unique_ptr<Communicator> make_nccl_group(const Membership& membership, c10::Device device);

}  // namespace tutti::dp::internal
