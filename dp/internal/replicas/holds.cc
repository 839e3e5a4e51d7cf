#include "tutti/dp/internal/replicas/holds.h"

#include <ATen/Functions.h>

#include <stdexcept>

#include "tutti/dp/internal/replicas/fingerprint.h"
#include "tutti/dp/internal/tensors/buckets.h"

namespace tutti::dp::internal {

std::shared_ptr<const void> Holds::add(const std::optional<std::vector<at::Tensor>>& tensors) {
  const auto hold = std::make_shared<Hold>(Hold{++latest_, std::nullopt});
  if (tensors) {
    hold->tensors.emplace();
    for (const auto& tensor : *tensors)
      hold->tensors->emplace(tensor.unsafeGetTensorImpl(), tensor);
  }
  std::erase_if(holds_, [](const auto& each) { return each.expired(); });
  holds_.push_back(hold);
  return hold;
}

std::optional<uint64_t> Holds::oldest_on(const at::Tensor& tensor, bool is_parameter) const {
  for (const auto& each : holds_) {
    const auto hold = each.lock();
    if (!hold) continue;
    if (hold->tensors ? hold->tensors->contains(tensor.unsafeGetTensorImpl()) : is_parameter)
      return hold->number;
  }
  return std::nullopt;
}

void Holds::sample(std::span<const at::Tensor> parameters) {
  constexpr size_t kSampled = 8;
  constexpr size_t kMostPending = 4;
  std::vector<at::Tensor> held;
  for (const at::Tensor& each : parameters) {
    if (each.requires_grad() && is_dense(each) && !each.is_inference() && oldest_on(each, true))
      held.push_back(each);
  }
  std::vector<uint64_t> chosen;
  std::vector<at::Tensor> parts;
  for (size_t i = 0; i < held.size(); i += (held.size() / kSampled) | 1U) {
    chosen.insert(chosen.end(), {oldest_on(held[i], true).value_or(0),
                                 reinterpret_cast<uintptr_t>(held[i].const_data_ptr()),
                                 static_cast<uint64_t>(held[i]._version())});
    parts.push_back(bytes_in_memory(held[i]).slice(0, 0, 256));
  }
  const auto now = parts.empty() ? at::Tensor() : at::cat(parts);
  if (!sample_.defined() || chosen != sampled_ || now.numel() != sample_.numel()) {
    sampled_ = chosen;
    sample_ = now;
  } else if (verdicts_.size() < kMostPending) {
    verdicts_.emplace_back(now.ne(sample_).any());
  }
}

void Holds::judge() {
  for (; !verdicts_.empty() && verdicts_.front().get().defined(); verdicts_.pop_front()) {
    if (!verdicts_.front().get().item<bool>()) continue;
    verdicts_.clear();
    drop_sample();
    throw std::logic_error(
        "the weights were changed under hold_weights(), so the replicas have used old ones. Let "
        "the guard end before the optimizer steps or you edit a weight, or hold only the others");
  }
}

}  // namespace tutti::dp::internal
