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
                             std::optional<c10::Device> device, int64_t bucket_bytes)
    : bucket_bytes_(bucket_bytes) {
  if (!device) return;
  const PlainCopies mode;
  for (const auto& tensor : tensors) {
    if (tensor.device() == *device) continue;
    moved_.push_back(tensor);
    own_data_.push_back(tensor.variable_data());
    own_gradients_.push_back(tensor.grad());
  }
  const auto data = move_all(own_data_, *device, bucket_bytes);
  const auto gradients = move_all(own_gradients_, *device, bucket_bytes);
  try {
    for (size_t i = 0; i < moved_.size(); ++i) {
      moved_[i].set_data(data[i]);
      moved_[i].mutable_grad() = gradients[i];
    }
  } catch (...) {
    restore();
    throw;
  }
}

void TemporaryMove::keep_values() const {
  if (moved_.empty()) return;
  const PlainCopies mode;
  auto values = move_all(moved_, own_data_[0].device(), bucket_bytes_);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = transport_internal::move_to(values[i], own_data_[i].device());
  }
  overwrite(own_data_, values);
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

void step_share(const Share& share, int64_t bucket_bytes) {
  if (!share.optimizer) return;
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  // An optimizer skips a parameter without a gradient, so that one need not travel.
  auto used = share.parameters;
  std::erase_if(used, [](const at::Tensor& tensor) { return !tensor.grad().defined(); });
  const TemporaryMove move(used, share.device, bucket_bytes);
  share.optimizer->step();
  move.keep_values();
}

}  // namespace tutti::dp::internal
