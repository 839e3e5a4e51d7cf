#include "tutti/dp/internal/gradients/scale.h"

#include <ATen/Functions.h>

#include <limits>

#include "tutti/dp/internal/gradients/owners.h"
#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {

Scale::Scale(const Count& count) : number_(count.number() > 0 ? 1 / count.number() : 0) {
  if (const auto& total = count.tensor(); total.defined()) {
    tensor_ = at::where(total.gt(0), total.reciprocal(), 0);
  }
}

at::Tensor Scale::times(const at::Tensor& gradient) const {
  return tensor_.defined() ? gradient.mul(transport_internal::move_to(tensor_, gradient.device()))
                           : gradient.mul(number_);
}

void Scale::apply(std::vector<at::Tensor>& tensors) const {
  if (!tensor_.defined() && number_ == 1) return;
  auto here = tensors;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_kept_elsewhere(tensors[i])) here[i].reset();
    if (here[i].defined() && !is_dense(here[i])) tensors[i] = times(here[i]);
  }
  for (const auto& bucket : make_buckets(here, std::numeric_limits<int64_t>::max())) {
    std::vector<at::Tensor> list;
    for (const size_t index : bucket.members) list.push_back(tensors[index]);
    if (tensor_.defined()) {
      at::_foreach_mul_(list, transport_internal::move_to(tensor_, bucket.device)
                                  .to(at::promote_types(bucket.dtype, at::kFloat)));
    } else {
      at::_foreach_mul_(list, number_);
    }
  }
}

}  // namespace tutti::dp::internal
