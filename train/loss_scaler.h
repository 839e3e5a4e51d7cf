#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "tutti/dp/collective/process_group.h"

namespace tutti::train {

// The defaults are those of Python's GradScaler.
struct LossScalerOptions {
  double initial_scale = 65536;
  // The scale is multiplied by this after `growth_interval` good steps in a row.
  double growth_factor = 2;
  // And by this after a step that overflowed.
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;
};

// Keeps float16 gradients from vanishing: multiply the loss by scale(), and unscale the gradients.
//
//   (scaler.scale() * loss).backward();
//   if (scaler.unscale(net->parameters())) optimizer.step();
//
// Replicas may call scale() at once. Call the rest from one thread.
class LossScaler {
 public:
  // Throws std::invalid_argument for an option out of range.
  explicit LossScaler(const LossScalerOptions& options = {}, dp::ProcessGroup group = {});

  // It stays between 2^-24 and 2^64.
  double scale() const { return scale_; }

  // Divides the parameters' gradients by the scale, and chooses the next scale. Returns false on
  // every rank if a gradient on any is not finite: leave that step out. Call it once a step on
  // every rank, before clipping, with the parameters of all optimizers. It waits for the devices.
  [[nodiscard]] bool unscale(const std::vector<at::Tensor>& parameters);

 private:
  friend class Checkpoints;

  LossScalerOptions options_;
  dp::ProcessGroup group_;
  double scale_;
  int64_t good_steps_ = 0;
};

}  // namespace tutti::train
