#include "tutti/tests/property/program.h"

#include <torch/torch.h>

#include <random>

#include "tutti/tests/support/checks.h"

namespace tutti::testing::property {
namespace {

using at::Tensor;

Tensor derive(Source source, const Tensor& leaf, const Network& first) {
  if (source == Source::kConstant) return leaf.detach();
  if (source == Source::kLeaf) return leaf;
  if (source == Source::kComputed) return leaf.sin();
  return leaf.to(first.gain.device()) * first.gain;
}

// Bounded, so that steep layers do not magnify rounding errors.
Tensor penalty_of(const Tensor& value, const Tensor& x) {
  const auto slope = torch::autograd::grad({value}, {x}, {}, /*retain_graph=*/true,
                                           /*create_graph=*/true)[0];
  return slope.tanh().square().sum().to(value.device());
}

}  // namespace

Net make_first(const Case& drawn, bool plain) {
  auto net =
      std::make_shared<Network>(NetworkOptions{.seed = drawn.seed,
                                               .twice_differentiable = drawn.penalty,
                                               .checkpoints = drawn.checkpoints && !plain,
                                               .has_script_layer = drawn.script != Script::kNone,
                                               .runs_script = !plain});
  if (drawn.second && drawn.second->home == Second::Home::kRegistered)
    net->second = net->register_module("second", make_second(drawn, *drawn.second, plain));
  return net;
}

Net make_second(const Case& drawn, const Second& second, bool plain) {
  auto net = std::make_shared<Network>(NetworkOptions{.seed = drawn.seed + 500000,
                                                      .needs_batch_norm = true,
                                                      .twice_differentiable = drawn.penalty,
                                                      .checkpoints = drawn.checkpoints && !plain});
  if (second.role == Second::Role::kFrozen) {
    for (auto& parameter : net->parameters()) parameter.requires_grad_(false);
  }
  return net;
}

void prepare(const Case& drawn, Network& first, Network* second) {
  first.train(drawn.training);
  if (drawn.second) second->train(drawn.second->training);
  for (const Network* net : {&first, second}) {
    if (!net || !drawn.has_old_gradients) continue;
    for (auto& parameter : net->parameters()) parameter.mutable_grad() = at::ones_like(parameter);
  }
}

Data make_data(const Case& drawn, int64_t begin, int64_t end, const Network& first) {
  std::mt19937 random(drawn.seed + 250000);
  torch::manual_seed(drawn.seed);
  const auto rows = [&] { return noise({drawn.rows(), kWidth, kFrames}).slice(0, begin, end); };
  Data data;
  data.hook = drawn.hook && !drawn.hook_refusal();
  data.batch.x = rows().clone().requires_grad_(drawn.input_needs_gradient);
  if (random() % 2 == 0) data.batch.offset = rows();
  for (size_t i = random() % 4; i > 0; --i) {
    auto& terms = data.batch.terms[std::string(1 + random() % 2, 'k')];
    terms.push_back(rows());
  }
  data.time_major = rows().permute({2, 0, 1});
  data.weights.assign(drawn.weights.begin() + begin, drawn.weights.begin() + end);

  const auto leaf = [&](c10::Device device) {
    return data.leaves.emplace_back(noise({kWidth, kFrames}).to(device).requires_grad_());
  };
  // Several shared tensors may come from one leaf.
  const std::vector leaves = {leaf(at::kCPU), leaf(first.gain.device())};
  for (const Source source : drawn.shared)
    data.shared.push_back(derive(source, leaves[random() % 2], first));
  if (drawn.captured) data.captured = derive(*drawn.captured, leaf(first.gain.device()), first);
  return data;
}

Tensor combine(const Batch& batch, const Tensor& time_major, const std::vector<Tensor>& shared,
               const Tensor& captured) {
  auto y = batch.x;
  for (const auto& table : shared) y = y * table.cos();
  if (captured.defined()) y = y * captured.to(y.device()).cos();
  y = y + time_major.permute({1, 2, 0});
  if (batch.offset) y = y + *batch.offset;
  for (const auto& [name, terms] : batch.terms) {
    for (const auto& term : terms) y = y + term * static_cast<double>(name.size());
  }
  return y;
}

Tensor hooked(const Data& data, const Tensor& y) {
  if (data.hook && y.requires_grad())
    y.register_hook(
        [](const Tensor& gradient) { return gradient.defined() ? gradient.tanh() : gradient; });
  return y;
}

Tensor through_second(const Case& drawn, Tensor y, const Network::Step& forward) {
  if (!drawn.second) return y;
  for (int call = 0; call < drawn.second->calls; ++call) {
    const auto z = forward(y);
    y = y + (drawn.second->role == Second::Role::kDetached ? z.detach() : z).tanh();
  }
  return y;
}

Terms loss_terms(const Case& drawn, const Tensor& x, const Tensor& y,
                 const std::vector<double>& weights) {
  const auto weight = torch::tensor(weights, torch::kDouble).to(y.device());
  auto sum = (y.square().sum(2).sum(1) * weight).sum();
  if (drawn.penalty && drawn.way != Way::kApply) sum = sum + penalty_of(y.sum(), x);
  // Few enough that a shard, or a small batch, often has none.
  const auto chosen = x.detach().gt(1.5).to(y.device());
  return {sum, weight.sum(), (y.sin() * chosen).sum(), chosen.sum()};
}

Tensor whole_loss(const Case& drawn, const Terms& terms) {
  auto loss = terms.sum / terms.count.clamp_min(1);
  if (!drawn.two_terms) return loss;
  return loss + kOtherFactor * terms.other_sum / terms.other_count.clamp_min(1);
}

void backward_from(const Case& drawn, const Outputs& outputs, const Tensor& x) {
  if (drawn.rows() == 0) return;
  auto value = outputs.loss + outputs.total.mean();
  if (outputs.y.defined()) value = value + outputs.y.sin().mean();
  if (drawn.penalty) value = value + penalty_of(value, x);
  value.backward();
}

}  // namespace tutti::testing::property
