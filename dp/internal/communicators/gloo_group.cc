// LibTorch's CMake package defines it too.
#ifndef USE_C10D_GLOO
#define USE_C10D_GLOO
#endif

#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <cstdlib>
#include <iostream>
#include <sstream>

#include "tutti/dp/internal/communicators/c10d_communicator.h"

namespace tutti::dp::internal {

std::unique_ptr<Communicator> make_gloo_group(const Membership& membership) {
  using Gloo = c10d::ProcessGroupGloo;
  c10::intrusive_ptr<Gloo::Options> options;
  if (membership.loopback && std::getenv("GLOO_SOCKET_IFNAME") == nullptr) {
    options = Gloo::Options::create(membership.timeout);
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  } else {
    options = Gloo::Options::create_default(membership.timeout);
  }
  // Gloo greets on standard output, which belongs to the program's results.
  std::stringbuf greeting;
  const auto restore =
      c10::make_scope_exit([output = std::cout.rdbuf(&greeting)] { std::cout.rdbuf(output); });
  return adapt_c10d(
      c10::make_intrusive<Gloo>(membership.store, membership.rank, membership.size, options),
      membership, c10::kCPU);
}

}  // namespace tutti::dp::internal
