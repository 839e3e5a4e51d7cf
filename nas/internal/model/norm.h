#pragma once

#include <torch/nn/module.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tutti/internal/ops/images.h"

// BatchNorm for many layers at once. A supernet has about 900, and one exchange between the
// replicas for each would take longer than the convolutions.
namespace tutti::nas::internal {

// A layer's tensors, which it registers on its owner as <name>_weight and so on.
struct Norm {
  // As in torch::nn::BatchNorm2d.
  static constexpr double kEpsilon = 1e-5;
  static constexpr double kMomentum = 0.1;

  Norm(torch::nn::Module& owner, const std::string& name, int64_t channels, bool affine);

  at::Tensor weight;  // Undefined, with the bias, if it is not affine.
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
};

// Values [B, H, W, C] that are still to be normalised, unless `norm` is null.
struct Pending {
  ops::Measured measured;
  const Norm* norm = nullptr;
};

// Normalised values are values * scale + shift. Both are [layers, C].
struct Affine {
  at::Tensor scale;
  at::Tensor shift;
};

// Decides, for one forward pass, which statistics normalise.
class Normalizer {
 public:
  // The batch's in training, by dp's rule for BatchNorm; otherwise the running ones.
  explicit Normalizer(bool training) : mode_(training ? Mode::kBatch : Mode::kRunning) {}
  // Those of this thread's rows, which it adds to `record`. No buffer changes.
  static Normalizer recording(std::vector<Affine>& record);
  // Those that a pass through the same layers recorded.
  static Normalizer replaying(const std::vector<Affine>& record);

  // Whether fit() needs the values' moments.
  bool measures() const { return mode_ == Mode::kBatch || mode_ == Mode::kRecord; }

  // The layers have the same shape, and either all or none are affine.
  Affine fit(const std::vector<Pending>& layers);

  // Each layer's normalised values.
  std::vector<at::Tensor> apply(const std::vector<Pending>& layers);

 private:
  enum class Mode { kBatch, kRunning, kRecord, kReplay };

  // The mean and the variance, [layers, C] each.
  std::pair<at::Tensor, at::Tensor> statistics(const std::vector<Pending>& layers) const;

  Mode mode_;
  std::vector<Affine>* recorded_ = nullptr;
  const std::vector<Affine>* replayed_ = nullptr;
  size_t next_ = 0;
};

}  // namespace tutti::nas::internal
