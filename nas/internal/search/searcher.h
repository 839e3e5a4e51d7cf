#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tutti/device/policy.h"
#include "tutti/dp/data_parallel.h"
#include "tutti/internal/trainer/optimizer.h"
#include "tutti/internal/trainer/precision.h"
#include "tutti/internal/trainer/run.h"
#include "tutti/nas/internal/data/feed.h"
#include "tutti/nas/internal/search/controller.h"
#include "tutti/nas/internal/search/recipes.h"

namespace tutti::nas::internal {

struct SearcherOptions {
  dp::Options parallel = {};
  trainer::Precision precision = trainer::Precision::kFloat32;
  c10::ScalarType dtype = c10::get_default_dtype_as_scalartype();
  // How far the second-order gradient's finite difference moves the weights.
  double radius = 0.01;
};

// A supernet and its logits on their replicas, and the steps of the differentiable searches. Every
// rank makes the same calls, with its share of each batch. Not thread-safe.
//
// The devices keep the weights from call to call, so change them only through add_to().
class Searcher {
 public:
  Searcher(const SearchRecipe& recipe, const device::Placement& placement,
           const SearcherOptions& options = {});

  // Changes only the weights.
  trainer::StepResult train_weights(const Batch& batch, const Noise& noise, double learning_rate);

  // These add to the logits' gradient that of the validation loss and the penalty, and change no
  // parameter. The second takes the loss after one imagined step of the weights on `training`.
  at::Tensor first_order_gradient(const Batch& valid, const Noise& noise);
  at::Tensor second_order_gradient(const Batch& training, const Batch& valid, const Noise& noise,
                                   double learning_rate);

  // Changes only the logits, by their gradient. `loss` is what that came from.
  void train_logits(const at::Tensor& loss);

  // With the logits' softmax and the running statistics.
  at::Tensor classify(const at::Tensor& images);
  // Spares a run of classify() calls from sending the logits and statistics each time.
  [[nodiscard]] dp::WeightHold hold_for_inference();

  SearchModel& model() { return parallel_.module(); }
  const std::vector<c10::Device>& devices() const { return parallel_.devices(); }
  std::vector<at::Tensor> momenta() const { return weights_.momenta(); }
  // Resume before the next call.
  void add_to(train::Checkpoints& checkpoints);

 private:
  enum Wanted { kWeights = 1, kLogits = 2 };

  // Turns training mode on, and gradients for those parameters only.
  void want(int wanted);
  // For one call of the wrapper, which then waits for no check. It sends the logits and statistics,
  // and the weights only if they have changed.
  [[nodiscard]] dp::WeightHold hold_for_call();
  // Sets the weights to origin + factor * direction.
  void move_weights(const std::vector<at::Tensor>& origin, const std::vector<at::Tensor>& direction,
                    double factor);
  at::Tensor backward(int wanted, const Batch& batch, const Noise& noise);
  void add_penalty(const at::Tensor& images);
  // Its FLOPs over those of the costliest architecture, for images like these.
  at::Tensor cost(const Architecture& architecture, const at::Tensor& images);

  SearchRecipe recipe_;
  SearcherOptions options_;
  dp::DataParallel<SearchModel> parallel_;
  trainer::Optimizer weights_;
  trainer::Optimizer logits_;
  // From a call until the weights next change.
  std::optional<dp::WeightHold> held_weights_;
};

}  // namespace tutti::nas::internal
