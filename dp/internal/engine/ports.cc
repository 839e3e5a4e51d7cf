#include "tutti/dp/internal/engine/ports.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "tutti/dp/internal/batch/gatherer.h"
#include "tutti/dp/internal/gradients/reduction.h"
#include "tutti/dp/internal/ranks/totals.h"
#include "tutti/dp/internal/tensors/graph.h"
#include "tutti/dp/internal/workers/refusal.h"
#include "tutti/internal/base/no_autocast.h"
#include "tutti/internal/transport/link.h"

namespace tutti::dp::internal {
namespace {

using torch::autograd::Edge;
using transport_internal::move_to;

// The leaf at the edge, or else a tensor of that shape which has no memory to speak of.
at::Tensor stand_in_for(const Edge& edge) {
  const at::Tensor leaf = leaf_of(*edge.function);
  const auto& tensor = tensor_at(edge);
  return leaf.defined() ? leaf
                        : at::empty({}, tensor.options().layout(at::kStrided))
                              .expand_symint(tensor.shape_as_dim_vector());
}

// This process's rows of the gradient, or undefined if it has no shards.
at::Tensor rows_of_process(const Port& port, const at::Tensor& like, const Gradients& pieces) {
  const int64_t axis = port.axis.value_or(0);
  auto shape = like.sizes().vec();
  Gradients parts;
  for (size_t shard = 0; shard < pieces.size(); ++shard) {
    shape[axis] = port.shapes[shard][axis];
    parts.push_back(
        pieces[shard].defined()
            ? pad_to(move_to(pieces[shard].to_dense(), like.device()), shape, 0)
            : at::zeros(shape,
                        at::TensorOptions(like.device()).dtype(type_of_sum(like.scalar_type()))));
  }
  if (parts.size() > 1) return at::cat(parts, axis);
  return parts.empty() ? at::Tensor() : parts[0].detach();
}

at::Tensor join_port_rows(Ranks& ranks, const Port& port, const at::Tensor& like,
                          const Gradients& pieces) {
  const bool is_used = std::ranges::any_of(pieces, &at::Tensor::defined);
  if (ranks.is_alone()) return is_used ? rows_of_process(port, like, pieces) : at::Tensor();
  const auto all = share(ranks, "the gradient of " + port.name,
                         {{"rows", {rows_of_process(port, like, pieces)}},
                          {"is used", {is_used ? at::empty({0}) : at::Tensor()}}});
  if (all[1].tensors.empty()) return {};
  return move_to(at::cat(all[0].tensors, port.axis.value_or(0)), like.device());
}

// `pieces` is by target, and then by shard.
Gradients add_whole(Engine& engine, Ranks& ranks, const std::vector<at::Tensor>& targets,
                    const std::vector<Shard>& shards, std::vector<Gradients> pieces) {
  if (targets.empty()) return {};
  const ReplicaSet& replicas = engine.replicas();
  std::vector<Gradients> by_replica(replicas.size());
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const auto device =
        replicas.placement().moves ? shards[shard].device : replicas.master_device();
    Gradients& own = by_replica[shards[shard].replica];
    own.resize(targets.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      at::Tensor piece = std::exchange(pieces[i][shard], {});
      if (is_dense(piece)) piece = move_to(piece, device);
      accumulate_into(own[i], std::move(piece), targets[i]);
    }
  }
  return Reduction({replicas, ranks, targets}, engine.workers(), by_replica).finish();
}

}  // namespace

at::Tensor Port::piece_of(const at::Tensor& whole, size_t shard) const {
  if (!axis) return whole;
  int64_t start = begin;
  for (size_t before = 0; before < shard; ++before) start += shapes[before][*axis];
  at::Tensor piece = whole.to_dense();
  for (int64_t dim = 0; dim < piece.dim(); ++dim)
    piece = piece.narrow(dim, dim == *axis ? start : 0, shapes[shard][dim]);
  return piece;
}

void Ports::add(const Destination& to, Port port, Edge edge) {
  places_[to.key()] = ports.size();
  ports.push_back(std::move(port));
  outside.push_back(std::move(edge));
}

void Ports::add_parameters(const std::vector<at::Tensor>& parameters) {
  for (size_t i = 0; i < parameters.size(); ++i)
    add({.parameter = i}, {"parameter " + std::to_string(i), true}, edge_of(parameters[i]));
}

void Ports::add_arguments(const Scatterer& inputs, const std::vector<Shard>& shards,
                          bool same_batch, bool same_whole) {
  for (size_t i = 0; i < inputs.arguments().size(); ++i) {
    const auto& [path, tensor, axis, batch] = inputs.arguments()[i];
    if (!tensor.requires_grad()) continue;
    Port port{path, same_batch || (same_whole && !axis)};
    if (axis) {
      const int64_t along = port.axis.emplace(c10::maybe_wrap_dim(*axis, tensor.dim()));
      port.begin = shards.empty() ? 0 : shards[0].spans[batch].begin;
      for (const Shard& shard : shards)
        port.shapes.emplace_back(tensor.sizes().vec())[along] = shard.spans[batch].rows;
    }
    add({.argument = i}, std::move(port), edge_of(tensor));
  }
}

bool Ports::add_edge(const Ranks& ranks, const Edge& edge) {
  if (!places_.contains(Destination{edge}.key())) add({edge}, {"a tensor in dp::per_sample"}, edge);
  if (ranks.is_alone()) return true;
  if (known_.empty()) known_ = Engine::parameters_with_group(ranks);
  const at::Tensor leaf = leaf_of(*edge.function);
  const auto found =
      std::ranges::find_if(known_, [&](const Term& each) { return each.tensor.is_same(leaf); });
  if (found != known_.end()) used_.insert(hash_of_name(found->name));
  return found != known_.end();
}

void Ports::mark_used(const Destination& to) {
  used_.insert(hash_of_name(ports[place_of(to)].name));
}

void Ports::share_used(const Ranks& ranks) {
  if (ranks.is_alone()) return;
  for (const auto& other :
       ranks.all_gather("the tensors in use", std::vector(used_.begin(), used_.end())))
    used_.insert(other.begin(), other.end());
  for (const auto& [name, parameter] : Engine::parameters_with_group(ranks)) {
    if (!parameter.requires_grad() || !used_.contains(hash_of_name(name))) continue;
    const Edge edge = edge_of(parameter);
    add_edge(ranks, edge);
    ports[place_of({edge})] = {name, /*is_common=*/true};
  }
}

void Ports::drop_unused_arguments() {
  for (const auto& [key, place] : places_) {
    const bool is_argument = std::get<2>(key).has_value();
    if (is_argument && !used_.contains(hash_of_name(ports[place].name))) outside[place] = {};
  }
}

void Ports::check_keeps_bits(const Ranks& ranks) const {
  if (!ranks.shards().are_fixed() || ranks.is_alone()) return;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].is_common || !outside[i].is_valid() || leaf_of(*outside[i].function).defined())
      continue;
    refuse_under_shards(
        "the gradient of " + ports[i].name + ", which each rank has computed from its own rows",
        "Compute it inside the function, or set Options::same_batch_on_all_ranks");
  }
}

size_t Ports::place_of(const Destination& to) const {
  const auto place = places_.find(to.key());
  if (place == places_.end()) throw std::logic_error(kKeptTensor);
  return place->second;
}

Gradients Ports::join(Engine& engine, Ranks& ranks, const torch::autograd::edge_list& edges,
                      const std::vector<Shard>& shards,
                      std::vector<std::vector<OutsideGradient>> by_shard) const {
  const at::NoGradGuard no_grad;
  const base_internal::NoAutocast no_autocast;
  std::vector<Gradients> pieces(ports.size(), Gradients(shards.size()));
  for (size_t shard = 0; shard < by_shard.size(); ++shard) {
    for (auto& each : by_shard[shard]) pieces[place_of(each.to)][shard] = std::move(each.gradient);
  }
  std::vector<size_t> order(ports.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t place) { return !edges[place].is_valid(); });
  std::ranges::stable_sort(order, {}, [&](size_t place) -> auto& { return ports[place].name; });

  Gradients totals(ports.size());
  for (const bool is_common : {true, false}) {
    Ranks& among = is_common || ranks.is_alone() ? ranks : engine.this_process();
    std::vector<size_t> places;
    std::vector<at::Tensor> targets;
    std::vector<Gradients> terms;
    for (const size_t place : order) {
      Gradients& own = pieces[place];
      const auto givers = std::ranges::count_if(own, &at::Tensor::defined);
      if (ports[place].is_common != is_common || (givers == 0 && among.is_alone())) continue;
      const at::Tensor like = stand_in_for(edges[place]);
      if (ports[place].axis) {
        totals[place] = join_port_rows(among, ports[place], like, own);
        if (is_dense(totals[place]) && ranks.shards().are_fixed())
          totals[place] = totals[place].contiguous();
      } else if (givers == 1 && among.is_alone() && !is_common) {
        const auto one = std::ranges::find_if(own, &at::Tensor::defined);
        accumulate_into(totals[place], move_to(std::exchange(*one, {}), like.device()), like);
      } else {
        places.push_back(place);
        targets.push_back(like);
        terms.push_back(std::move(own));
      }
    }
    Gradients sums = add_whole(engine, among, targets, shards, std::move(terms));
    for (size_t i = 0; i < sums.size(); ++i) totals[places[i]] = std::move(sums[i]);
  }
  return totals;
}

void refuse_captured(const Edge& edge) {
  throw Refusal(
      "a captured tensor",
      c10::str("the function captured a tensor of shape ", tensor_at(edge).shape_as_dim_vector(),
               " that needs a gradient, which cannot be summed over the ranks. Pass it as an "
               "argument with dp::shared, or register it in the model. If it belongs to another "
               "network, freeze that, or give it a DataParallel of its own with the same group"));
}

}  // namespace tutti::dp::internal
