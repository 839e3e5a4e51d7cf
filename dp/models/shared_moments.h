#pragma once

#include <optional>
#include <string>

#include "tutti/dp/internal/batch_norm/moments.h"

// A model that fuses BatchNorm into its kernels never calls the stock operator, so it asks here for
// the statistics of the whole batch.
namespace tutti::dp::models {

using internal::count_batch;
using internal::Moments;
using internal::NormArguments;

// All that BatchNorm in training mode does apart from the passes over its input, for any number of
// layers with one exchange. For a single layer, other replicas may call the layer itself meanwhile.
class SharedMoments {
 public:
  // `own` has this shard's moments, the layers side by side. Moves their running statistics.
  SharedMoments(c10::ArrayRef<NormArguments> layers, Moments own);

  // Those to normalise by, following Options::batch_norm. They have no gradient.
  const Moments& all() const { return all_; }
  bool is_own() const { return !name_; }

  // The gradient goes through sums over all values that are zero, such as the pull of
  // dp/internal/batch_norm/normalize.cc. This gives them from this shard's terms. Call it once.
  at::Tensor zero_sum(const at::Tensor& own) const;

 private:
  Moments all_;
  std::optional<std::string> name_;
};

// Whether this thread runs a shard that is not the whole batch.
bool is_divided();

}  // namespace tutti::dp::models
