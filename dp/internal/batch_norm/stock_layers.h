#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <vector>

#include "tutti/dp/internal/workers/intercept.h"

// In training mode, LibTorch's BatchNorm modules refuse one value for each channel before they
// reach the operator, although the other replicas have more. So they are made to call it as if in
// eval mode, and the intercepted operator knows better.
namespace tutti::dp::internal {

struct StockLayer {
  std::shared_ptr<torch::nn::Module> module;
  // Members of the module.
  const at::Tensor* running_mean;
  const at::Tensor* batches;
  bool* tracks_statistics;
};

// The stock BatchNorm layers among `modules`. Those of a derived class may do more in eval mode, so
// they are included only on request.
std::vector<StockLayer> find_stock_layers(const std::vector<torch::nn::Module*>& modules,
                                          bool derived);

// Switches the layers while it lives. A layer with running statistics is in eval mode only from the
// moment when it counts a batch until its operator runs. One without them does the same in either
// mode, and is switched throughout.
class EvalDisguise final : public WriteWatcher {
 public:
  explicit EvalDisguise(const std::vector<StockLayer>& layers);
  EvalDisguise(const EvalDisguise&) = delete;
  ~EvalDisguise() override;

  void before_write(const at::Tensor& target, const std::string& op) override;

  // Whether an eval-mode call with this running mean, which may be undefined, is really training.
  bool unmask(const at::Tensor& running_mean);

 private:
  struct Switched {
    const StockLayer* layer;
    bool was_training;
    bool tracked;
  };

  const std::vector<StockLayer>& layers_;
  std::vector<Switched> without_statistics_;
  const StockLayer* counted_ = nullptr;
};

}  // namespace tutti::dp::internal
