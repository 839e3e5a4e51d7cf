#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "tutti/dp/sync_batch_norm.h"

namespace tutti::dp::models {

// All that a SyncBatchNorm in training mode does apart from the passes over its input, for a model
// that has kernels for those. Other replicas may call the layer itself meanwhile.
class SharedMoments {
 public:
  // `own` is [3, C]: the mean, the biased variance and the count of the valid values in `input`.
  // Counts the batch and moves the running statistics.
  SharedMoments(SyncBatchNormImpl& layer, const at::Tensor& input, const at::Tensor& own);

  // The same, to normalise by. They follow Options::batch_norm.
  const at::Tensor& values() const { return values_; }

  // The pull of all values behind those, from this shard's. dp/internal/batch_norm/normalize.cc
  // defines it. Call this once if the input needs a gradient.
  at::Tensor whole_pull(const at::Tensor& own) const;

 private:
  at::Tensor values_;
  std::optional<std::string> name_;
};

}  // namespace tutti::dp::models
