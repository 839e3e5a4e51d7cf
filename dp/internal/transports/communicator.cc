#include "tutti/dp/internal/transports/communicator.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>

namespace tutti::dp::internal {

std::vector<at::Tensor> Communicator::gather(const at::Tensor& own,
                                             const std::vector<int64_t>& sizes) {
  // Gloo's threads write to the result outside the caller's inference mode.
  const c10::InferenceMode normal(false);
  const int64_t width = std::ranges::max(sizes);
  const auto padded = own.new_zeros({width});
  padded.narrow(0, 0, own.numel()).copy_(own);
  const auto all = own.new_empty({std::ssize(sizes) * width});
  all_gather(all, padded)();
  std::vector<at::Tensor> parts;
  for (const int64_t size : sizes) parts.push_back(all.narrow(0, std::ssize(parts) * width, size));
  return parts;
}

}  // namespace tutti::dp::internal
