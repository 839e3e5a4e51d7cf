#include "tutti/dp/internal/transports/nccl.h"

namespace tutti::dp::internal {

std::string nccl_identity(c10::Device /*device*/) { return ""; }

std::unique_ptr<Communicator> make_nccl_group(const Membership& /*membership*/,
                                              c10::Device /*device*/) {
  return nullptr;
}

}  // namespace tutti::dp::internal
