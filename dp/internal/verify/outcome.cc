#include "tutti/dp/internal/verify/outcome.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>

#include <algorithm>
#include <list>
#include <memory>
#include <utility>

#include "tutti/dp/internal/tensors/fan_out.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

// Relative to the largest entry. Summing in another order costs far less than this.
double tolerance_of(const at::Tensor& tensor) {
  const auto dtype = c10::toRealValueType(tensor.scalar_type());
  if (!c10::isFloatingType(dtype)) return 0;
  // GPUs may multiply float32 as TF32, with ten bits.
  return dtype == at::kDouble  ? 1e-8
         : dtype == at::kFloat ? (tensor.is_cuda() ? 5e-3 : 2e-4)
                               : 5e-2;
}

Observed value_of(std::string name, const at::Tensor& tensor) {
  if (!tensor.defined()) return {.name = std::move(name), .text = "undefined"};
  const auto host = tensor.detach().cpu().to_dense().resolve_conj();
  return {
      .name = std::move(name),
      .tensor =
          (host.is_complex() ? at::view_as_real(host) : host).to(at::kDouble, false, /*copy=*/true),
      .text = c10::str("of shape ", tensor.sizes()),
      .tolerance = tolerance_of(tensor)};
}

// Puts the master's tensors and gradients back when it ends. Until then the gradients start empty.
class Snapshot {
 public:
  explicit Snapshot(const Inventory& master) : tensors_(master.parameters.tensors) {
    for (const auto& parameter : tensors_)
      gradients_.push_back(std::exchange(parameter.mutable_grad(), {}));
    tensors_.insert(tensors_.end(), master.buffers.tensors.begin(), master.buffers.tensors.end());
    for (const auto& tensor : tensors_) values_.push_back(tensor.detach().clone());
  }
  Snapshot(const Snapshot&) = delete;
  ~Snapshot() {
    for (size_t i = 0; i < gradients_.size(); ++i) tensors_[i].mutable_grad() = gradients_[i];
    overwrite(tensors_, values_);
  }

 private:
  std::vector<at::Tensor> tensors_;
  std::vector<at::Tensor> gradients_;
  std::vector<at::Tensor> values_;
};

// The first model's, and then those of the other wrappers that the function called.
Inventory all_tensors_of(const std::vector<std::shared_ptr<Engine>>& models) {
  Inventory all;
  for (size_t model = 0; model < models.size(); ++model) {
    for (const auto list : {&Inventory::parameters, &Inventory::buffers}) {
      const auto& [names, tensors] = models[model]->replicas().inventory(0).*list;
      for (size_t i = 0; i < names.size(); ++i) {
        (all.*list).names.push_back("'" + names[i] + (model == 0 ? "'" : "' of another wrapper"));
        (all.*list).tensors.push_back(tensors[i]);
      }
    }
  }
  return all;
}

// A fixed random projection of the outputs, since their plain sum is often constant.
std::vector<OutsideGradient> project(const Flattened& results) {
  std::vector<OutsideGradient> seeds;
  const auto generator = at::detail::createCPUGenerator(1);
  for (const auto& part : results.parts) {
    const auto tensor = part.kind == Flattened::Kind::kLoss ? part.loss.mean() : part.tensor;
    if (!tensor.defined() || !tensor.requires_grad()) continue;
    const auto seed = at::randn(tensor.sizes(), generator).to(tensor.scalar_type());
    seeds.push_back(
        {{edge_of(tensor.to_dense())}, transport_internal::move_to(seed, tensor.device())});
  }
  return seeds;
}

// Those of the parameters and the arguments. `means` has what the parameters have got already.
std::vector<Observed> observe_gradients(const NamedTensors& parameters, Gradients means,
                                        const std::vector<Argument>& arguments,
                                        const std::vector<OutsideGradient>& seeds) {
  means.resize(parameters.tensors.size());
  NamedTensors inputs;
  Gradients known;
  for (size_t i = 0; i < means.size(); ++i) {
    if (!parameters.tensors[i].requires_grad()) continue;
    inputs.names.push_back(parameters.names[i]);
    inputs.tensors.push_back(parameters.tensors[i]);
    known.push_back(means[i]);
  }
  const size_t count = known.size();
  for (const auto& argument : arguments) {
    if (!argument.tensor.requires_grad()) continue;
    inputs.names.push_back(argument.path);
    inputs.tensors.push_back(argument.tensor);
  }
  known.resize(inputs.tensors.size());

  torch::autograd::edge_list roots;
  std::vector<at::Tensor> values;
  for (const auto& seed : seeds) {
    roots.push_back(seed.to.edge);
    values.push_back(seed.gradient);
  }
  // The arguments' own graphs are needed again.
  const auto fresh = gradients_at(edges_of(inputs.tensors), roots, values, /*keep_graph=*/true);
  std::vector<Observed> gradients;
  for (size_t i = 0; i < known.size(); ++i) {
    // A backward pass that is nested in another writes to grad().
    const auto nested = i < count ? inputs.tensors[i].grad() : at::Tensor();
    gradients.push_back(value_of("the gradient of " + inputs.names[i],
                                 add_gradients(add_gradients(known[i], fresh[i]), nested)));
  }
  return gradients;
}

double largest(const Observed& value) {
  return value.tensor.defined() && value.tensor.numel() > 0
             ? value.tensor.nan_to_num(0, 0, 0).abs().max().item<double>()
             : 0;
}

// `floor` is the least magnitude that errors are measured against.
std::string first_difference(const std::vector<Observed>& one, const std::vector<Observed>& many,
                             double floor) {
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
  return {};
}

}  // namespace

Outcome observe(Engine& engine, const Subject& subject, Path path, std::optional<size_t> whole_on) {
  std::list<Snapshot> snapshots;
  std::vector<std::shared_ptr<Engine>> models;
  const auto include = [&](Engine& model) {
    snapshots.emplace_back(model.replicas().inventory(0));
    models.push_back(model.shared_from_this());
  };
  include(engine);
  const Plan plan{.whole_on = whole_on, .local = true, .on_guest = include};
  Outcome outcome;
  Sums sums(engine.replicas().size());
  const Flattened results =
      path == Path::kApply
          ? subject.apply([&](Scatterer& inputs, const ShardFunction& function) {
              Results joined = apply_step(engine, plan, inputs, function);
              outcome.unmarked = joined.gatherer->unmarked;
              return joined;
            })
          : subject.backward([&](Scatterer& inputs, const ShardFunction& function) {
              Trained trained = trial_step(engine, plan, inputs, function, sums);
              outcome.unmarked = trained.extras.gatherer->unmarked;
              return trained;
            });

  for (const auto& part : results.parts) {
    const auto tensor = part.kind == Flattened::Kind::kLoss ? part.loss.mean() : part.tensor;
    if (outcome.outputs.empty()) outcome.trains = tensor.defined() && tensor.requires_grad();
    outcome.outputs.push_back(tensor.defined() ? value_of(part.path, tensor)
                                               : Observed{.name = part.path, .text = part.note});
  }
  const Inventory master = all_tensors_of(models);
  outcome.gradients =
      observe_gradients(master.parameters, std::move(sums.reduced), subject.arguments,
                        path == Path::kApply ? project(results) : sums.outside);
  for (size_t i = 0; i < master.buffers.names.size(); ++i) {
    outcome.buffers.push_back(
        value_of("the buffer " + master.buffers.names[i], master.buffers.tensors[i]));
  }
  return outcome;
}

Differences::Differences(const Outcome& one, const Outcome& many)
    : output(first_difference(one.outputs, many.outputs, 0)) {
  // What should be zero, as the gradient of a bias before BatchNorm, is all rounding error.
  const auto floor = [](const std::vector<Observed>& all) {
    double peak = 0;
    for (const auto& each : all) peak = std::max(peak, largest(each));
    return peak / 10;
  };
  gradient = first_difference(one.gradients, many.gradients, floor(one.gradients));
  buffer = first_difference(one.buffers, many.buffers, std::min(floor(one.buffers), 0.1));
}

std::string Differences::text() const {
  std::string all;
  for (const auto* each : {&output, &gradient, &buffer}) {
    if (!each->empty()) all += (all.empty() ? "" : "; ") + *each;
  }
  return all;
}

}  // namespace tutti::dp::internal
