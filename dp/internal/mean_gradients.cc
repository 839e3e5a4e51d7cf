#include "tutti/dp/internal/mean_gradients.h"

#include <ATen/Functions.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "tutti/device/internal/link.h"
#include "tutti/dp/collective/internal/fan_out.h"

namespace tutti::dp::internal {
namespace {

using device::internal::move_to;

// One over a count, which may be on a device. Zero for a count of zero.
class Scale {
 public:
  explicit Scale(const Count& count) : number_(count.number() > 0 ? 1 / count.number() : 0) {
    if (const auto& total = count.tensor(); total.defined()) {
      tensor_ = at::where(total.gt(0), total.reciprocal(), 0);
    }
  }

  bool is_known_zero() const { return !tensor_.defined() && number_ == 0; }

  at::Tensor times(const at::Tensor& gradient) const {
    return tensor_.defined() ? gradient.mul(move_to(tensor_, gradient.device()))
                             : gradient.mul(number_);
  }

  // In place, with one launch for each dtype on an accelerator.
  void apply(std::vector<at::Tensor>& tensors) const {
    if (!tensor_.defined() && number_ == 1) return;
    for (auto& tensor : tensors) {
      if (tensor.defined() && !is_dense(tensor)) tensor = times(tensor);
    }
    for (const auto& bucket : make_buckets(tensors, std::numeric_limits<int64_t>::max())) {
      std::vector<at::Tensor> list;
      for (const size_t index : bucket.members) list.push_back(tensors[index]);
      if (tensor_.defined()) {
        at::_foreach_mul_(
            list, move_to(tensor_, bucket.device).to(at::promote_types(bucket.dtype, at::kFloat)));
      } else {
        at::_foreach_mul_(list, number_);
      }
    }
  }

 private:
  double number_;
  at::Tensor tensor_;
};

// All replicas are on one device. On the CPU each worker takes a share of the parameters.
Gradients mean_in_place(Engine& engine, std::vector<Gradients>& gradients, const Scale& scale) {
  const auto& parameters = engine.replicas().parameters(0);
  Gradients means(parameters.size());
  const auto sum = [&](size_t index) {
    for (auto& own : gradients) {
      if (index < own.size())
        accumulate_into(means[index], std::move(own[index]), parameters[index]);
    }
  };
  if (engine.workers().size() == 1 || !engine.replicas().master_device().is_cpu()) {
    for (size_t index = 0; index < means.size(); ++index) sum(index);
    scale.apply(means);
    return means;
  }
  std::vector<int64_t> loads(engine.workers().size());
  std::vector<std::vector<size_t>> shares(loads.size());
  for (size_t index = 0; index < means.size(); ++index) {
    const size_t lightest = std::ranges::min_element(loads) - loads.begin();
    shares[lightest].push_back(index);
    loads[lightest] += parameters[index].numel();
  }
  engine.workers().run([&](size_t worker) {
    for (const size_t index : shares[worker]) {
      sum(index);
      // While it is still in the cache.
      Gradients one = {means[index]};
      scale.apply(one);
      means[index] = one[0];
    }
  });
  return means;
}

std::unique_ptr<Reducer> start_round(Engine& engine, std::vector<Gradients>& gradients) {
  const auto members =
      std::ranges::count_if(gradients, [](const Gradients& own) { return !own.empty(); });
  auto reducer = std::make_unique<Reducer>(engine.replicas(), engine.peers(), members);
  for (size_t bucket = 0; bucket < reducer->buckets().size(); ++bucket) {
    for (size_t replica = 0; replica < gradients.size(); ++replica) {
      if (!gradients[replica].empty()) reducer->deposit(replica, bucket, gradients[replica]);
    }
  }
  reducer->flush();
  return reducer;
}

// What the hosts of all ranks know about a round, without asking a device.
struct Census {
  std::vector<bool> dense;
  // The sparse dimensions of a parameter's sparse gradient, or 0.
  std::vector<int64_t> sparse;
  // A nested backward delivered a gradient after its bucket had left.
  bool late = false;
  bool counts_on_device = false;
  bool outside = false;
  double count = 0;
  // Set if every rank has its loss on the host.
  std::optional<double> sum{};
};

Census take_census(Engine& engine, const Reducer& reducer, const Sums& sums) {
  const auto size = static_cast<int64_t>(engine.replicas().parameters(0).size());
  const auto votes = at::zeros({size + 2, 3}, at::kDouble);
  auto vote = votes.accessor<double, 2>();
  for (int64_t i = 0; i < size; ++i) {
    vote[i][0] = reducer.is_used(i) ? 1 : 0;
    for (const auto& own : sums.gradients) {
      if (own.empty() || !own[i].defined()) continue;
      if (is_dense(own[i])) {
        vote[size][0] = 1;
      } else {
        vote[i][1] = 1;
        vote[i][2] = static_cast<double>(own[i].sparse_dim());
      }
    }
  }
  vote[size][1] = sums.loss.count.tensor().defined() ? 1 : 0;
  vote[size][2] = sums.outside.empty() ? 0 : 1;
  vote[size + 1][0] = sums.loss.count.number();
  if (sums.loss.sum.is_cpu()) {
    vote[size + 1][1] = sums.loss.sum.item<double>();
  } else {
    vote[size + 1][2] = 1;
  }
  if (engine.peers()) engine.peers()->host().reduce({votes.view({-1})})();

  Census census{.dense = {},
                .sparse = {},
                .late = vote[size][0] > 0,
                .counts_on_device = vote[size][1] > 0,
                .outside = vote[size][2] > 0,
                .count = vote[size + 1][0]};
  if (vote[size + 1][2] == 0) census.sum = vote[size + 1][1];
  for (int64_t i = 0; i < size; ++i) {
    census.dense.push_back(vote[i][0] > 0);
    census.sparse.push_back(vote[i][1] > 0 ? static_cast<int64_t>(vote[i][2] / vote[i][1]) : 0);
  }
  return census;
}

Loss total_over_ranks(Engine& engine, const Loss& own, const Census& census) {
  if (census.sum && !census.counts_on_device) {
    return {.sum = at::full({}, *census.sum, own.sum.options()), .count = census.count};
  }
  const auto device = engine.replicas().master_device();
  const auto totals = at::zeros({2}, at::TensorOptions(device).dtype(at::kDouble));
  totals[0].copy_(move_to(own.sum, device));
  if (own.count.tensor().defined()) totals[1].copy_(move_to(own.count.tensor(), device));
  engine.peers()->bulk().reduce({totals})();
  return {
      .sum = totals[0].to(own.sum.scalar_type()),
      .count = census.counts_on_device ? Count(totals[1].add(census.count)) : Count(census.count)};
}

// Sparse gradients do not fit buckets. Between processes they travel dense.
at::Tensor sum_sparse(Engine& engine, std::vector<Gradients>& gradients, size_t index,
                      int64_t sparse_dims) {
  const auto& parameter = engine.replicas().parameters(0)[index];
  at::Tensor sum;
  for (auto& own : gradients) {
    if (own.empty() || is_dense(own[index])) continue;
    sum = add_gradients(sum, move_to(std::exchange(own[index], {}), parameter.device()));
  }
  if (!engine.peers()) return sum;
  const auto dense = sum.defined() ? sum.to_dense().contiguous()
                                   : at::zeros(parameter.sizes(), parameter.options());
  engine.peers()->bulk().reduce({dense.view({-1})})();
  return dense.to_sparse(sparse_dims);
}

// Waits for a round, and adds its scaled sums to `means`.
void add_round(Engine& engine, Reducer& reducer, const Census& census,
               std::vector<Gradients>& gradients, const Scale& scale, Gradients& means) {
  const auto& parameters = engine.replicas().parameters(0);
  auto flats = reducer.finish();
  scale.apply(flats);
  Gradients parts(parameters.size());
  for (size_t i = 0; i < flats.size(); ++i)
    unpack(reducer.buckets()[i], flats[i], parameters, parts);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (census.dense[i] && !means[i].defined() && parameters[i].is_contiguous()) {
      means[i] = parts[i].variable_data();
    } else if (census.dense[i]) {
      accumulate_into(means[i], parts[i], parameters[i]);
    }
    if (census.sparse[i] > 0) {
      accumulate_into(means[i], scale.times(sum_sparse(engine, gradients, i, census.sparse[i])),
                      parameters[i]);
    }
  }
}

void backward_outside(const std::vector<OutsideGradient>& outside, const Scale& scale) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (const auto& [target, gradient] : outside) {
    roots.push_back(target);
    seeds.push_back(scale.times(gradient));
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);
}

// An argument may derive from the master's parameters. Returns what reaches them that way.
Gradients through_arguments(const std::vector<at::Tensor>& parameters,
                            const std::vector<OutsideGradient>& outside, const Scale& scale) {
  Gradients gradients(parameters.size());
  const auto swap_all = [&] {
    for (size_t i = 0; i < parameters.size(); ++i)
      std::swap(gradients[i], parameters[i].mutable_grad());
  };
  {
    swap_all();
    const auto swap_back = c10::make_scope_exit(swap_all);
    backward_outside(outside, scale);
  }
  return gradients;
}

Gradients mean_in_buckets(Engine& engine, Sums& sums, std::unique_ptr<Reducer> reducer) {
  const auto& parameters = engine.replicas().parameters(0);
  if (!reducer) reducer = start_round(engine, sums.gradients);
  const auto census = take_census(engine, *reducer, sums);
  if (engine.peers()) sums.loss = total_over_ranks(engine, sums.loss, census);
  const Scale scale(sums.loss.count);
  Gradients means(parameters.size());
  add_round(engine, *reducer, census, sums.gradients, scale, means);

  const auto another_round = [&](const Scale& factor) {
    reducer = start_round(engine, sums.gradients);
    add_round(engine, *reducer, take_census(engine, *reducer, sums), sums.gradients, factor, means);
  };
  if (census.late) another_round(scale);
  if (census.outside && engine.peers() && !scale.is_known_zero()) {
    sums.gradients = {through_arguments(parameters, std::exchange(sums.outside, {}), scale)};
    another_round(Scale(1));
  }
  return means;
}

bool has_hooks(const at::Tensor& parameter) {
  namespace impl = torch::autograd::impl;
  return !parameter.is_leaf() || !impl::hooks(parameter).empty() ||
         impl::post_acc_grad_hooks(parameter) != nullptr;
}

void add_to_master(const std::vector<at::Tensor>& parameters, Gradients means,
                   const std::vector<OutsideGradient>& outside, const Scale& scale) {
  // Autograd goes first, since it may throw.
  backward_outside(outside, scale);
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> seeds;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!means[i].defined() || !parameters[i].requires_grad() || !has_hooks(parameters[i]))
      continue;
    roots.push_back(parameters[i]);
    seeds.push_back(std::exchange(means[i], {}));
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);

  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!means[i].defined() || !parameters[i].requires_grad()) continue;
    auto& gradient = parameters[i].mutable_grad();
    gradient = is_dense(gradient) ? gradient.add_(means[i]) : add_gradients(gradient, means[i]);
  }
}

}  // namespace

bool needs_buckets(Engine& engine) {
  return engine.peers() != nullptr || engine.replicas().fabric().devices().size() > 1;
}

at::Tensor deliver_mean(Engine& engine, Sums sums, std::unique_ptr<Reducer> started) {
  const at::NoGradGuard no_grad;
  const NoAutocast no_autocast;
  const auto& parameters = engine.replicas().parameters(0);
  if (!sums.loss.sum.defined()) {
    const bool precise = !parameters.empty() && parameters[0].scalar_type() == at::kDouble;
    sums.loss.sum = at::zeros({}, at::TensorOptions(engine.replicas().master_device())
                                      .dtype(precise ? at::kDouble : at::kFloat));
  }
  auto means = needs_buckets(engine)
                   ? mean_in_buckets(engine, sums, std::move(started))
                   : mean_in_place(engine, sums.gradients, Scale(sums.loss.count));
  auto loss = sums.loss.mean();
  const Scale scale(sums.loss.count);
  if (!scale.is_known_zero()) add_to_master(parameters, std::move(means), sums.outside, scale);
  return loss;
}

}  // namespace tutti::dp::internal
