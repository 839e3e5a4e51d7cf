#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tutti/dp/collective/process_group.h"

namespace tutti::dp::internal {
class BufferJournal;
}  // namespace tutti::dp::internal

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

  // Divides the parameters' gradients by the scale, and chooses the next scale. Call it once a step
  // on every rank, before clipping, with the parameters of all optimizers. It waits for the
  // devices.
  //
  // Returns false on every rank if a gradient on any is not finite: leave that step out. What the
  // step wrote to buffers has then been taken back: to any buffer of a dp::DataParallel's model,
  // and to other models' running statistics under autocast.
  //
  // Throws std::logic_error for a second call in one step, and std::invalid_argument for float16
  // weights.
  [[nodiscard]] bool unscale(const std::vector<at::Tensor>& parameters);

 private:
  friend class Checkpoints;

  // A parameter as the last good unscale() left it.
  struct Unscaled {
    at::Tensor parameter;
    int64_t version = 0;
    at::Tensor sample;
  };

  bool would_unscale_twice(const std::vector<at::Tensor>& parameters,
                           const std::vector<at::Tensor>& gradients) const;
  void remember(const std::vector<at::Tensor>& parameters);

  LossScalerOptions options_;
  dp::ProcessGroup group_;
  double scale_;
  int64_t good_steps_ = 0;
  std::vector<Unscaled> last_;
  std::shared_ptr<dp::internal::BufferJournal> journal_;
};

}  // namespace tutti::train
