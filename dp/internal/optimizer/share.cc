#include "tutti/dp/internal/optimizer/share.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "tutti/dp/internal/tensors/buckets.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

// The copies stand in for parameters, so the caller's modes must not mark or cast them.
struct PlainCopies {
  c10::InferenceMode normal{false};
  at::NoGradGuard no_grad;
  base_internal::NoAutocast no_autocast;
};

// Buckets deliver contiguous tensors, but a fused optimizer walks a parameter's memory, its
// gradient's and its state's in step.
at::Tensor in_step_with(const at::Tensor& tensor, const at::Tensor& like) {
  const bool differs = is_dense(tensor) && is_compact(like) && tensor.strides() != like.strides();
  return differs ? copy_laid_out_as(tensor, like) : tensor;
}

}  // namespace

TensorSet keys_of(const std::vector<at::Tensor>& tensors) {
  TensorSet keys;
  for (const auto& tensor : tensors) keys.insert(key_of(tensor));
  return keys;
}

std::vector<std::vector<at::Tensor>> divide_evenly(std::vector<at::Tensor> tensors, size_t count) {
  std::ranges::stable_sort(tensors, std::greater(), &at::Tensor::numel);
  std::vector<std::vector<at::Tensor>> parts(count);
  std::vector<int64_t> loads(count);
  for (auto& tensor : tensors) {
    const size_t lightest = std::ranges::min_element(loads) - loads.begin();
    loads[lightest] += tensor.numel();
    parts[lightest].push_back(std::move(tensor));
  }
  return parts;
}

TemporaryMove::TemporaryMove(const std::vector<at::Tensor>& tensors,
                             std::optional<c10::Device> device, int64_t bucket_bytes,
                             const std::vector<at::Tensor>& copies)
    : bucket_bytes_(bucket_bytes) {
  if (!device) return;
  const PlainCopies mode;
  std::vector<at::Tensor> data;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& tensor = tensors[i];
    const auto& gradient = tensor.grad();
    if (tensor.device() == *device && (!gradient.defined() || gradient.device() == *device))
      continue;
    moved_.push_back(tensor);
    own_data_.push_back(tensor.variable_data());
    own_gradients_.push_back(gradient);
    data.push_back(i < copies.size() && copies[i].defined() ? copies[i] : own_data_.back());
  }
  data = move_all(data, *device, bucket_bytes);
  const auto gradients = move_all(own_gradients_, *device, bucket_bytes);
  try {
    for (size_t i = 0; i < moved_.size(); ++i) {
      moved_[i].set_data(in_step_with(data[i], own_data_[i]));
      moved_[i].mutable_grad() = in_step_with(gradients[i], own_data_[i]);
    }
  } catch (...) {
    restore();
    throw;
  }
}

// A bucket at a time, so that their device never has a second copy of the share.
void TemporaryMove::keep_values(const TensorSet& except) const {
  const PlainCopies mode;
  auto wanted = own_data_;
  for (size_t i = 0; i < moved_.size(); ++i) {
    if (except.contains(key_of(moved_[i]))) wanted[i].reset();
  }
  for (const Bucket& bucket : make_buckets(wanted, bucket_bytes_)) {
    overwrite(at_places(own_data_, bucket.members),
              move_all(at_places(moved_, bucket.members), bucket.device, bucket_bytes_));
  }
  for (size_t i = 0; i < moved_.size(); ++i) {
    if (!is_dense(own_data_[i]))
      overwrite({own_data_[i]}, {transport_internal::move_to(moved_[i], own_data_[i].device())});
  }
}

void TemporaryMove::restore() {
  for (size_t i = 0; i < moved_.size(); ++i) {
    moved_[i].set_data(own_data_[i]);
    moved_[i].mutable_grad() = own_gradients_[i];
  }
}

void drop_taken(Share& share, TensorSet& taken) {
  const auto own = keys_of(share.parameters);
  for (auto& group : share.optimizer->param_groups()) {
    auto& dropped = share.dropped.emplace_back();
    for (const auto& tensor : std::exchange(group.params(), {})) {
      if (own.contains(key_of(tensor)) || taken.insert(key_of(tensor)).second) {
        group.params().push_back(tensor);
      } else {
        dropped.push_back(tensor);
        share.optimizer->state().erase(key_of(tensor));
      }
    }
  }
}

}  // namespace tutti::dp::internal
