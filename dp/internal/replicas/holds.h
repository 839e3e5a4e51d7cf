#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "tutti/dp/internal/tensors/readback.h"

namespace tutti::dp::internal {

// The caller's promises to leave tensors of the master alone. They are numbered from 1.
class Holds {
 public:
  // Holds the given tensors, or else all parameters, while the result lives.
  std::shared_ptr<const void> add(const std::optional<std::vector<at::Tensor>>& tensors);

  // The number of the last hold that began.
  uint64_t latest() const { return latest_; }
  // That of the oldest living hold on the tensor, if there is one.
  std::optional<uint64_t> oldest_on(const at::Tensor& tensor, bool is_parameter) const;
  bool holds_all() const { return oldest_on({}, true).has_value(); }

  // Starts to compare some of the held ones among `parameters` with their earlier values.
  void sample(std::span<const at::Tensor> parameters);
  // Throws std::logic_error if a comparison that has ended found a change. It does not wait.
  void judge();
  // After a change that is allowed.
  void drop_sample() { sample_.reset(); }

 private:
  struct Hold {
    uint64_t number;
    // Unset for all parameters.
    std::optional<std::unordered_map<const void*, at::Tensor>> tensors;
  };

  std::vector<std::weak_ptr<const Hold>> holds_;
  uint64_t latest_ = 0;
  // The holds, addresses and versions of the sample. Any other change shows by itself.
  std::vector<uint64_t> sampled_;
  at::Tensor sample_;
  std::deque<Readback> verdicts_;
};

}  // namespace tutti::dp::internal
