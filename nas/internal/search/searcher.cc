#include "tutti/nas/internal/search/searcher.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "tutti/internal/io/model_folder.h"
#include "tutti/internal/trainer/hold.h"
#include "tutti/nas/internal/search/classification.h"

namespace tutti::nas::internal {
namespace {

using Tensors = std::vector<at::Tensor>;

constexpr trainer::OptimizerOptions kLogitAdam{.rule = trainer::Rule::kAdam,
                                               .weight_decay = 1e-3,
                                               .beta1 = 0.5,
                                               .beta2 = 0.999,
                                               .max_gradient_norm = 1e30};

// Leaves the gradients undefined.
Tensors take_gradients(const Tensors& parameters) {
  Tensors gradients;
  for (const at::Tensor& parameter : parameters) {
    const at::Tensor gradient = std::exchange(parameter.mutable_grad(), {});
    gradients.push_back(gradient.defined() ? gradient : at::zeros_like(parameter));
  }
  return gradients;
}

}  // namespace

Searcher::Searcher(const SearchRecipe& recipe, const device::Placement& placement,
                   const SearcherOptions& options)
    : recipe_(recipe),
      options_(options),
      parallel_(
          [&] {
            SearchModel model(
                SupernetOptions{recipe.space, recipe.weights.shape, recipe.partial_channels},
                recipe.edge_norms);
            model->to(options.dtype);
            return model;
          },
          placement, options.parallel),
      weights_(io::state_of(*model()->supernet), recipe.weights.optimizer),
      logits_(io::state_of(*model()->controller), kLogitAdam) {}

void Searcher::want(int wanted) {
  if (!model()->is_training()) model()->train();
  for (const at::Tensor& weight : weights_.parameters())
    weight.set_requires_grad((wanted & kWeights) != 0);
  for (const at::Tensor& logits : logits_.parameters())
    logits.set_requires_grad((wanted & kLogits) != 0);
}

dp::WeightHold Searcher::hold_for_call() {
  if (!held_weights_) held_weights_ = parallel_.hold_weights(weights_.parameters());
  return parallel_.hold_weights();
}

dp::WeightHold Searcher::hold_for_inference() { return trainer::hold_for_inference(parallel_); }

void Searcher::move_weights(const Tensors& origin, const Tensors& direction, double factor) {
  held_weights_.reset();
  const c10::AutoGradMode no_grad(false);
  at::_foreach_copy_(weights_.parameters(), origin);
  if (factor != 0) at::_foreach_add_(weights_.parameters(), direction, factor);
}

at::Tensor Searcher::backward(int wanted, const Batch& batch, const Noise& noise) {
  want(wanted);
  const auto loss = [this](SearchModel& net, const Batch& shard, const Noise& draw) {
    const Architecture architecture = net->controller->forward(draw);
    const trainer::Autocast autocast(options_.precision, shard.images.device().type());
    const at::Tensor logits =
        net->supernet->forward(shard.images, architecture, shard.rows, /*detach_arch=*/false);
    return dp::Loss{.sum = cross_entropy_sum(logits, shard.labels), .count = shard.labels.size(0)};
  };
  const auto held = hold_for_call();
  return parallel_.backward(loss, batch, dp::shared(noise));
}

trainer::StepResult Searcher::train_weights(const Batch& batch, const Noise& noise,
                                            double learning_rate) {
  const at::Tensor loss = backward(kWeights, batch, noise);
  held_weights_.reset();
  return {loss, weights_.step(learning_rate, loss)};
}

at::Tensor Searcher::first_order_gradient(const Batch& valid, const Noise& noise) {
  at::Tensor loss = backward(kLogits, valid, noise);
  add_penalty(valid.images);
  return loss;
}

// With w' = w - rate * d train(w, a) / dw, the gradient of valid(w', a) has the term
// -rate * d2 train / da dw * d valid / dw'. A central difference gives that product.
at::Tensor Searcher::second_order_gradient(const Batch& training, const Batch& valid,
                                           const Noise& noise, double learning_rate) {
  const Tensors& weights = weights_.parameters();
  const Tensors& logits = logits_.parameters();
  const Tensors earlier = take_gradients(logits);
  Tensors origin;
  for (const at::Tensor& weight : weights) origin.push_back(weight.detach().clone());
  backward(kWeights, training, noise);
  const Tensors step = take_gradients(weights);
  at::_foreach_add_(step, origin, recipe_.weights.optimizer.weight_decay);
  Tensors momenta = weights_.momenta();
  for (size_t i = 0; i < momenta.size(); ++i) {
    if (!momenta[i].defined()) momenta[i] = at::zeros_like(step[i]);
  }
  at::_foreach_add_(step, momenta, recipe_.weights.optimizer.beta1);
  move_weights(origin, step, -learning_rate);
  at::Tensor loss = backward(kWeights | kLogits, valid, noise);
  const Tensors direct = take_gradients(logits), direction = take_gradients(weights);

  const at::Tensor length = at::stack(at::_foreach_norm(direction)).norm().clamp_min(1e-30);
  at::_foreach_div_(direction, length);
  for (const double side : {1, -1}) {
    move_weights(origin, direction, side * options_.radius);
    backward(kLogits, training, noise);
    at::_foreach_add_(direct, at::_foreach_mul(take_gradients(logits), length),
                      -side * learning_rate / (2 * options_.radius));
  }
  move_weights(origin, direction, 0);
  for (size_t i = 0; i < logits.size(); ++i) logits[i].mutable_grad() = earlier[i] + direct[i];
  add_penalty(valid.images);
  return loss;
}

// It involves no image, so it is added once, here, and not in each replica.
void Searcher::add_penalty(const at::Tensor& images) {
  if (recipe_.flops_penalty == 0) return;
  (recipe_.flops_penalty * cost(model()->controller->forward(), images)).backward();
}

at::Tensor Searcher::cost(const Architecture& architecture, const at::Tensor& images) {
  const SearchSpace& space = recipe_.space;
  const auto flops = [&](const Architecture& each) {
    return model()->supernet->flops(each, images.size(2), images.size(3));
  };
  // FLOPs are linear in the weights, so their gradient is the table of costs.
  const c10::AutoGradMode with_grad(true);
  const at::Tensor any =
      at::zeros({space.edges(), std::ssize(space.ops)}, at::kDouble).requires_grad_();
  flops({{any}, {any}}).backward();
  const at::Tensor by_edge = any.grad().amax(1);
  double most = 0;
  for (int64_t node = 0; node < space.nodes; ++node) {
    // With edge norms, a node's edges count as one in all.
    const int64_t edges = recipe_.edge_norms ? 1 : node + 2;
    most += by_edge.narrow(0, SearchSpace::first_edge(node), edges).sum().item<double>();
  }
  return flops(architecture) / std::max(most, 1.0);
}

void Searcher::train_logits(const at::Tensor& loss) {
  logits_.step(recipe_.arch_learning_rate, loss);
}

at::Tensor Searcher::classify(const at::Tensor& images) {
  if (model()->is_training()) model()->eval();
  const auto held = hold_for_call();
  return parallel_.apply(
      [this](SearchModel& net, const at::Tensor& shard) {
        const trainer::Autocast autocast(options_.precision, shard.device().type());
        return net->supernet->forward(shard, net->controller->forward());
      },
      images);
}

void Searcher::add_to(train::Checkpoints& checkpoints) {
  held_weights_.reset();
  checkpoints.add("model", *model());
  weights_.add_to(checkpoints);
  logits_.add_to(checkpoints, "controller_optimizer");
}

}  // namespace tutti::nas::internal
