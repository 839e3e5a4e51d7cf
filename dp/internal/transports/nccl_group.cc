// LibTorch's CMake package defines it too.
#ifndef USE_C10D_NCCL
#define USE_C10D_NCCL
#endif

#include <ATen/cuda/CUDAContext.h>

#include <cstdlib>

#include "tutti/dp/internal/transports/c10d_communicator.h"
#include "tutti/dp/internal/transports/nccl.h"
#include "tutti/dp/internal/transports/nccl_environment.h"
#include "tutti/internal/base/libtorch.h"

#include TUTTI_C10D_NCCL_HEADER

namespace tutti::dp::internal {

std::string nccl_identity(c10::Device device) {
  if (!device.is_cuda()) return "";
  const auto& uuid = at::cuda::getDeviceProperties(device.index())->uuid;
  // NCCL takes processes with different host ids for different machines.
  const char* host = std::getenv("NCCL_HOSTID");
  return std::string(uuid.bytes, sizeof(uuid.bytes)) + (host ? host : "");
}

std::unique_ptr<Communicator> make_nccl_group(const Membership& membership, c10::Device device) {
  set_nccl_environment();
  using Group = TUTTI_C10D_NCCL_GROUP;
  auto options = Group::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = membership.timeout;
  const auto group =
      c10::make_intrusive<Group>(membership.store, membership.rank, membership.size, options);
  if (base_internal::kNcclGroupBindsDevice) group->setBoundDeviceId(device);
  return adapt_c10d(group, membership, c10::kCUDA);
}

}  // namespace tutti::dp::internal
