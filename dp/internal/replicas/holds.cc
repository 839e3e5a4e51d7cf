#include "tutti/dp/internal/replicas/holds.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <stdexcept>

#include "tutti/dp/internal/replicas/fingerprint.h"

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

void Holds::audit(const std::vector<at::Tensor>& trusted) {
  constexpr size_t kSampled = 8;
  constexpr size_t kMostPending = 4;
  std::vector<at::Tensor> chosen;
  std::vector<at::Tensor> parts;
  for (size_t i = 0; i < trusted.size(); i += (trusted.size() / kSampled) | 1U)
    parts.push_back(bytes_in_memory(chosen.emplace_back(trusted[i])).slice(0, 0, 256));
  const auto now = parts.empty() ? at::Tensor() : at::cat(parts);
  const auto same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (!sample_.defined() || !std::ranges::equal(chosen, sampled_, same)) {
    sampled_ = chosen;
    sample_ = now;
  } else if (verdicts_.size() < kMostPending) {
    verdicts_.emplace_back(now.ne(sample_).any());
  }
  for (; !verdicts_.empty() && verdicts_.front().get().defined(); verdicts_.pop_front()) {
    if (!verdicts_.front().get().item<bool>()) continue;
    verdicts_.clear();
    drop_sample();
    throw std::logic_error(
        "the weights were changed under hold_weights(), so the replicas have used old ones. Let "
        "the guard end before the optimizer steps, or hold only the frozen weights");
  }
}

}  // namespace tutti::dp::internal
