#include "tutti/dp/collective/internal/nccl.h"

namespace tutti::dp::internal {

std::unique_ptr<Backend> make_nccl_backend(const std::vector<c10::Device>& /*devices*/,
                                           std::chrono::milliseconds /*timeout*/) {
  return nullptr;
}

std::string nccl_identity(c10::Device /*device*/) { return ""; }

std::unique_ptr<Backend> make_nccl_group(const Membership& /*membership*/, c10::Device /*device*/) {
  return nullptr;
}

}  // namespace tutti::dp::internal
