#include "tutti/dp/verify.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "tutti/dp/internal/replicas/random_state.h"
#include "tutti/internal/base/errors.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

using Run = std::function<Flattened(const Plan&)>;

// A result or a gradient, on the host.
struct Value {
  std::string name;
  at::Tensor tensor{};
  std::string text{};
  double tolerance = 0;
};

struct Outcome {
  std::vector<Value> outputs;
  std::vector<Value> gradients;
};

// Relative to the largest entry. Summing in another order costs far less than this.
double tolerance_of(const at::Tensor& tensor) {
  const auto dtype = c10::toRealValueType(tensor.scalar_type());
  if (!c10::isFloatingType(dtype)) return 0;
  // GPUs may multiply float32 as TF32, with ten bits.
  return dtype == at::kDouble  ? 1e-8
         : dtype == at::kFloat ? (tensor.is_cuda() ? 5e-3 : 2e-4)
                               : 5e-2;
}

Value value_of(std::string name, const at::Tensor& tensor) {
  if (!tensor.defined()) return {.name = std::move(name), .text = "undefined"};
  const auto host = tensor.detach().cpu().to_dense().resolve_conj();
  return {
      .name = std::move(name),
      .tensor =
          (host.is_complex() ? at::view_as_real(host) : host).to(at::kDouble, false, /*copy=*/true),
      .text = c10::str("of shape ", tensor.sizes()),
      .tolerance = tolerance_of(tensor)};
}

// Differentiates a fixed random projection of the outputs, since their plain sum is often constant.
Outcome observe(Engine& engine, const Run& run, const Plan& plan) {
  const auto buffers = engine.replicas().inventory(0).buffers.tensors;
  std::vector<at::Tensor> saved;
  for (const auto& buffer : buffers) saved.push_back(buffer.detach().clone());
  const auto restore = c10::make_scope_exit([&] { overwrite(buffers, saved); });

  Outcome outcome;
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  const auto generator = at::detail::createCPUGenerator(1);
  for (const auto& part : run(plan).parts) {
    const auto tensor = part.kind == Flattened::Kind::kLoss ? part.loss.mean() : part.tensor;
    outcome.outputs.push_back(tensor.defined() ? value_of(part.path, tensor)
                                               : Value{.name = part.path, .text = part.note});
    if (!tensor.defined() || !tensor.requires_grad()) continue;
    roots.push_back(tensor.to_dense());
    seeds.push_back(transport_internal::move_to(
        at::randn(tensor.sizes(), generator).to(tensor.scalar_type()), tensor.device()));
  }
  const auto& parameters = engine.replicas().inventory(0).parameters;
  std::vector<at::Tensor> inputs;
  std::vector<std::string> names;
  for (size_t i = 0; i < parameters.tensors.size(); ++i) {
    if (!parameters.tensors[i].requires_grad()) continue;
    inputs.push_back(parameters.tensors[i]);
    names.push_back("the gradient of '" + parameters.names[i] + "'");
  }
  if (roots.empty() || inputs.empty()) return outcome;
  // The arguments' own graphs are needed again.
  const auto gradients = torch::autograd::grad(roots, inputs, seeds, /*retain_graph=*/true,
                                               /*create_graph=*/false, /*allow_unused=*/true);
  for (size_t i = 0; i < inputs.size(); ++i)
    outcome.gradients.push_back(value_of(names[i], gradients[i]));
  return outcome;
}

double largest(const Value& value) {
  return value.tensor.defined() && value.tensor.numel() > 0
             ? value.tensor.nan_to_num(0, 0, 0).abs().max().item<double>()
             : 0;
}

// `floor` is the least magnitude that errors are measured against.
std::optional<std::string> first_difference(const std::vector<Value>& one,
                                            const std::vector<Value>& many, double floor) {
  for (size_t i = 0; i < std::min(one.size(), many.size()); ++i) {
    const auto& a = one[i];
    const auto& b = many[i];
    if (a.text != b.text)
      return a.name + " is " + a.text + " on one device but " + b.text + " on many";
    const double allowed = a.tolerance * std::max(largest(a), floor);
    if (!a.tensor.defined() || a.tensor.allclose(b.tensor, 0, allowed, /*equal_nan=*/true))
      continue;
    return c10::str(a.name, " differs by up to ", a.tensor.sub(b.tensor).abs().max().item<double>(),
                    ", where its values reach ", largest(a));
  }
  if (one.size() != many.size()) return "the results have different structures";
  return std::nullopt;
}

std::optional<std::string> difference(const Outcome& one, const Outcome& many) {
  // A gradient that should be zero, as that of a bias before BatchNorm, is all rounding error.
  double floor = 0;
  for (const auto& gradient : one.gradients) floor = std::max(floor, largest(gradient) / 10);
  const auto output = first_difference(one.outputs, many.outputs, 0);
  const auto gradient = first_difference(one.gradients, many.gradients, floor);
  if (output && gradient) return *output + "; " + *gradient;
  return output ? output : gradient;
}

bool has_training_batch_norm(const Inventory& inventory) {
  return std::ranges::any_of(inventory.modules,
                             [](const auto* module) {
                               return module->is_training() &&
                                      module->name().find("BatchNorm") != std::string::npos;
                             }) ||
         (inventory.modules.empty() && inventory.training[0] &&
          std::ranges::any_of(inventory.buffers.names,
                              [](const auto& name) { return name.ends_with("running_mean"); }));
}

// Rules causes out by experiment, one at a time.
std::string likely_cause(Engine& engine, const Run& run, const Outcome& reference) {
  if (difference(reference, observe(engine, run, {.whole_on = 0}))) {
    return "dropout or another random layer, or a plain member that forward changes: two runs on "
           "one "
           "device differ too. Call eval() or turn dropout off, and verify again";
  }
  for (size_t replica = 1; replica < engine.replicas().size(); ++replica) {
    try {
      if (!difference(reference, observe(engine, run, {.whole_on = replica}))) continue;
    } catch (const ReplicaError&) {  // NOLINT(bugprone-empty-catch): failing is differing.
    }
    return c10::str(
        "a loose tensor or plain member: replica ", replica,
        " disagrees with the master even on the ",
        "whole batch. Pass tensors to register_buffer, and set members with for_each_replica");
  }
  if (engine.options().batch_norm == BatchNorm::kPerShard &&
      has_training_batch_norm(engine.replicas().inventory(0))) {
    return "per-shard BatchNorm. Set Options::batch_norm to dp::BatchNorm::kWholeBatch";
  }
  return "dependence on padding or batch mates: every replica is right on the whole batch, so a "
         "row's "
         "result depends on the other rows. Look for a mean, maximum or longest length over the "
         "batch, or for "
         "an argument that needs dp::shared. Mask the padding, or use dp::all_reduce";
}

}  // namespace

Report verify(Engine& engine, const Run& run) {
  engine.for_each_replica([](size_t) {});
  const RandomState random(engine.replicas().device_group().devices());
  const auto restore = c10::make_scope_exit([&] { random.restore(); });
  const auto reference = observe(engine, run, {.whole_on = 0});
  const auto many =
      c10::str(engine.replicas().size(), engine.replicas().size() == 1 ? " replica" : " replicas");

  std::optional<std::string> problem;
  try {
    problem = difference(reference, observe(engine, run, {}));
  } catch (const std::exception& error) {
    problem = c10::str("the split run fails. ", base_internal::message_of(error));
  }
  if (!problem) {
    return {
        .agrees = true,
        .text = c10::str("One device and ", many, " agree on every result and on the gradients of ",
                         reference.gradients.size(), " parameters.")};
  }
  return {.agrees = false,
          .text = c10::str("One device and ", many, " disagree: ", *problem,
                           problem->ends_with('.') ? "" : ".", "\nThe likely cause is ",
                           likely_cause(engine, run, reference), ".")};
}

}  // namespace tutti::dp::internal
